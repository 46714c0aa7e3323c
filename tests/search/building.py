"""`dimserve index`, run to its end or in the background."""

import contextlib
import subprocess

from servers import run_dimserve, write_settings
from servers.dimserve import BINARY, clean_environment


class IndexCommand:
    """For the first table of these settings."""

    def __init__(self, path, **settings):
        self.arguments = [settings["tables"][0]["name"], "-c", write_settings(path, settings)]

    def run(self, action):
        return run_dimserve("index", action, *self.arguments)

    def output(self, action):
        """Of a run that must succeed."""
        result = self.run(action)
        assert (result.returncode, result.stderr) == (0, ""), result.stdout
        return result.stdout

    @contextlib.contextmanager
    def running(self, action, stderr=subprocess.PIPE):
        with subprocess.Popen(
            [BINARY, "index", action, *self.arguments],
            env=clean_environment({"TERM": "xterm"}),
            text=True,
            stdout=subprocess.PIPE,
            stderr=stderr,
        ) as process:
            try:
                yield process
            finally:
                process.kill()
