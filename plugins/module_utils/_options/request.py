"""What a caller asks of a host."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from .._core.coerce import as_list, stripped
from .._core.errors import OptionError
from .._core.options import NEED_OPTIONS, REQUEST_OPTIONS, with_defaults
from .._core.quantities import parse_size
from .._core.spelling import option
from .resources import NOTHING, Amounts, parse_amounts

_LONGEST_NAME = 256


class Booking(NamedTuple):
    """What makes a request one for a lease."""

    name: str
    entry: str | None = None
    label: str | None = None
    ttl: float = 0
    preempt: bool = False
    partial: bool = False
    bare: bool = False  # It states no terms, and so renews a lease as that was granted.
    job: str | None = None  # The id of the job that it is for.
    floor: int = 0  # That job's abort_below.
    last_wait: str | None = None  # What it last waited for, if it has waited.
    keeps_down: bool = False  # The vacate around that job lasts until it has ended.


class Request(NamedTuple):
    subject: str | None = None
    need_memory: int = 0
    need_gpu_memory: int = 0
    gpu_ids: tuple[str, ...] = ()  # Indexes or lower-case UUIDs; none means every GPU.
    exclusive: bool = True
    token: str | None = None  # Of the vacate that this request is part of.
    lease: str | None = None  # The name of the lease that it is part of.
    holder: str = ""
    priority: int = 0
    treaty: str | None = None
    resources: Amounts = NOTHING  # Other than memory.
    booking: Booking | None = None
    caller: str | None = None  # A hold of theirs is not in the way.
    slurm_job: str | None = None  # The allocation that this request is part of.

    @property
    def gpu_count(self) -> int | None:
        return self.resources.get("gpus")

    @property
    def asks_for_a_gpu(self) -> bool:
        return bool(self.gpu_count or self.gpu_ids or self.need_gpu_memory)

    @property
    def whole_host(self) -> bool:
        return self.exclusive and not (self.gpu_ids or self.gpu_count)


def parse_request(given: Mapping[str, Any]) -> Request:
    options = with_defaults(given, REQUEST_OPTIONS)
    resources = parse_amounts("resources", options["resources"])
    needs = {name: _need(name, options[name], resources) for name in NEED_OPTIONS}
    if not options["exclusive"] and not any((*needs.values(), *resources.values())):
        ways = f"{option('need_memory')}, {option('need_gpu_memory')} or {option('resources')}"
        raise OptionError("exclusive", f"a job that shares a host must state {ways}")
    gpu_ids = tuple(_gpu_id(item) for item in as_list("gpu_ids", options["gpu_ids"]) if options["gpu_ids"] != "all")
    if resources.get("gpus") == 0 and (gpu_ids or needs["need_gpu_memory"]):
        raise OptionError(
            "resources.gpus", f"is 0, but {option('gpu_ids')} or {option('need_gpu_memory')} asks for a GPU"
        )
    subject = stripped(parse_name("subject", options["subject"]))
    return Request(
        subject=subject,
        need_memory=needs["need_memory"],
        need_gpu_memory=needs["need_gpu_memory"],
        gpu_ids=gpu_ids,
        exclusive=options["exclusive"],
        token=parse_token("token", options["token"]),
        lease=parse_name("lease", options["lease"]),
        holder=parse_name("holder", options["holder"]) or subject or "",
        priority=_priority(options["priority"]),
        treaty=stripped(options["treaty"]),
        resources=resources,
        caller=stripped(given.get("caller")),
        slurm_job=stripped(given.get("slurm_job")),
    )


def parse_name(option: str, value: object) -> str | None:
    """Parse a name. Any text will do, since it reaches no file name and no unit."""
    if stripped(value) is None:
        return None
    if len(str(value)) > _LONGEST_NAME:
        raise OptionError(option, f"is longer than {_LONGEST_NAME} characters")
    if str(value) != str(value).encode(errors="replace").decode():
        raise OptionError(option, "has bytes that are not UTF-8, so other users' tools could not show it")
    return str(value)


def parse_token(option: str, value: object) -> str | None:
    # It becomes part of the names of files and of a unit.
    token = stripped(value)
    if token is not None and not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", token):
        raise OptionError(option, f"{token!r} is not 1 to 64 letters, digits, dashes and underscores")
    return token


def _need(option: str, value: object, resources: dict[str, int]) -> int:
    """Parse a need. It may be spelt as a resource too, and is then taken out of `resources`."""
    kind = option.removeprefix("need_")
    listed = resources.pop(kind, None)
    need = None if value is None else parse_size(option, value)
    if None not in (listed, need) and listed != need:
        raise OptionError(f"resources.{kind}", f"differs from {option}; give one of them")
    return need or listed or 0


def _priority(value: object) -> int:
    text = str(value).strip()
    digits = text[1:] if text[:1] in "+-" else text
    if not (digits.isascii() and digits.isdecimal() and len(digits) <= 6):
        raise OptionError("priority", f"{value!r} is not a whole number of up to six digits")
    return int(text)


def _gpu_id(item: object) -> str:
    text = str(item).lower()
    if re.fullmatch(r"[0-9]{1,4}", text):
        return str(int(text))
    if re.fullmatch(r"gpu-[0-9a-f-]+", text):
        return text
    raise OptionError("gpu_ids", f"{item!r} is not a GPU's index or UUID")
