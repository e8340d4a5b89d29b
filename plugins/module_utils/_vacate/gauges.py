"""What a server's page of Prometheus metrics says of its work: the requests in flight, and its progress.

The gauges of each server:

- vLLM: `vllm:num_requests_running`, `vllm:num_requests_waiting`.
- SGLang, with `--enable-metrics`: `sglang:num_running_reqs`, `sglang:num_queue_reqs`. These miss a prefill, so for ten
  seconds no token may be in use or be counted.
- llama.cpp, with `--metrics`: `llamacpp:requests_processing`, `llamacpp:requests_deferred`.
- TGI: `tgi_batch_current_size`, `tgi_queue_size`. It has none before its first request, and is then known by `/info`.
- NIM, at `/v1/metrics`: `num_requests_running`, `num_requests_waiting`.
- trtllm-serve, at `/prometheus/metrics`: `trtllm_num_requests_running`, `trtllm_num_requests_waiting`.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping, Sequence

from .._core.errors import ReadError

KNOWN = (
    "vllm:num_requests_running", "vllm:num_requests_waiting",
    "sglang:num_running_reqs", "sglang:num_queue_reqs",
    "llamacpp:requests_processing", "llamacpp:requests_deferred",
    "tgi_batch_current_size", "tgi_queue_size",
    "num_requests_running", "num_requests_waiting",
    "trtllm_num_requests_running", "trtllm_num_requests_waiting",
)  # fmt: skip
# These move with each step of the model, in a prefill too.
_AT_EACH_STEP = (
    "vllm:iteration_tokens_total_count", "vllm:kv_cache_usage_perc", "vllm:gpu_cache_usage_perc",
    "sglang:realtime_tokens_total", "llamacpp:n_decode_total", "gpu_cache_usage_perc",
)  # fmt: skip
# These may stand still until a prefill, or a whole request, is over.
_NOW_AND_THEN = (
    r"(vllm:|sglang:|llamacpp:|trtllm_)?(prompt|generation)_tokens_total"
    r"|llamacpp:tokens_predicted_total|tgi_batch_inference_success"
)

Figures = Mapping[str, float]


def in_flight(page: str, named: Sequence[str]) -> float:
    """The sum over all labels. Raises ReadError unless the page has a known gauge, or each of those `named`."""
    found = _figures(page, lambda name: name in (named or KNOWN))
    if missing := [name for name in named if name not in found]:
        raise ReadError(f"has no gauge {missing[0]}", permanent=True)
    if not found:
        raise ReadError("has no gauge of requests in flight; name the server's own in drain.idle.metrics", True)
    return sum(found.values())


def hides_prefills(page: str) -> bool:
    """Tell whether it is SGLang's, which counts a request in neither of its gauges during the prefill."""
    return bool(_figures(page, lambda name: name == "sglang:num_running_reqs"))


def has_tokens_in_use(page: str) -> bool:
    return any(_figures(page, lambda name: name in ("sglang:num_used_tokens", "sglang:token_usage")).values())


def progress(page: str) -> Figures:
    """Read the figures that change only while the model computes."""
    return _figures(page, lambda name: name in _AT_EACH_STEP or bool(re.fullmatch(_NOW_AND_THEN, name)))


def shows_each_step(figures: Figures) -> bool:
    return any(name in figures for name in _AT_EACH_STEP)


def _figures(page: str, is_wanted: Callable[[str], bool]) -> Figures:
    found: dict[str, float] = {}
    for line in page.split("\n"):
        name = re.split(r"[{\s]", line.strip(), maxsplit=1)[0]
        if is_wanted(name):
            found[name] = found.get(name, 0) + _value(name, line.strip().removeprefix(name))
    return found


def _value(name: str, rest: str) -> float:
    """Parse a gauge's figure. A label's value can hold braces and spaces, and a timestamp may follow the figure."""
    try:
        value = float(rest.rpartition("}")[2].split()[0])
    except (IndexError, ValueError):
        value = math.nan
    if not 0 <= value < math.inf:
        raise ReadError(f"has a value for {name} that is no count", permanent=True)
    return value
