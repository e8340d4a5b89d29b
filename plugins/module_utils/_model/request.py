"""What a job asks of a host."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from .errors import OptionError
from .options import NEED_OPTIONS, SHARING_OPTIONS, SUBJECT_OPTIONS, TOKEN_OPTIONS, with_defaults
from .quantities import parse_size
from .shapes import as_list, stripped


class Request(NamedTuple):
    subject: str | None = None
    need_memory: int = 0
    need_gpu_memory: int = 0
    gpu_ids: tuple[str, ...] = ()  # Indexes or lower-case UUIDs; none means every GPU.
    exclusive: bool = True
    token: str | None = None  # Of the vacate that this request is part of.


def parse_request(given: Mapping[str, Any]) -> Request:
    options = with_defaults(given, SUBJECT_OPTIONS, TOKEN_OPTIONS, NEED_OPTIONS, SHARING_OPTIONS)
    needs = {name: 0 if options[name] is None else parse_size(name, options[name]) for name in NEED_OPTIONS}
    if not options["exclusive"] and not any(needs.values()):
        raise OptionError("exclusive", "a job that shares a host must state need_memory or need_gpu_memory")
    return Request(
        subject=stripped(options["subject"]),
        need_memory=needs["need_memory"],
        need_gpu_memory=needs["need_gpu_memory"],
        gpu_ids=tuple(_gpu_id(item) for item in as_list("gpu_ids", options["gpu_ids"]) if options["gpu_ids"] != "all"),
        exclusive=options["exclusive"],
        token=_token(stripped(options["token"])),
    )


def _token(token: str | None) -> str | None:
    # It becomes part of the names of files and of a unit.
    if token is not None and not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", token):
        raise OptionError("token", f"{token!r} is not 1 to 64 letters, digits, dashes and underscores")
    return token


def _gpu_id(item: object) -> str:
    text = str(item).lower()
    if re.fullmatch(r"[0-9]{1,4}", text):
        return str(int(text))
    if re.fullmatch(r"gpu-[0-9a-f-]+", text):
        return text
    raise OptionError("gpu_ids", f"{item!r} is not a GPU's index or UUID")
