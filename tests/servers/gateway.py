"""An HTTP gateway before a server of JSON, to ask for logins or to change what it answers."""

import base64
import contextlib
import http.client
import http.server
import json
import ssl
import subprocess
import threading

from .process import HOST, find_program
from .waiting import PATIENCE


def make_certificate(folder, name, valid_for=f"IP:{HOST}"):
    """The paths of a self-signed certificate, and of its key."""
    certificate, key = folder / f"{name}.pem", folder / f"{name}.key"
    options = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    subject = f"-subj /CN={name} -addext subjectAltName={valid_for}"
    files = ["-out", certificate, "-keyout", key]
    command = [find_program("openssl"), *options.split(), *subject.split(), *files]
    subprocess.run(command, check=True, capture_output=True)
    return certificate, key


class Gateway(http.server.ThreadingHTTPServer):
    """
    login      "user:password" that each request must bring
    identity   a certificate and its key, to speak TLS with
    client     a certificate that clients must show

    `.answer(target)` may return a status and JSON in place of the server's, which is then not
    asked. `.edit(target, reply)` may change the JSON of the server's reply in place.
    """

    def __init__(self, upstream_port, *, login=None, identity=None, client=None):
        super().__init__((HOST, 0), _Relay)
        self.port = self.server_port
        self.upstream_port = upstream_port
        self.authorization = login and "Basic " + base64.b64encode(login.encode()).decode()
        self.answer = lambda target: None
        self.edit = lambda target, reply: None
        if identity:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*identity)
            if client:
                context.verify_mode = ssl.CERT_REQUIRED
                context.load_verify_locations(client)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Relay(http.server.BaseHTTPRequestHandler):
    def _ask(self, body):
        upstream = http.client.HTTPConnection(HOST, self.server.upstream_port, timeout=PATIENCE)
        with contextlib.closing(upstream):
            headers = {"Content-Type": self.headers.get("Content-Type", "application/json")}
            upstream.request(self.command, self.path, body, headers)
            response = upstream.getresponse()
            is_json = "json" in response.getheader("Content-Type", "")
            reply = json.load(response) if is_json else response.read().decode()
        self.server.edit(self.path, reply)
        return response.status, reply

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers["Authorization"] != self.server.authorization:
            status, reply = 401, "who are you?"
        else:
            status, reply = self.server.answer(self.path) or self._ask(body)
        content = json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("Content-Length", len(content))
        self.end_headers()
        self.wfile.write(content)

    do_POST = do_PUT = do_GET

    def log_message(self, *_):
        pass
