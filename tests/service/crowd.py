"""Load for the tests of reloads and restarts."""

import contextlib
import itertools
import threading


@contextlib.contextmanager
def crowd(client, *steps):
    """Repeats each `step(n)`, in a thread and on a connection of its own, during a block.

    The first failure of any fails the test.
    """
    over = threading.Event()

    def repeat(step):
        for n in itertools.count():
            step(n)
            if over.is_set():
                return

    threads = [client.in_background(repeat, step) for step in steps]
    try:
        yield
    finally:
        over.set()
        for thread in threads:
            thread.join()
