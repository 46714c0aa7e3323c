"""What all launchers share: a server process that cannot outlive the tests, and free ports."""

import contextlib
import os
import pwd
import random
import shutil
import signal
import socket
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .waiting import PATIENCE, wait_until

HOST = "127.0.0.1"
REPOSITORY = Path(__file__).resolve().parents[2]

# Below the kernel's ephemeral range, so that no outgoing connection takes a stopped server's port.
_PORTS = range(15000, 32000)
_port_claims = {}

# The kernel sends the parent-death signal when the *thread* that forked ends, so all servers are
# forked by one thread that lives as long as the tests.
_spawner = ThreadPoolExecutor(max_workers=1)


def free_port():
    """A port that nothing listens on, and that no other test process is given while this lives."""
    while True:
        port = random.SystemRandom().choice(_PORTS)
        claim = socket.socket(socket.AF_UNIX)
        try:
            # An abstract socket's name is a lock that vanishes with its owner.
            claim.bind(f"\0dimserve-test-port-{port}")
            socket.create_server((HOST, port)).close()
        except OSError:
            claim.close()
            continue
        _port_claims[port] = claim
        return port


def find_program(name, *folders):
    """The path of a program, from these folders or else PATH. A missing one fails the test."""
    search = os.pathsep.join([*map(str, folders), os.environ["PATH"], "/usr/sbin"])
    path = shutil.which(name, path=search)
    assert path, f"{name} is not installed; scripts/test installs what the tests need"
    return path


def spawn(command, *, account=None, death_signal="KILL", **options):
    """Like Popen, but the child gets `death_signal` should the tests die without stopping it."""
    guard = [find_program("setpriv"), "--pdeathsig", death_signal]
    if account:
        guard += [f"--reuid={account.pw_uid}", f"--regid={account.pw_gid}", "--clear-groups"]
    options.setdefault("stdin", subprocess.DEVNULL)
    return _spawner.submit(subprocess.Popen, [*guard, *map(str, command)], **options).result()


def children_of(pid):
    """The ids of the processes that `pid` started."""
    children = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError, IndexError):
            if int(stat.read_text().rpartition(")")[2].split()[1]) == pid:
                children.append(int(stat.parent.name))
    return children


class Server:
    """A process with a temporary folder and a log. Subclasses say how to run it and when it is up.

    `start` returns once it answers. After `stop` or `kill`, `start` brings it back on the same port
    with the same files. `paused()` hangs it for the length of a `with` block. `close` ends it for
    good and removes the folder; so does leaving `with server:`.
    """

    name = "server"
    stop_signal = signal.SIGTERM
    refuses_root = False
    start_patience = PATIENCE
    host = HOST
    _paused = None  # the process, while it is

    def __init__(self):
        self.process = None
        self.environment = None
        self.folder = Path(tempfile.mkdtemp(prefix=f"dimserve-test-{self.name}-"))
        self.account = pwd.getpwnam("nobody") if self.refuses_root and os.geteuid() == 0 else None
        if self.account:
            os.chown(self.folder, self.account.pw_uid, self.account.pw_gid)
        self._log_path = self.folder / "output.log"
        self._log_path.touch()

    def command(self):
        raise NotImplementedError

    def is_up(self):
        raise NotImplementedError

    @property
    def log(self):
        """All that it has written to standard output and error, over all its runs."""
        return self._log_path.read_text(errors="replace")

    @property
    def pid(self):
        return self.process.pid

    @property
    def running(self):
        return self.process is not None and self.process.poll() is None

    def launch(self, command):
        """Runs a command as this server's user, in its folder and into its log."""
        with self._log_path.open("ab") as log:
            return spawn(
                command,
                account=self.account,
                cwd=self.folder,
                env=self.environment,
                stdout=log,
                stderr=log,
            )

    def start(self):
        assert not self.running, f"{self.name} is already running"
        self.process = self.launch(self.command())
        self.wait_while_running(self.is_up, f"{self.name} to start", self.start_patience)
        return self

    def wait_while_running(self, condition, what, timeout=PATIENCE):
        """Like wait_until, but fails at once, with the log, should the server exit."""

        def reached():
            running = self.running
            result = condition()
            assert result or running, (
                f"{self.name} exited with {self.process.returncode} while the test waited for "
                f"{what}:\n{self.log}"
            )
            return result

        return wait_until(reached, what, timeout=timeout)

    def stop(self):
        """Asks it to shut down, waits, and returns its exit status."""
        if self.running:
            # A SIGCONT would hang the leak check of one that is exiting already.
            if self._paused is self.process:
                self.resume()
            self.process.send_signal(self.stop_signal)
        try:
            return self.process.wait(PATIENCE)
        except subprocess.TimeoutExpired:
            self.kill()
            raise AssertionError(f"{self.name} did not stop when asked:\n{self.log}") from None

    def kill(self):
        """Ends it as a crash would."""
        self.pause()
        self._signal_children(signal.SIGKILL)
        self.process.kill()
        self.process.wait()

    def restart(self):
        self.stop()
        return self.start()

    def pause(self):
        """Hangs it: its connections stay open, and nothing is answered."""
        if self.running:
            self._paused = self.process
            # The parent first, so that it starts no child that we would miss.
            self.process.send_signal(signal.SIGSTOP)
            os.waitid(os.P_PID, self.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
            self._signal_children(signal.SIGSTOP)

    def resume(self):
        self._paused = None
        self._signal_children(signal.SIGCONT)
        self.process.send_signal(signal.SIGCONT)

    @contextlib.contextmanager
    def paused(self):
        self.pause()
        try:
            yield
        finally:
            self.resume()

    def _signal_children(self, number):
        # PostgreSQL's backends each lead a session, so a process group does not reach them.
        for child in children_of(self.pid) if self.running else []:
            with contextlib.suppress(ProcessLookupError):
                os.kill(child, number)

    def close(self):
        try:
            if self.running:
                self.stop()
        finally:
            shutil.rmtree(self.folder, ignore_errors=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
