"""Query Servers that ask for a login, or do what the protocol allows and is seldom seen."""

import contextlib
import http.client
import uuid

from .phoenix import QueryServer
from .process import HOST, find_program, free_port
from .waiting import PATIENCE

_CAPACITY = 40


def _fields(*values):
    """A protobuf message whose fields, from 1, are these bytes."""
    message = b""
    for number, value in enumerate(values, 1):
        assert len(value) < 128, "a longer length takes a second byte"
        message += bytes([number << 3 | 2, len(value)]) + value
    return message


class OddQueryServers(QueryServer):
    """One process, since each takes seconds to start, with a server on each of these ports:

    port            keeps few connections and statements, so that other clients make it forget
    hesitant_port   begins each answer with empty frames
    basic_port      TLS with `certificate`, and Basic authentication of `user` by `password`
    negotiate_port  Negotiate, for the users of `kerberos`
    """

    user = "dimserve"
    password = "p@ss/w0rd?#"

    def __init__(self, hbase, kerberos):
        super().__init__(hbase)
        self.basic_port, self.negotiate_port, self.hesitant_port = (free_port() for _ in range(3))
        self.certificate = self.folder / "certificate.pem"
        self._make_keys()
        (self.folder / "users.properties").write_text(f"{self.user}: {self.password},reader\n")
        principal = kerberos.add(f"HTTP/{HOST}", self.folder / "server.keytab")
        self.jvm_options += [
            f"-Dprincipal={principal}",
            f"-Djava.security.krb5.conf={kerberos.settings}",
        ]

    def _make_keys(self):
        for arguments in [
            "req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out certificate.pem"
            f" -subj /CN=tests -addext subjectAltName=IP:{HOST}",
            "pkcs12 -export -inkey key.pem -in certificate.pem -out keys.p12"
            " -passout pass:unguarded",
        ]:
            openssl = self.launch([find_program("openssl"), *arguments.split()])
            assert openssl.wait(PATIENCE) == 0, self.log

    def command(self):
        ports = [self.basic_port, self.negotiate_port, self.hesitant_port, self.port]
        return self.java("OddQueryServers", *ports, _CAPACITY)

    def _call(self, request, *texts):
        name = f"org.apache.calcite.avatica.proto.Requests${request}Request"
        body = _fields(name.encode(), _fields(*map(str.encode, texts)))
        with contextlib.closing(http.client.HTTPConnection(HOST, self.port, PATIENCE)) as client:
            client.request("POST", "/", body)
            reply = client.getresponse()
            assert reply.status == 200, reply.read()

    def _open_connection(self):
        name = uuid.uuid4().hex
        self._call("OpenConnection", name)
        return name

    def forget_connections(self):
        """Crowds all out of their cache, which closes them just as idleness does."""
        for _ in range(_CAPACITY):
            self._open_connection()

    def forget_statements(self, sql="SELECT 1"):
        """The same for statements: those that are left are another client's, and run `sql`."""
        connection = self._open_connection()
        for _ in range(_CAPACITY):
            self._call("Prepare", connection, sql)
