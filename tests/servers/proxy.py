"""A TCP proxy with which a test forces an order of events, or breaks a network.

    with proxy.hold_replies(to=b"dim_user") as held:    # the server answers, the client must wait
        ...
        held.wait_for_one()
    # delivered here, in order

A request is whatever a client sends and a reply whatever the server sends; the proxy knows no
protocol. Once a hold has caught some bytes, all that follows them in that direction on that
connection waits too, as on a stalled network.
"""

import contextlib
import socket
import threading

from .process import HOST, free_port
from .waiting import wait_until

_OPENING_BYTES = 64 * 1024
# A pattern may straddle two reads, so each search includes this much of what came before.
_OVERLAP_BYTES = 256


def _shut(sock, how=socket.SHUT_RDWR):
    with contextlib.suppress(OSError):
        sock.shutdown(how)


def _arrived(pattern, before, data):
    return pattern in before[max(0, len(before) - len(pattern) + 1) :] + data


class Connection:
    """One client's connection. `sent`, the start of its requests, tells it from others."""

    def __init__(self, client, server):
        self.client = client
        self.server = server
        self.sent = b""
        self.open = True

    def cut(self):
        self.open = False
        _shut(self.client)
        _shut(self.server)


class Hold:
    """Traffic that is being kept back. `caught` has the bytes at which each connection stopped."""

    def __init__(self, replies, matching, to, only, limit):
        self.caught = []
        self._replies = replies
        self._matching = matching
        self._to = to
        self._only = only
        self._limit = limit
        self._asked = set()
        self._lock = threading.Lock()
        self._released = threading.Event()

    def wait_for(self, count):
        """Returns once this many connections are held."""
        wait_until(lambda: len(self.caught) >= count, f"the proxy to hold {count} connection(s)")

    def wait_for_one(self):
        self.wait_for(1)

    def release(self):
        self._released.set()

    def _catches(self, connection, is_reply, before, data):
        if self._to and not is_reply and _arrived(self._to, before, data):
            self._asked.add(connection)
        return (
            is_reply == self._replies
            and (self._limit is None or len(self.caught) < self._limit)
            and (self._to is None or connection in self._asked)
            and (self._only is None or self._only(connection))
            and (self._matching is None or _arrived(self._matching, before, data))
        )

    def pass_through(self, connection, is_reply, before, data):
        """Returns when `data` may go on."""
        with self._lock:
            if not self._catches(connection, is_reply, before, data):
                return
            self.caught.append(data)
        self._released.wait()


class Proxy:
    """Listens on `port` and relays to `upstream_port`, which a test may change."""

    def __init__(self, upstream_port):
        self.upstream_port = upstream_port
        self.port = free_port()
        self.accepted = 0
        self._connections = set()
        self._holds = ()
        self._listener = self._acceptor = None
        self.accept()

    @property
    def connections(self):
        return [connection for connection in self._connections.copy() if connection.open]

    def hold_requests(self, matching=None, *, only=None, limit=None):
        """A `with` block during which requests do not reach the server.

        matching  on each connection, from the first read that holds these bytes
        only      on the connections for which this is true: `lambda c: b"SUBSCRIBE" in c.sent`
        limit     on no more than this many connections
        """
        return self._holding(Hold(False, matching, None, only, limit))

    def hold_replies(self, matching=None, *, to=None, only=None, limit=None):
        """The same for replies. With `to`, on each connection once a request held those bytes."""
        return self._holding(Hold(True, matching, to, only, limit))

    @contextlib.contextmanager
    def _holding(self, hold):
        self._holds += (hold,)
        try:
            yield hold
        finally:
            self._holds = tuple(other for other in self._holds if other is not hold)
            hold.release()

    def cut(self, only=None):
        """Closes the open connections, or the chosen ones. What was held on them is lost."""
        for connection in self.connections:
            if only is None or only(connection):
                connection.cut()

    def refuse(self):
        """Stops listening, so that new connections are refused. Open ones go on."""
        if self._listener:
            _shut(self._listener)
            self._acceptor.join()
            self._listener.close()
            self._listener = None

    def accept(self):
        """Listens again."""
        if not self._listener:
            self._listener = socket.create_server((HOST, self.port), backlog=512)
            self._acceptor = threading.Thread(target=self._accept_all, daemon=True)
            self._acceptor.start()

    @contextlib.contextmanager
    def down(self):
        """A `with` block during which the server seems dead: all is cut and refused."""
        self.refuse()
        self.cut()
        try:
            yield
        finally:
            self.accept()

    def close(self):
        self.refuse()
        self.cut()
        for hold in self._holds:
            hold.release()

    def _accept_all(self):
        while True:
            try:
                client, _ = self._listener.accept()
            except OSError:
                return
            self.accepted += 1
            try:
                server = socket.create_connection((HOST, self.upstream_port))
            except OSError:
                client.close()
                continue
            connection = Connection(client, server)
            self._connections.add(connection)
            threading.Thread(target=self._relay, args=(connection,), daemon=True).start()

    def _relay(self, connection):
        with connection.client as client, connection.server as server:
            for sock in (client, server):
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            requests = threading.Thread(target=self._pump, args=(connection, False), daemon=True)
            requests.start()
            self._pump(connection, True)
            connection.cut()
            requests.join()
            self._connections.discard(connection)

    def _pump(self, connection, is_reply):
        ends = (connection.client, connection.server)
        source, sink = reversed(ends) if is_reply else ends
        before = b""
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                if not is_reply:
                    connection.sent += data[: _OPENING_BYTES - len(connection.sent)]
                for hold in self._holds:
                    hold.pass_through(connection, is_reply, before, data)
                sink.sendall(data)
                before = (before + data)[-_OVERLAP_BYTES:]
        _shut(sink, socket.SHUT_WR)
