"""Poses as a model server on a lab host. The file /mode makes it answer 503, or hang on a posted request."""

import json
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

MODE = Path("/mode")


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer(503 if self.mode() == "loading" else 200)

    def do_POST(self):
        if self.mode() == "hang":
            time.sleep(3600)
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        Path("/posted").write_text(json.dumps([body, self.headers["Authorization"]]))
        self.do_GET()

    def mode(self):
        return MODE.read_text().strip() if MODE.exists() else ""

    def answer(self, status):
        self.send_response(status)
        self.end_headers()


if __name__ == "__main__":
    ThreadingHTTPServer(("127.0.0.1", 8000), Handler).serve_forever()
