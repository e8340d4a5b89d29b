"""One attempt at a readiness probe."""

from __future__ import annotations

import http.client
import json
import ssl
from functools import partial
from urllib.parse import urlsplit

from .._core.errors import ReadError
from .._core.quantities import span
from .._os.machine import Machine
from .options import Probe


def why_not_ready(machine: Machine, probe: Probe, seconds: float) -> str | None:
    """The answer goes into the record, which all can read, so it quotes no output, argument or query."""
    if probe.argv:
        try:
            code = machine.run(probe.argv, seconds).code
        except ReadError as error:
            return str(error)
        return f"{probe.argv[0]} exited {code}" if code else None
    # In a fork, since a socket's timeout bounds neither a name lookup nor an answer that trickles in.
    answer = machine.side_by_side({"probe": partial(_request, probe)}, seconds)["probe"]
    if isinstance(answer, ReadError):
        answer = f"gave no answer within {span(seconds)}"
    return answer and f"{probe.url.partition('?')[0]} {answer}"


def _request(probe: Probe) -> str | None:
    """Directly, through no proxy, and following no redirect."""
    parts = urlsplit(probe.url)
    if parts.scheme == "https":
        context = ssl.create_default_context()
        if not probe.validate_certs:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        connection: http.client.HTTPConnection = http.client.HTTPSConnection(parts.netloc, context=context)
    else:
        connection = http.client.HTTPConnection(parts.netloc)
    headers = {name.title(): value for name, value in probe.headers}
    body = None
    if probe.body is not None:
        body = (probe.body if isinstance(probe.body, str) else json.dumps(probe.body)).encode()
        headers.setdefault("Content-Type", "application/json")
    path = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
    try:
        connection.request("GET" if body is None else "POST", path, body, headers)
        response = connection.getresponse()
        # A server can send its status and then hang, so only a whole answer counts.
        while response.read(1 << 16):
            pass
    except (OSError, http.client.HTTPException) as error:
        return f"failed: {getattr(error, 'strerror', None) or type(error).__name__}"
    return None if 200 <= response.status < 300 else f"answered {response.status}"
