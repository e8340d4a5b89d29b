"""A host's pair, as the inventory has it."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

from ansible import constants
from ansible.errors import AnsibleError

from ..module_utils._core.errors import OptionError, Refused
from ..module_utils._vacate.options import parse_pair
from ._plan import PlanAction
from ._private import variables_of


def find_pair(options: Mapping[str, Any], variables: Mapping[str, Any]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Give the members in stop order and in start order, all of which the inventory has."""
    host = variables["inventory_hostname"]
    pair, start_order = parse_pair(options, host)
    for member in pair:
        if member != host and member not in variables["groups"]["all"]:
            raise OptionError("pair", f"{member} is not in the inventory")
    return pair, start_order


def check_agreement(action: PlanAction, pair: Sequence[str]) -> None:
    """Refuse a pair if a host outside it names one of its members. The members compare their own lists later."""
    host = action.task_vars["inventory_hostname"]
    own = f"has [{', '.join(pair)}]" if pair[1:] else "stands alone"
    for other, theirs in _pairs_of_all(action).items():
        if other not in pair and set(theirs) & set(pair):
            raise Refused(
                f"Nothing was stopped, since the hosts disagree on gpufleet_pair: {other} has [{', '.join(theirs)}], "
                f"but {host} {own}. Give every member the same list, for example in the variables of a group."
            )


def _pairs_of_all(action: PlanAction) -> dict[str, list[str]]:
    """Find the pair of each host that has a valid one. The first host of a task does that for all the others."""
    with open(os.path.join(constants.DEFAULT_LOCAL_TMP, f"gpufleet-{action.entry('pairs')}"), "a+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.seek(0)
        pairs: dict[str, list[str]] = json.loads(file.read() or "{}")
        if not file.tell():
            for host in action.task_vars["groups"]["all"]:
                # A template may be undefined for a host that is in no pair. Any other fault is that host's own.
                with contextlib.suppress(AnsibleError, OptionError):
                    if given := action.variables(
                        "gpufleet_", ["pair"], variables_of(action.task, action.task_vars, host)
                    ):
                        pairs[host] = list(parse_pair(given, host)[0])
            json.dump(pairs, file)
        return pairs
