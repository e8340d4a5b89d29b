"""Whether what a probe got is an answer. A broken model can reply with status 200 and `!!!!!!!!`."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from .probe_options import Probe

# Where the OpenAI API, llama.cpp, Ollama, SGLang and TGI put a completion's text, and its number of tokens.
_AROUND = ("choices", "message", "delta", "usage", "meta_info", "details")
_TEXTS = ("text", "content", "reasoning_content", "reasoning", "thinking", "response", "generated_text")
_COUNTS = ("completion_tokens", "tokens_predicted", "eval_count", "generated_tokens")
_ASKS_FOR_ONE = r"""(max_(new_|completion_)?tokens|n_predict|num_predict)\W+1\b"""


def why_no_answer(probe: Probe, reply: str) -> str | None:
    """Judge the reply. The reason never quotes it."""
    values = [pair for piece in _pieces(reply) for pair in _values(piece)]
    texts = [value for key, value in values if key in _TEXTS and isinstance(value, str)]
    completion = "".join(texts)
    if probe.expect:
        # The rest of a reply can repeat the prompt, which may well have the word that is expected.
        is_found = re.search(probe.expect, completion if texts else reply)
        return None if is_found else f"gave {'a completion' if texts else 'an answer'} that does not match expect"
    counts = [value for key, value in values if key in _COUNTS and isinstance(value, int)]
    is_one_token = max(counts) < 2 if counts else re.search(_ASKS_FOR_ONE, f"{probe.body} {probe.argv}")
    characters = "".join(completion.split()) or completion
    if len(characters) > 1 and len(set(characters)) == 1 and not is_one_token:
        return "gave a completion that only repeats one character"
    return None


def _pieces(reply: str) -> list[Any]:
    """Parse it as one document or, if it was streamed, as one on each line."""
    with contextlib.suppress(RecursionError, ValueError):
        return [json.loads(reply)]
    pieces = []
    for line in reply.split("\n"):
        with contextlib.suppress(RecursionError, ValueError):
            pieces.append(json.loads(line.removeprefix("data:")))
    return pieces


def _values(piece: object, depth: int = 0) -> Iterator[tuple[str, object]]:
    for item in piece if isinstance(piece, list) else [piece]:
        for key, value in item.items() if isinstance(item, Mapping) else ():
            yield from _values(value, depth + 1) if key in _AROUND and depth < 3 else [(key, value)]
