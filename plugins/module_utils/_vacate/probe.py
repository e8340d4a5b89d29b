"""One attempt at a readiness probe, or at another call. No message quotes any output, argument or path."""

from __future__ import annotations

import http.client
import json
import ssl
from functools import partial
from urllib.parse import urlsplit

from .._core.errors import ReadError
from .._core.quantities import span
from .._os.children import Completed, Task
from .._os.system import System
from .completions import why_no_answer
from .probe_options import Probe

TO_ANSWER = 30.0  # For a probe that is tried only once.
_LARGEST_PAGE = 3 << 20
_OVERLOADED = (408, 429, 503, 504)
_OUT_OF_TIME = (28, 124)  # The exit codes of curl and of timeout.


class MayBeBusy(ReadError):
    """It has failed as it would against a server that has too much to do."""


class NoAnswer(MayBeBusy):
    """The time has run out."""


def why_not_ready(system: System, probe: Probe, seconds: float) -> str | None:
    """Try it once. The answer may go into the record, which all can read."""
    try:
        attempt(system, probe, seconds)
    except ReadError as error:
        return str(error)
    return None


def attempt(system: System, probe: Probe, seconds: float, meanwhile: Task | None = None) -> None:
    """Raise ReadError unless it passes. `meanwhile` is called while it waits, and can raise that too."""
    if not probe.argv:
        reply = _ask(system, probe, seconds, meanwhile).decode(errors="replace")
    else:
        done = _run(system, probe, seconds, meanwhile)
        if done.code:
            raise (MayBeBusy if done.code in _OUT_OF_TIME else ReadError)(f"{probe.argv[0]} exited {done.code}")
        reply = done.stdout
    if why := why_no_answer(probe, reply):
        raise ReadError(f"{name_of(probe)} {why}")


def fetch(system: System, probe: Probe, seconds: float) -> str:
    page = _ask(system, probe, seconds)
    if len(page) >= _LARGEST_PAGE:
        raise ReadError(f"{name_of(probe)} answered with more than {_LARGEST_PAGE >> 20} MiB", permanent=True)
    return page.decode(errors="replace")


def name_of(probe: Probe) -> str:
    """Give the program, or the URL's scheme and host. Arguments, a path and a query can hold secrets."""
    parts = urlsplit(probe.url)
    return probe.argv[0] if probe.argv else f"{parts.scheme}://{parts.netloc}"


def on_the_same_server(probe: Probe, path: str) -> Probe:
    """Make the request for another page."""
    return probe._replace(url=name_of(probe) + path, body=None, method=None, expect=None)


def _run(system: System, probe: Probe, seconds: float, meanwhile: Task | None) -> Completed:
    end = system.uptime() + seconds
    try:
        return system.start(probe.argv, seconds).finish(meanwhile) if meanwhile else system.run(probe.argv, seconds)
    except ReadError as error:
        raise NoAnswer(error.cause) if system.uptime() >= end else error from None


def _ask(system: System, probe: Probe, seconds: float, meanwhile: Task | None = None) -> bytes:
    """Ask in a fork, since a socket's timeout bounds neither a name lookup nor an answer that trickles in."""
    answer = system.side_by_side({"probe": partial(_request, probe)}, seconds, meanwhile)["probe"]
    if isinstance(answer, bytes):
        return answer
    if isinstance(answer, ReadError):
        raise NoAnswer(f"{name_of(probe)} gave no answer within {span(seconds)}")
    if isinstance(answer, int):
        raise (MayBeBusy if answer in _OVERLOADED else ReadError)(f"{name_of(probe)} answered {answer}")
    raise ReadError(f"{name_of(probe)} {answer}")


def _request(probe: Probe) -> bytes | int | str:
    """The start of the answer, a bad status, or why there is neither. It takes no proxy, and follows no redirect."""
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
        start = response.read(_LARGEST_PAGE)
        # A server can send its status and then hang, so only a whole answer counts.
        while response.read(1 << 16):
            pass
        if response.length:  # A page that was cut short may lack the one gauge that is not zero.
            return "failed: the answer was cut short"
    except (OSError, http.client.HTTPException) as error:
        return f"failed: {getattr(error, 'strerror', None) or type(error).__name__}"
    return start if 200 <= response.status < 300 else response.status
