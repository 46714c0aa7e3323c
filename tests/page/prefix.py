"""A reverse proxy that serves dimserve under a path, and answers 502 while it is away."""

import contextlib
import http.client
import http.server
import threading

from servers.process import HOST
from servers.waiting import PATIENCE

PREFIX = "/tools/dimserve"


class PrefixProxy(http.server.ThreadingHTTPServer):
    request_queue_size = 32

    def __init__(self, upstream_port):
        super().__init__((HOST, 0), _Relay)
        self.upstream_port = upstream_port
        self.url = f"http://{HOST}:{self.server_port}{PREFIX}"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Relay(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        if not self.path.startswith(f"{PREFIX}/"):
            self.send_error(404)
            return
        upstream = http.client.HTTPConnection(HOST, self.server.upstream_port, timeout=PATIENCE)
        with contextlib.closing(upstream):
            try:
                upstream.request(self.command, self.path.removeprefix(PREFIX), None, self.headers)
                response = upstream.getresponse()
                body = response.read()
            except ConnectionError:
                self.send_error(502)
                return
        self.send_response_only(response.status)
        for name, value in response.getheaders():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_DELETE = do_GET

    def log_message(self, *_):
        pass
