"""Receives notifications on port 9999, and notes each in /received. The file /answer has a status, or `slow`."""

import json
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        answer = Path("/answer").read_text().strip() if Path("/answer").exists() and self.path != "/sound" else "200"
        with open("/asked", "a") as file:
            print(answer, file=file)
        if answer == "slow":
            time.sleep(3600)
        if answer == "200":
            with open("/received", "a") as file:
                print(json.dumps({"path": self.path, "headers": dict(self.headers), "body": body}), file=file)
        self.send_response(int(answer))
        self.end_headers()

    def log_message(self, *_arguments):
        pass


ThreadingHTTPServer(("", 9999), Receiver).serve_forever()
