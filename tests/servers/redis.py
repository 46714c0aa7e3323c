"""Redis servers."""

from urllib.parse import quote

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from .process import HOST, Server, find_program, free_port
from .waiting import PATIENCE


class RedisServer(Server):
    """An empty Redis that saves only when told to (`client.save()`; a restart then loads that).

    `arguments` go to redis-server, such as "--maxmemory", "2mb". `client` is a redis-py client
    that returns bytes.
    """

    name = "redis"

    def __init__(self, *arguments, password=None):
        super().__init__()
        self.port = free_port()
        self.password = password
        self.arguments = [*arguments, *(["--requirepass", password] if password else [])]
        self.url = self.url_as(password=password)
        self.client = self.connect()

    def command(self):
        fixed = ["--bind", HOST, "--port", self.port, "--save", "", "--appendonly", "no"]
        return [find_program("redis-server"), *fixed, *self.arguments]

    def is_up(self):
        try:
            return self.client.ping()
        except redis.ConnectionError:
            return False

    def connect(self, database=0):
        """A further client. The caller closes it."""
        return redis.Redis(
            HOST,
            self.port,
            db=database,
            password=self.password,
            protocol=2,
            socket_timeout=PATIENCE,
            retry=Retry(NoBackoff(), 1),
        )

    def connect_once(self, timeout):
        """A client that gives a command up rather than wait for the server's return."""
        return redis.Redis(HOST, self.port, protocol=2, socket_timeout=timeout, retry=None)

    def url_as(self, user="", password=None, database=None, port=None):
        login = f"{quote(user, safe='')}:{quote(password, safe='')}@" if password else ""
        path = "" if database is None else f"/{database}"
        return f"redis://{login}{HOST}:{port or self.port}{path}"

    def url_through(self, proxy):
        return self.url_as(password=self.password, port=proxy.port)

    def add_user(self, user, password, rules="~* &* +@all"):
        """Creates an ACL user, which lasts until a restart, and returns its URL."""
        self.client.execute_command("ACL", "SETUSER", user, "on", f">{password}", *rules.split())
        return self.url_as(user, password)

    def close(self):
        self.client.close()
        super().close()
