"""Sends each request exactly once and checks each answer, neither of which wrk can do."""

import re
import selectors
import socket
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field

from servers.process import HOST

from .options import BenchError

_TIME_LIMIT = 120
_HEAD = re.compile(rb"HTTP/1.1 200 .*?\r\ncontent-length: (\d+)\r\n", re.DOTALL | re.IGNORECASE)


@dataclass(frozen=True)
class Exchange:
    request: bytes
    body: bytes  # of the right answer


@dataclass
class _Pending:
    exchange: Exchange
    sent_at: float = field(default_factory=time.perf_counter)
    received: bytes = b""

    def receive(self, connection: socket.socket) -> bool:
        """Reads what has arrived, and says whether that completes the answer."""
        data = connection.recv(65536)
        self.received += data
        head, gap, body = self.received.partition(b"\r\n\r\n")
        found = _HEAD.match(head + gap)
        if data and (not gap or (found and len(body) < int(found[1]))):
            return False
        if not found or body != self.exchange.body:
            raise BenchError(
                f"{self.exchange.request[:200]!r} was answered with {self.received[:600]!r}, "
                f"where the body should be {self.exchange.body[:200]!r}"
            )
        return True


def send(port: int, exchanges: Sequence[Exchange], connections: int = 16) -> list[float]:
    """Returns the latencies in milliseconds. Each connection has one request in flight."""
    unsent = iter(exchanges)
    pending: dict[socket.socket, _Pending] = {}
    latencies: list[float] = []
    deadline = time.monotonic() + _TIME_LIMIT

    def send_next(connection: socket.socket) -> None:
        if exchange := next(unsent, None):
            pending[connection] = _Pending(exchange)
            connection.sendall(exchange.request)
        else:
            selector.unregister(connection)

    with selectors.DefaultSelector() as selector, ExitStack() as stack:
        for _ in range(connections):
            connection = stack.enter_context(socket.create_connection((HOST, port), _TIME_LIMIT))
            selector.register(connection, selectors.EVENT_READ, connection)
            send_next(connection)
        while pending:
            if time.monotonic() > deadline:
                raise BenchError(f"port {port} did not answer everything within {_TIME_LIMIT} s")
            for ready, _ in selector.select(1):
                if pending[ready.data].receive(ready.data):
                    latencies.append((time.perf_counter() - pending.pop(ready.data).sent_at) * 1e3)
                    send_next(ready.data)
    return latencies
