"""Docker's HTTP interface, for the few things that its command cannot do. The command itself carries the request."""

from __future__ import annotations

import fcntl
import json
import os
from typing import Any

from ..._core.errors import ReadError
from ..._core.quantities import MIB
from ..._os.children import Completed
from ..runtime import ANSWER_TIME
from .engine import Engine

_SET_PIPE_SIZE, _LARGEST = 1031, MIB  # Python names the first only from 3.10 on.


def ask_docker(engine: Engine, method: str, path: str, body: object = b"", quietly: bool = False) -> Any:
    """Send bytes as they are and anything else as JSON. Returns the parsed answer, or raises ReadError.

    With `quietly` a refusal is expected, and gives None.
    """
    kind, data = ("x-tar", body) if isinstance(body, bytes) else ("json", json.dumps(body).encode())
    head = f"{method} {path} HTTP/1.0\r\nContent-Type: application/{kind}\r\nContent-Length: {len(data)}\r\n\r\n"
    if len(head) + len(data) > _LARGEST:
        raise ReadError(f"the request for {engine.title} is larger than 1 MiB")
    theirs, ours = os.pipe()
    # The pipe stays open, since Docker gives up a request whose client has finished writing.
    with open(theirs, "rb") as stdin, open(ours, "wb", buffering=0) as pipe:
        fcntl.fcntl(ours, _SET_PIPE_SIZE, _LARGEST)
        pipe.write(head.encode() + data)
        done = engine.run("system", "dial-stdio", timeout=ANSWER_TIME, stdin=stdin)
    # The exit code tells nothing, since Docker may hang up with the end of the request unread.
    head, _blank, text = done.stdout.partition("\r\n\r\n")
    if not head.partition(" ")[2].startswith("2"):
        if quietly:
            return None
        raise engine.failure(path.partition("?")[0].rpartition("/")[2], Completed(1, "", text or done.stderr))
    return json.loads(text or "null")
