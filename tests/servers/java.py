"""Java programs, fetched by Maven and run as servers.

Each folder of tests/servers/jvm is one program: a pom.xml that names its libraries and, where they
have no main class that suits, *.java of our own. The folder itself is on the class path, for files
such as a log's settings. What is resolved and compiled is kept in build-java until those change.
"""

import contextlib
import fcntl
import functools
import hashlib
import os
import shutil
import subprocess
from pathlib import Path

from .process import REPOSITORY, Server, find_program
from .waiting import PATIENCE

_PROGRAMS = Path(__file__).parent / "jvm"
_BUILD = REPOSITORY / "build-java"
_LISTING = "jars.txt"

# Prints the class path. The dependency plugin would too, but needs many times the downloads.
_PRINT_CLASS_PATH = [
    "org.codehaus.mojo:exec-maven-plugin:3.5.0:exec",
    "-Dexec.executable=echo",
    "-Dexec.args=%classpath",
]

# These programs live for a minute on few cores, so starting matters more than peak speed.
_CHEAP = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-Xms32m"]


def _run(*command):
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, f"{command[0]} failed:\n{result.stdout}{result.stderr}"


@contextlib.contextmanager
def _maven_lock():
    """One for all programs: Maven 3.8 does not guard its repository against a second Maven."""
    _BUILD.mkdir(exist_ok=True)
    with (_BUILD / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _maven(pom, *arguments):
    _run(find_program("mvn"), "--batch-mode", "--quiet", "--file", pom, *arguments)


def run_maven(pom, *arguments):
    with _maven_lock():
        _maven(pom, *arguments)


def _resolve(pom, listing):
    _maven(pom, f"-Dexec.outputFile={listing}", *_PRINT_CLASS_PATH)


def _jars(listing):
    return [path for path in listing.read_text().strip().split(os.pathsep) if path.endswith(".jar")]


def _digest(source):
    files = [source / "pom.xml", *sorted(source.glob("*.java"))]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def _is_current(source, built):
    stamp = built / _digest(source)
    return stamp.exists() and all(map(os.path.exists, _jars(built / _LISTING)))


def _build(source, built):
    shutil.rmtree(built, ignore_errors=True)
    built.mkdir()
    _resolve(source / "pom.xml", built / _LISTING)
    if mains := sorted(source.glob("*.java")):
        libraries = os.pathsep.join(_jars(built / _LISTING))
        _run(find_program("javac"), "-proc:none", "-cp", libraries, "-d", built, *mains)
    (built / _digest(source)).touch()


@functools.cache
def class_path(program):
    """That of one folder of tests/servers/jvm. The first call on a machine downloads."""
    source, built = _PROGRAMS / program, _BUILD / program
    # A program that is ready does not wait for another's downloads.
    if not _is_current(source, built):
        with _maven_lock():
            if not _is_current(source, built):
                _build(source, built)
    return os.pathsep.join([str(source), str(built), *_jars(built / _LISTING)])


def write_properties(path, properties):
    """Writes a dict as Java properties, and returns the path."""

    def spelled(value):
        return str(value).lower() if isinstance(value, bool) else str(value).replace("\\", "\\\\")

    path.write_text("".join(f"{name}={spelled(value)}\n" for name, value in properties.items()))
    return path


class JavaServer(Server):
    """A server whose `name` is its folder in tests/servers/jvm. `command` returns `java(...)`."""

    heap = "256m"
    jvm_options = ()
    start_patience = 3 * PATIENCE  # loading the classes alone can take a minute on busy cores

    def java(self, main_class, *arguments):
        options = [
            *_CHEAP,
            f"-Xmx{self.heap}",
            f"-Djava.io.tmpdir={self.folder}",
            "-Dfile.encoding=UTF-8",
            "-Duser.timezone=UTC",
            *self.jvm_options,
        ]
        path = class_path(self.name)
        return [find_program("java"), *options, "-cp", path, main_class, *arguments]
