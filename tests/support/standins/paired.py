"""Poses as one half of a model that spans two hosts: `paired.py worker`, or `paired.py head WORKERS_ADDRESS`.

The two meet once, as they start. Without that very worker the head hangs on every completion, while its /health and
/metrics still answer. The file /reply is what it completes with, and /slow makes a completion take that many seconds.
"""

import contextlib
import json
import socket
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

PORT = 9000
turn, steps = threading.Lock(), [0]


def setting(name, default):
    return Path(name).read_text().strip() if Path(name).exists() else default


def step():
    with contextlib.suppress(OSError):
        if peer is None or (peer.send(b"?") and peer.recv(1)):
            steps[0] += 1
            return
    threading.Event().wait()


class Head(BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer(f"vllm:iteration_tokens_total_count {steps[0]}\nvllm:num_requests_running {int(turn.locked())}\n")

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        with turn:
            end = time.monotonic() + float(setting("/slow", 0))
            while step() or time.monotonic() < end:
                time.sleep(0.05)
        self.answer(json.dumps({"choices": [{"text": setting("/reply", "Paris")}], "usage": {"completion_tokens": 8}}))

    def answer(self, text):
        with contextlib.suppress(OSError):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(text.encode())

    def log_message(self, *_arguments):
        pass


if sys.argv[1] == "worker":
    with socket.create_server(("", PORT)) as server:
        head = server.accept()[0]
    while head.recv(1):
        head.send(b"!")
    threading.Event().wait()

peer = None
while sys.argv[2:] and not peer:
    try:
        peer = socket.create_connection((sys.argv[2], PORT))
    except OSError:
        time.sleep(0.2)
ThreadingHTTPServer(("", 8000), Head).serve_forever()
