"""Classes of work, their lanes, and what hosts offer."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from .._core.coerce import as_bool, as_list, as_mapping, check_keys, stripped
from .._core.errors import OptionError
from .._core.quantities import parse_ratio
from .shape import SHAPE_KEYS, Host, Shape, Share, parse_hosts, parse_shape

GPU, CPU, CLOUD = "gpu", "cpu", "cloud"


class Route(NamedTuple):
    lane: str
    offer: str | None = None  # The first choice. With none, every host is a candidate.


_CLASSES = {
    **dict.fromkeys(("image", "img", "render", "gen", "train"), Route(GPU, "gpu-image")),
    **dict.fromkeys(("video", "vid"), Route(GPU, "gpu-video")),
    **dict.fromkeys(("cpu", "tile", "transcode", "hash", "index"), Route(CPU, "cpu")),
    **dict.fromkeys(("llm", "embed", "text"), Route(CLOUD)),
}


class Candidate(NamedTuple):
    host: Host
    offers: tuple[str, ...]
    energy_cost: float
    load: float  # Per CPU.
    verdict: str  # On the least that the job could ask of it.
    waiting_may_help: bool
    msg: str | None


class Endpoint(NamedTuple):
    url: str
    answered: bool
    msg: str | None = None


class Work(NamedTuple):
    name: str | None
    needs_gpu: bool
    classes: Mapping[str, Route]
    shape: Shape
    endpoints: tuple[Endpoint, ...] = ()


class Placement(NamedTuple):
    state: str
    lane: str | None
    hosts: tuple[Share, ...] = ()
    warnings: tuple[str, ...] = ()
    reason: str | None = None
    endpoint: str | None = None


def parse_work(request: Mapping[str, Any]) -> Work:
    check_keys("request", request, (), ("class", "classes", "lane", "endpoints", *SHAPE_KEYS))
    own = as_mapping("classes", request.get("classes"), "{speech: gpu-audio}")
    name = stripped(request.get("class"))
    if stripped(request.get("lane")) not in (None, GPU):
        raise OptionError("lane", "can only be gpu; the other lanes come from the class")
    shape = parse_shape({key: value for key, value in request.items() if key in SHAPE_KEYS})
    return Work(
        name=name and name.lower(),
        needs_gpu=bool(stripped(request.get("lane")) or shape.gpus or shape.gpus_per_node),
        classes={**_CLASSES, **{str(key).lower(): _route(f"classes.{key}", value) for key, value in own.items()}},
        shape=shape,
        endpoints=tuple(map(_endpoint, as_list("endpoints", request.get("endpoints")))),
    )


def parse_candidates(entries: Any) -> list[Candidate]:
    hosts = parse_hosts(entries, Candidate._fields[1:])
    return [_candidate(host, entry) for host, entry in zip(hosts, entries)]


def parse_offers(option: str, value: object) -> tuple[str, ...]:
    offers = as_list(option, value)
    if not all(isinstance(offer, str) for offer in offers):
        raise OptionError(option, "must be a list of names, such as [gpu-image, cpu]")
    return tuple(offer.lower() for offer in offers)


def _candidate(host: Host, entry: Mapping[str, Any]) -> Candidate:
    def ratio(key: str) -> float:
        value = entry.get(key)
        if isinstance(value, float) and value >= 0:
            return value
        return float("inf") if value is None else parse_ratio(f"hosts.{host.name}.{key}", value)

    return Candidate(
        host=host,
        offers=parse_offers(f"hosts.{host.name}.offers", entry.get("offers")),
        energy_cost=ratio("energy_cost"),
        load=ratio("load"),
        verdict=stripped(entry.get("verdict")) or "not_read",
        waiting_may_help=as_bool(f"hosts.{host.name}.waiting_may_help", entry.get("waiting_may_help", True)),
        msg=stripped(entry.get("msg")),
    )


def _route(option: str, value: object) -> Route:
    """Parse a route from `{lane, offer}`, or from one word: a lane, or an offer that begins with one."""
    given = value if isinstance(value, Mapping) else {"offer": value}
    check_keys(option, given, (), ("lane", "offer"))
    offer = (stripped(given.get("offer")) or "").lower()
    lane = str(given.get("lane") or offer.partition("-")[0]).lower()
    if lane not in (GPU, CPU, CLOUD):
        raise OptionError(option, f"{value!r} names no lane; write gpu-NAME, cpu, cloud, or {{lane: cpu, offer: NAME}}")
    return Route(lane, None if lane == CLOUD else offer or lane)


def _endpoint(entry: object) -> Endpoint:
    if not isinstance(entry, Mapping):
        shown = str(entry).partition("?")[0]  # A query can hold a key.
        raise OptionError(
            "endpoints", f"{shown!r} does not say whether it answered; write {{url: URL, answered: true}}"
        )
    check_keys("endpoints", entry, ["url", "answered"], ["msg"])
    return Endpoint(str(entry["url"]), as_bool("endpoints.answered", entry["answered"]), stripped(entry.get("msg")))
