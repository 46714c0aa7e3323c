"""A Flink mini cluster, and jobs on it that are fed record by record."""

import itertools
import json
import re

from .client import Client, parse_json
from .java import JavaServer
from .process import HOST, free_port


def split_sql(script):
    """The statements of a script in which each ends at the end of a line."""
    return [statement for statement in re.split(r";$", script, flags=re.M) if statement.strip()]


class Job:
    """Reads the files that come into `input`, and runs until the cluster's `cancel_jobs`."""

    def __init__(self, server, folder):
        self.folder = folder
        self.input = folder / "input"
        self.input.mkdir(parents=True)
        (folder / "results").touch()
        self.read = lambda result: result  # what `take` makes of each
        self._server = server
        self._numbers = itertools.count()
        self._taken = 0

    def send(self, records):
        draft = self.folder / "records"
        draft.write_text("".join(json.dumps(record) + "\n" for record in records))
        draft.rename(self.input / f"{next(self._numbers)}.json")

    @property
    def failure(self):
        """The stack trace, once it has failed."""
        path = self.folder / "failure"
        return path.read_text() if path.exists() else None

    @property
    def waiting(self):
        """The results that have not been taken."""
        return (self.folder / "results").read_bytes().split(b"\n")[self._taken : -1]

    def take(self, count):
        """Waits for the next results."""
        self._server.wait_while_running(
            lambda: len(self.waiting) >= count or self.failure, f"{count} results"
        )
        assert not self.failure, self.failure
        lines = self.waiting[:count]
        self._taken += count
        return [self.read(parse_json(line)) for line in lines]

    def join(self, records):
        """Sends records, and returns as many results."""
        self.send(records)
        return self.take(len(records))

    def wait_for_failure(self):
        return self._server.wait_while_running(lambda: self.failure, "the job to fail")


class FlinkServer(JavaServer):
    """`tuned` is for benchmarks: the full JIT, and a large heap."""

    name = "flink"

    def __init__(self, *, tuned=False):
        super().__init__()
        self.heap = "1g" if tuned else "512m"
        self.jvm_options = [
            "--add-opens=java.base/java.util=ALL-UNNAMED",  # as in Flink's own settings
            "-XX:+UnlockDiagnosticVMOptions",
            "-XX:-BytecodeVerificationRemote",
            *(["-XX:TieredStopAtLevel=4", f"-Xms{self.heap}"] if tuned else []),
        ]
        self._door = Client(HOST, free_port())
        self._numbers = itertools.count(1)

    def command(self):
        return self.java("FlinkDoor", self._door.port, free_port())

    def is_up(self):
        return "the door is open" in self.log

    def order(self, command, **arguments):
        """One of FlinkDoor's commands."""
        response = self._door.post(f"/{command}", arguments)
        assert response.status == 200, response.json()
        return response.json()

    def new_job(self):
        return Job(self, self.folder / f"job-{next(self._numbers)}")

    def start_sql(self, job, script):
        self.order("sql", folder=str(job.folder), statements=split_sql(script))
        return job

    def start_lookup_join(self, definition, columns, query):
        """The query reads `s`, a stream of those columns and the processing time `seen`."""
        job = self.new_job()
        stream = f"""
            CREATE TABLE s ({columns}, seen AS PROCTIME()) WITH (
                'connector' = 'filesystem', 'path' = '{job.input}',
                'source.monitor-interval' = '50 ms',
                'format' = 'json', 'json.timestamp-format.standard' = 'ISO-8601');
        """
        return self.start_sql(job, f"{definition}{stream}{query}")

    def start_batching(self, url, token=None, patience_ms=60_000, drop_misses=False):
        """The example's function. A record is a key, and its result the row or None."""
        job = self.new_job()
        options = {"token": token, "patience_ms": patience_ms, "drop_misses": drop_misses}
        self.order("batching", folder=str(job.folder), url=url, **options)
        return job

    def cancel_jobs(self):
        self.order("cancel")

    def close(self):
        self._door.disconnect()
        super().close()
