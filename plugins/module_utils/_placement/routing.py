"""Which lane a job takes, and which hosts in it."""

from __future__ import annotations

from collections.abc import Sequence

from .._core.quantities import counted
from .._gate.verdict import MEMORY_SHORT, NOT_OWNER, OCCUPIED, OVERLOADED, UNOCCUPIED
from .._gate.verdict import QUEUED as BEHIND_LEASES
from .layout import lay_out, normalise
from .shape import PLACED, QUEUED, REJECTED, Host, Shape
from .work import CLOUD, CPU, GPU, Candidate, Placement, Route, Work

_READ = (UNOCCUPIED, NOT_OWNER, OCCUPIED, OVERLOADED, MEMORY_SHORT, BEHIND_LEASES)
_HOSTS_NAMED = 3


def route_of(work: Work) -> Route | None:
    if work.name is None:
        return Route(GPU if work.needs_gpu else CPU)
    return work.classes.get(work.name)


def shares_a_gpu(route: Route, shape: Shape) -> bool:
    """Tell whether the job takes room on one GPU of each host, and no GPU for itself."""
    return route.lane == GPU and shape.exclusive is False and not (shape.gpus or shape.gpus_per_node)


def makes_offer(offers: Sequence[str], route: Route) -> bool:
    if route.lane == CLOUD:
        return False
    if route.offer is None or route.offer in offers:
        return True
    return route.lane == GPU and any(offer.startswith("gpu-") for offer in offers)


def rejection(work: Work) -> Placement | None:
    """What no fleet could run."""
    route = route_of(work)
    if route is None:
        reason = f"There is no class {work.name}. The classes are {', '.join(sorted(work.classes))}."
        return Placement(REJECTED, None, reason=reason)
    if route.lane != GPU and work.needs_gpu:
        return Placement(
            REJECTED, route.lane, reason=f"The class {work.name} takes the {route.lane} lane, which has no GPUs."
        )
    bounds = normalise(work.shape)
    return Placement(REJECTED, route.lane, (), bounds.warnings, bounds.flaw) if bounds.flaw else None


def place(candidates: Sequence[Candidate], work: Work) -> Placement:
    """Place the job. The order of the candidates makes no difference."""
    route, rejected = route_of(work), rejection(work)
    if rejected or route is None:
        return rejected or Placement(REJECTED, None)
    if route.lane == CLOUD:
        return _to_the_cloud(work)
    shape = work.shape
    if route.lane == GPU and not (shape.gpus or shape.gpus_per_node or shares_a_gpu(route, shape)):
        shape = shape._replace(gpus_per_node=1)
    names = {each.host.name for each in candidates}
    offering = [each for each in candidates if makes_offer(each.offers, route) and each.host.name not in shape.exclude]
    offering.sort(key=lambda each: (_is_second_choice(each, route), each.load, each.energy_cost, each.host.name))
    able = [each for each in offering if each.verdict in _READ and (route.lane != GPU or each.host.gpus)]
    able = [each for each in able if each.verdict != NOT_OWNER]
    pool = [each for each in able if each.verdict == UNOCCUPIED or each.waiting_may_help]
    shape = shape._replace(exclude=tuple(name for name in shape.exclude if name not in names))
    for choice in ([each for each in pool if not _is_second_choice(each, route)], pool):
        # The nodelist may name hosts that are of no use. They are there, with nothing to give.
        useless = sorted(names.intersection(shape.nodelist) - {each.host.name for each in choice})
        layout = lay_out([*map(_as_host, choice), *(Host(name, 0, 0, 0, 0, 0, 0) for name in useless)], shape)
        if layout.state == PLACED:
            return Placement(PLACED, route.lane, layout.hosts, layout.warnings)
    # A host that did not answer may be the one that fits, so only a fleet that was read can reject.
    certain = able and all(each.verdict in _READ for each in offering)
    if not offering and names >= set(shape.nodelist):
        offer = "any gpu-* offer" if route.lane == GPU else f"the offer {route.offer}"
        reason = f"No host makes {offer} in gpufleet_offers." if route.offer else "There is no host to choose from."
        return Placement(QUEUED, route.lane, (), layout.warnings, reason)
    state = layout.state if certain or not names >= set(shape.nodelist) else QUEUED
    general = layout.reason if state == layout.state and (pool or shape.nodelist) else "Too few hosts are usable."
    aloof = sorted(names.intersection(shape.nodelist) - {each.host.name for each in offering})
    lines = [general or "", *(f"{name} does not make the offer." for name in aloof), *_obstacles(offering, route)]
    return Placement(state, route.lane, (), layout.warnings, " ".join(lines))


def _is_second_choice(candidate: Candidate, route: Route) -> bool:
    if route.lane == GPU:
        return route.offer is not None and route.offer not in candidate.offers
    return bool(candidate.host.gpus) or any(offer.startswith("gpu-") for offer in candidate.offers)


def _as_host(candidate: Candidate) -> Host:
    host = candidate.host
    return host if candidate.verdict == UNOCCUPIED else host._replace(cpus_used=host.cpus)


def _obstacles(offering: Sequence[Candidate], route: Route) -> list[str]:
    lines = []
    for each in offering:
        if route.lane == GPU and each.verdict in _READ and not each.host.gpus:
            lines.append(f"{each.host.name} has no GPU.")
        elif each.verdict != UNOCCUPIED:
            lines.append(f"{each.host.name} is {each.verdict}" + (f": {each.msg.rstrip('.')}." if each.msg else "."))
    for host in (each.host for each in offering if each.verdict == UNOCCUPIED):
        if route.lane == GPU and host.gpus_used:
            lines.append(f"{host.name} has {host.gpus_used} of {counted(host.gpus, 'GPU')} in use.")
        elif host.cpus_used:
            lines.append(f"{host.name} has {host.cpus_used} of {counted(host.cpus, 'CPU')} in use.")
    return lines[:_HOSTS_NAMED] + ([f"And {len(lines) - _HOSTS_NAMED} more."] if lines[_HOSTS_NAMED:] else [])


def _to_the_cloud(work: Work) -> Placement:
    for endpoint in work.endpoints:
        if endpoint.answered:
            return Placement(PLACED, CLOUD, endpoint=endpoint.url)
    shown = [(each.url.partition("?")[0], each.msg) for each in work.endpoints]  # A query can hold a key.
    silent = "; ".join(f"{url} ({msg})" if msg else url for url, msg in shown)
    reason = f"No cloud endpoint answers: {silent}." if silent else "gpufleet_cloud_endpoints lists no endpoint."
    return Placement(QUEUED, CLOUD, reason=reason)
