"""What was found on one host, as the values of its variables. Nothing is known of any other host."""

from __future__ import annotations

from typing import Any

from .._workloads.entries import BLANK
from .host_vars import declared_size
from .pairs import Found


def variables_of(found: Found) -> dict[str, Any]:
    variables = {
        "gpufleet_pair": [BLANK] if has_a_peer(found) else [],
        "gpufleet_workloads": [_entry(each) for each in found["entries"]],
        "gpufleet_tolerate": found["tolerances"],
    }
    return {name: value for name, value in variables.items() if value}


def has_a_peer(found: Found) -> bool:
    """Tell whether its model seems to go on on another host: a rank is missing, or Ray has a connection elsewhere."""
    ranks = found["ranks"]
    return bool(ranks and (len(ranks) == 1 or ranks[0])) or bool(found["has_ray"] and found["connections"])


def _entry(entry: Found) -> dict[str, Any]:
    return {
        **dict(entry["keys"]),
        **({"memory": declared_size(entry)} if entry["size"] else {}),
        **({"on_demand": True} if entry["on_demand"] else {}),
        **entry["commands"],
        **dict.fromkeys(entry["blanks"], BLANK),
    }
