"""Clean Debian trees, and clones of the last commit."""

import fcntl
import os

import pytest

from servers import REPOSITORY

pytest.register_assert_rewrite("trees")

from trees import Tree, bootstrap, run  # noqa: E402


@pytest.fixture(scope="session")
def debian(tmp_path_factory):
    """The tree that all others are copies of. Whichever worker asks first makes it."""
    shared = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        shared = shared.parent
    with (shared / "debian.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (shared / "debian").exists():
            bootstrap(shared / "unfinished")
            (shared / "unfinished").rename(shared / "debian")
    return Tree(shared / "debian")


@pytest.fixture(scope="session")
def new_tree(debian, tmp_path_factory):
    """new_tree(): a clean tree."""
    return lambda: debian.copy(tmp_path_factory.mktemp("tree") / "root")


@pytest.fixture(scope="session")
def clone():
    """clone(folder): the last commit, by a git URL."""

    def clone(folder):
        run("git", "clone", "--quiet", REPOSITORY.as_uri(), folder)
        return folder

    return clone
