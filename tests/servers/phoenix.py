"""HBase with Phoenix, the Query Server in front of it, and the schemas that tests work in.

hbase = HBaseServer().start()
server = QueryServer(hbase).start()     # a process of its own, so outages leave HBase up
database = server.create_database()     # .url is for dimserve
"""

import itertools
import json
import os
import signal
import socket
import urllib.error
import urllib.request
from datetime import UTC, date, datetime, time
from decimal import Decimal
from xml.etree import ElementTree

from .java import JavaServer
from .process import HOST, free_port
from .waiting import PATIENCE

_OPENED = [
    *("java.lang", "java.lang.reflect", "java.nio", "java.util", "java.util.concurrent"),
    *("jdk.internal.misc", "jdk.internal.ref", "sun.nio.ch"),
]

# HBase waits between the steps of a start or a CREATE TABLE as suits a cluster, and sizes its
# thread pools for one.
_QUICK = {
    "hbase.assignment.dispatch.wait.msec": 1,
    "hbase.procedure.remote.dispatcher.delay.msec": 1,
    "hbase.master.wait.on.regionservers.maxtostart": 1,
    "hbase.master.wait.on.regionservers.interval": 50,
    "hbase.regionserver.msginterval": 500,
    "hbase.client.pause": 10,
    "hbase.client.retries.number": 50,
    "hbase.master.procedure.threads": 4,
    "hbase.regionserver.handler.count": 8,
    "hbase.regionserver.metahandler.count": 6,
    "phoenix.rpc.index.handler.count": 4,
    "phoenix.rpc.metadata.handler.count": 4,
    "hbase.hregion.memstore.mslab.enabled": False,
    "hbase.procedure.store.wal.use.hsync": False,
    "phoenix.stats.collection.enabled": False,
    "phoenix.index.population.wait.time": 0,
    "phoenix.schema.change.delay": 20,
    "phoenix.schema.change.retries": 1500,
    "fs.file.impl": "OneNodeHBase$FilesWithoutModes",
}


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


class _PhoenixProgram(JavaServer):
    """Reads `settings` as its hbase-site.xml. `tuned` is for benchmarks: the full JIT."""

    name = "phoenix"

    def __init__(self, settings, tuned, heap):
        super().__init__()
        self.port = free_port()
        self.settings = settings
        self.heap = heap
        self.jvm_options = [
            *(f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in _OPENED),
            "--add-exports=java.security.jgss/sun.security.krb5=ALL-UNNAMED",
            "-Dorg.apache.hbase.thirdparty.io.netty.tryReflectionSetAccessible=true",
            "-Dzookeeper.forceSync=no",
            "-Dsun.net.httpserver.nodelay=true",
            "-XX:+UnlockDiagnosticVMOptions",
            "-XX:-BytecodeVerificationRemote",
            "-Xms256m",
            *(["-XX:TieredStopAtLevel=4"] if tuned else []),
        ]

    def java(self, main_class, *arguments):
        site = ElementTree.Element("configuration")
        for name, value in self.settings.items():
            text = str(value).lower() if isinstance(value, bool) else str(value)
            ElementTree.SubElement(site, "property", name=name, value=text)
        ElementTree.ElementTree(site).write(self.folder / "hbase-site.xml")
        command = super().java(main_class, *arguments)
        command[command.index("-cp") + 1] += f"{os.pathsep}{self.folder}"
        return command

    def is_up(self):
        return _listens(self.port)


class HBaseServer(_PhoenixProgram):
    """One node, with Phoenix. It starts once; `run` is SQL that bypasses the Query Server."""

    # An orderly stop would write out every table, only for the folder to be removed.
    stop_signal = signal.SIGKILL

    def __init__(self, *, tuned=False, heap="1g"):
        super().__init__({}, tuned, heap)
        self.schema_numbers = itertools.count(1)
        self.settings = {
            **_QUICK,
            "hbase.tmp.dir": self.folder,
            "hbase.rootdir": (self.folder / "data").as_uri(),
            "hbase.unsafe.stream.capability.enforce": False,
            "hbase.wal.provider": "filesystem",
            "hbase.regionserver.wal.codec": (
                "org.apache.hadoop.hbase.regionserver.wal.IndexedWALEditCodec"
            ),
            "hbase.zookeeper.quorum": HOST,
            "hbase.zookeeper.property.clientPort": free_port(),
            "zookeeper.session.timeout.localHBaseCluster": 90_000,
            "hbase.master.hostname": "localhost",
            "hbase.unsafe.regionserver.hostname": "localhost",
        }
        for role in ("master", "regionserver"):
            self.settings[f"hbase.{role}.ipc.address"] = HOST
            self.settings[f"hbase.{role}.port"] = free_port()
            self.settings[f"hbase.{role}.info.port"] = -1

    def command(self):
        return self.java("OneNodeHBase", self.port)

    def run(self, sql, runs):
        """Runs a statement once for each list of parameters, commits, and returns the rows."""
        body = {"sql": sql, "runs": [[_encode(value) for value in run] for run in runs]}
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            url = f"http://{HOST}:{self.port}"
            with opener.open(url, json.dumps(body).encode(), 4 * PATIENCE) as reply:
                return [tuple(map(_decode, row)) for row in json.load(reply)]
        except urllib.error.HTTPError as refusal:
            with refusal:
                raise PhoenixError(f"{refusal.read().decode()}\nin: {sql}") from None

    def rows_read(self, table):
        """How many rows of SCHEMA.TABLE have been looked at so far, matching or not."""
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://{HOST}:{self.port}/rows-read?{table}", None, PATIENCE) as reply:
            return json.load(reply)


