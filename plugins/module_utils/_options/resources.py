"""What a lease can reserve, and the rules by which a host shares it out."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from .._core.coerce import as_mapping, check_keys, decoded
from .._core.errors import OptionError
from .._core.options import POLICY_OPTIONS, with_defaults
from .._core.quantities import gib, parse_count, parse_duration, parse_ratio, parse_size, span

_SIZES = ("memory", "gpu_memory", "disk", "network")
_TIMES = ("cpu_time", "gpu_time")
KINDS = (*_SIZES, *_TIMES, "cpus", "gpus", "file_handles")

# A host's only GPU must be grantable, so a share that names no kind leaves these out.
_UNCAPPED = ("cpus", "gpus")
_DEFAULT_SHARE = 0.7

Amounts = Mapping[str, int]
Shares = Mapping[str, float]
NOTHING: Amounts = {}


class Treaty(NamedTuple):
    max_share: Shares
    floor: Amounts


class Policy(NamedTuple):
    max_concurrent: int | None
    budgets: Amounts
    max_share: Shares
    treaties: Mapping[str, Treaty]

    def check_treaty(self, name: str | None) -> None:
        if name is not None and name not in self.treaties:
            raise OptionError(
                "treaty", f"{name!r} is not among this host's treaties: {', '.join(self.treaties) or 'none'}"
            )


def parse_policy(given: Mapping[str, Any]) -> Policy:
    options = with_defaults(given, POLICY_OPTIONS)
    limit = options["max_concurrent"]
    shares = _shares("max_share", options["max_share"], _across(_DEFAULT_SHARE))
    treaties = as_mapping("treaties", options["treaties"], "{serving: {max_share: 90%}}")
    return Policy(
        max_concurrent=None if limit is None else parse_count("max_concurrent", limit),
        budgets=parse_amounts("budgets", options["budgets"]),
        max_share=shares,
        treaties={str(name): _treaty(f"treaties.{name}", terms, shares) for name, terms in treaties.items()},
    )


def parse_amounts(option: str, value: object) -> dict[str, int]:
    given = as_mapping(option, value, "{cpus: 4, disk: 20GiB}")
    check_keys(option, given, (), KINDS)
    return {str(kind): _amount(f"{option}.{kind}", kind, each) for kind, each in given.items() if each is not None}


def shown(kind: str, amount: int) -> str:
    if kind in _SIZES:
        return gib(amount) + ("/s" if kind == "network" else "")
    return span(amount) if kind in _TIMES else str(amount)


def _amount(option: str, kind: str, value: object) -> int:
    if kind in _SIZES:
        return parse_size(option, value.removesuffix("/s") if kind == "network" and isinstance(value, str) else value)
    return -int(-parse_duration(option, value) // 1) if kind in _TIMES else parse_count(option, value)


def _across(share: float) -> Shares:
    return {kind: share for kind in KINDS if kind not in _UNCAPPED}


def _shares(option: str, value: object, others: Shares) -> Shares:
    """One share for all kinds, or a share for each kind that is named."""
    value = decoded(option, value)
    if value is None:
        return others
    if not isinstance(value, Mapping) and "=" not in str(value):
        return {**others, **_across(_share(option, value))}
    given = as_mapping(option, value, "{memory: 70%}")
    check_keys(option, given, (), KINDS)
    return {**others, **{kind: _share(f"{option}.{kind}", each) for kind, each in given.items()}}


def _share(option: str, value: object) -> float:
    text = str(value).strip()
    share = parse_ratio(option, text[:-1]) / 100 if text.endswith("%") else parse_ratio(option, value)
    if not 0 < share <= 1:
        raise OptionError(option, f"{value!r} is not a share such as 70% or 0.7")
    return share


def _treaty(option: str, value: object, shares: Shares) -> Treaty:
    terms = as_mapping(option, value, "{max_share: 90%, floor: {memory: 32GiB}}")
    check_keys(option, terms, (), ("max_share", "floor"))
    return Treaty(
        _shares(f"{option}.max_share", terms.get("max_share"), shares),
        parse_amounts(f"{option}.floor", terms.get("floor")),
    )
