"""Runs on the load balancer's host: sends completions until /stop exists, and prints a line of JSON for each.

A request is never tried again, and one that has fewer tokens than it asked for has failed.
"""

import http.client
import json
import os
import threading
import time
import urllib.request

SHORT, LONG = 8, 2000


def send(tokens):
    body = json.dumps({"prompt": "Hi", "max_tokens": tokens, "temperature": 0}).encode()
    request = urllib.request.Request("http://localhost/v1/completions", body, {"Content-Type": "application/json"})
    try:
        with urllib.request.urlopen(request, timeout=300) as response:
            answer = json.load(response)
        is_whole = answer["usage"]["completion_tokens"] == tokens
        return {"model": os.path.basename(answer["model"]), "error": None if is_whole else "cut short"}
    except (OSError, KeyError, ValueError, http.client.HTTPException) as error:
        return {"model": None, "error": str(error)}


def keep_sending(tokens):
    while not os.path.exists("/stop"):
        began = time.monotonic()
        fate = send(tokens)
        os.write(1, json.dumps({**fate, "long": tokens == LONG, "seconds": time.monotonic() - began}).encode() + b"\n")
        time.sleep(0.2)


if __name__ == "__main__":
    for size in (SHORT, SHORT, SHORT, LONG, LONG):
        threading.Thread(target=keep_sending, args=(size,)).start()
