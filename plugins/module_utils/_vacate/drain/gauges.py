"""The requests in flight, from a page of Prometheus metrics."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

from ..._core.errors import ReadError

KNOWN = (
    "vllm:num_requests_running", "vllm:num_requests_waiting",
    "sglang:num_running_reqs", "sglang:num_queue_reqs",
    "llamacpp:requests_processing", "llamacpp:requests_deferred",
    "tgi_batch_current_size", "tgi_queue_size",
)  # fmt: skip


def in_flight(page: str, named: Sequence[str]) -> float:
    """The sum over all labels. Raises ReadError unless the page has a known gauge, or each of those `named`."""
    found: dict[str, float] = {}
    for line in page.split("\n"):
        name = re.split(r"[{\s]", line.strip(), maxsplit=1)[0]
        if name in (named or KNOWN):
            found[name] = found.get(name, 0) + _value(name, line.strip().removeprefix(name))
    if missing := [name for name in named if name not in found]:
        raise ReadError(f"has no gauge {missing[0]}", permanent=True)
    if not found:
        raise ReadError("has no gauge of requests in flight; name the server's own in drain.idle.metrics", True)
    return sum(found.values())


def _value(name: str, rest: str) -> float:
    """Parse a gauge's figure. A label's value can hold braces and spaces, and a timestamp may follow the figure."""
    try:
        value = float(rest.rpartition("}")[2].split()[0])
    except (IndexError, ValueError):
        value = math.nan
    if not 0 <= value < math.inf:
        raise ReadError(f"has a value for {name} that is no count", permanent=True)
    return value