class QueryServer(_PhoenixProgram):
    """Speaks protobuf, its default. `settings` add to its hbase-site.xml."""

    def __init__(self, hbase, settings=None, *, tuned=False, heap="512m"):
        super().__init__({}, tuned, heap)
        self.hbase = hbase
        self.settings = {
            **hbase.settings,
            "phoenix.queryserver.http.port": self.port,
            "phoenix.queryserver.envvars.logging.disabled": True,
            **(settings or {}),
        }

    def command(self):
        return self.java("LoopbackQueryServer")

    def create_database(self, name=None):
        """A schema that is new unless named. In Phoenix it is only a prefix of tables' names."""
        return PhoenixDatabase(self, name or f"TEST{next(self.hbase.schema_numbers)}")


class PhoenixError(Exception):
    pass


class PhoenixDatabase:
    """A schema. Each statement commits; parameters are `?`; SQL names tables by `table(name)`."""

    def __init__(self, server, name):
        self.server = server
        self.name = name
        self.url = self.url_at(server.port)

    def url_at(self, port):
        """The URL through a proxy."""
        return f"phoenix://{HOST}:{port}/{self.name}"

    def table(self, name):
        """The full name of a table, with its case kept."""
        return f'"{self.name}"."{name}"'

    def execute(self, sql, parameters=None):
        self.query(sql, parameters or ())

    def execute_many(self, sql, rows):
        self.server.hbase.run(sql, rows)

    def query(self, sql, parameters=()):
        """The rows, as tuples. DATE and TIME hold a date and a time, so both give a datetime."""
        return self.server.hbase.run(sql, [parameters])

    def value(self, sql, parameters=()):
        """The one value of the one row."""
        [(value,)] = self.query(sql, parameters)
        return value

    def close(self):
        """Leaves the tables: dropping one takes longer than creating it."""


def _instant(moment):
    return moment.replace(tzinfo=moment.tzinfo or UTC).isoformat()


_ENCODINGS = {
    bool: ("BOOLEAN", str),
    int: ("BIGINT", str),
    float: ("DOUBLE", json.dumps),
    Decimal: ("DECIMAL", str),
    str: ("VARCHAR", str),
    bytes: ("VARBINARY", bytes.hex),
    date: ("DATE", lambda day: _instant(datetime.combine(day, time()))),
    time: ("TIME", lambda clock: _instant(datetime.combine(date(1970, 1, 1), clock))),
    datetime: ("TIMESTAMP", _instant),
}

_DECODINGS = {
    "BOOLEAN": lambda text: text == "true",
    "DECIMAL": Decimal,
    "VARCHAR": str,
    "VARBINARY": bytes.fromhex,
    **dict.fromkeys(["TINYINT", "SMALLINT", "INTEGER", "BIGINT"], int),
    **dict.fromkeys(["FLOAT", "DOUBLE"], float),
    **dict.fromkeys(["DATE", "TIME", "TIMESTAMP"], lambda text: datetime.fromisoformat(text[:-1])),
}


def _encode(value):
    """As SqlDoor.java reads it. A pair (type, value) names the type: ("BIGINT", [1, 2])."""
    if value is None:
        return None
    named, value = value if isinstance(value, tuple) else (None, value)
    if isinstance(value, list):
        return [named, [_encode(element) for element in value]]
    usual, spell = _ENCODINGS[type(value)]
    return [named or usual, spell(value)]


def _decode(pair):
    if pair is None:
        return None
    kind, content = pair
    return list(map(_decode, content)) if isinstance(content, list) else _DECODINGS[kind](content)
