"""Waiting for conditions and for work in other threads."""

import threading
import time

# Generous, since sanitized servers share a few cores. Only a failing test waits this long.
PATIENCE = 60.0


def wait_until(condition, what=None, *, timeout=PATIENCE):
    """Calls `condition` until it returns something true, and returns that."""
    deadline = time.monotonic() + timeout
    pause = 0.002
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout} s in vain for {what or condition}")
        time.sleep(pause)
        pause = min(pause * 2, 0.05)
    return result


class Background:
    """A call in a thread of its own. `join` returns its result or raises its exception."""

    def __init__(self, function, *args, **kwargs):
        self._result = self._error = None
        self._thread = threading.Thread(
            target=self._run, args=(function, args, kwargs), daemon=True
        )
        self._thread.start()

    def _run(self, function, args, kwargs):
        try:
            self._result = function(*args, **kwargs)
        except BaseException as error:
            self._error = error

    @property
    def done(self):
        return not self._thread.is_alive()

    def join(self, timeout=PATIENCE):
        self._thread.join(timeout)
        assert self.done, f"a background call is still running after {timeout} s"
        if self._error:
            raise self._error
        return self._result
