"""A server on this machine, for the tests of downloads."""

import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer


@contextmanager
def serving(monkeypatch, answer):
    """`answer(path)` gives the status, headers and body. `asked` has each path and its headers."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append(f"{self.path} {self.headers}")
            status, headers, body = answer(self.path)
            with suppress(ConnectionError):
                self.send_response(status)
                for name, value in ({"Content-Length": len(body)} | headers).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body)

        def log_message(self, *_):
            pass

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.address = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
