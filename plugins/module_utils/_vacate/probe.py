"""One attempt at a readiness probe, or at another call. No message quotes any output, argument or path."""

from __future__ import annotations

import http.client
import json
import ssl
from functools import partial
from urllib.parse import urlsplit

from .._core.errors import ReadError
from .._core.quantities import span
from .._os.system import System
from .probe_options import Probe

TO_ANSWER = 30.0  # For a probe that is tried only once.
_LARGEST_PAGE = 3 << 20


def why_not_ready(system: System, probe: Probe, seconds: float) -> str | None:
    """Try it once. The answer may go into the record, which all can read."""
    try:
        if probe.argv:
            code = system.run(probe.argv, seconds).code
            return f"{probe.argv[0]} exited {code}" if code else None
        _ask(system, probe, seconds, keep=0)
    except ReadError as error:
        return str(error)
    return None


def fetch(system: System, probe: Probe, seconds: float) -> str:
    page = _ask(system, probe, seconds, keep=_LARGEST_PAGE)
    if len(page) >= _LARGEST_PAGE:
        raise ReadError(f"{shown(probe)} answered with more than {_LARGEST_PAGE >> 20} MiB", permanent=True)
    return page.decode(errors="replace")


def shown(probe: Probe) -> str:
    """The URL's scheme and host. Its path and its query can hold secrets."""
    parts = urlsplit(probe.url)
    return f"{parts.scheme}://{parts.netloc}"


def _ask(system: System, probe: Probe, seconds: float, keep: int) -> bytes:
    """Ask in a fork, since a socket's timeout bounds neither a name lookup nor an answer that trickles in."""
    answer: bytes | str | ReadError = system.side_by_side({"probe": partial(_request, probe, keep)}, seconds)["probe"]
    if isinstance(answer, bytes):
        return answer
    why = f"gave no answer within {span(seconds)}" if isinstance(answer, ReadError) else answer
    raise ReadError(f"{shown(probe)} {why}")


def _request(probe: Probe, keep: int) -> bytes | str:
    """The start of the answer, or why there is none. It asks through no proxy, and follows no redirect."""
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
        connection.request(probe.method or ("GET" if body is None else "POST"), path, body, headers)
        response = connection.getresponse()
        start = response.read(keep)
        # A server can send its status and then hang, so only a whole answer counts.
        while response.read(1 << 16):
            pass
        if keep and response.length:  # A page that was cut short may lack the one gauge that is not zero.
            return "failed: the answer was cut short"
    except (OSError, http.client.HTTPException) as error:
        return f"failed: {getattr(error, 'strerror', None) or type(error).__name__}"
    return start if 200 <= response.status < 300 else f"answered {response.status}"
