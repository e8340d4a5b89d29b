"""A host's pair, as the inventory has it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..module_utils._core.errors import OptionError
from ..module_utils._vacate.options import parse_pair


def find_pair(options: Mapping[str, Any], variables: Mapping[str, Any]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The members in stop order and in start order, all of which the inventory has."""
    host = variables["inventory_hostname"]
    pair, start_order = parse_pair(options, host)
    for member in pair:
        if member != host and member not in variables["groups"]["all"]:
            raise OptionError("pair", f"{member} is not in the inventory")
    return pair, start_order
