"""Ansible ignores a variable that nothing reads, so a misspelt `gpufleet_units` would leave the gate blind."""

from __future__ import annotations

import difflib
from collections.abc import Collection, Iterable

from ansible.utils.display import Display

from ..module_utils._core.errors import OptionError
from ..module_utils._core.options import ASKING_OPTIONS, GUARD_OPTIONS, HOST_OPTIONS, NOTIFY_OPTIONS, POLICY_OPTIONS
from ..module_utils._leases.options import TTL_OPTIONS
from ..module_utils._vacate.options import MEMBER_OPTIONS

_NEAR_MISS, _ALIKE, _SOMEWHAT_ALIKE = 0.9, 0.8, 0.6
_PLACEMENT = ("classes", "offers", "energy_cost", "cloud_endpoints")
_INVENTORY = {
    *HOST_OPTIONS,
    *POLICY_OPTIONS,
    *ASKING_OPTIONS,
    *GUARD_OPTIONS,
    *TTL_OPTIONS,
    *MEMBER_OPTIONS,
    *NOTIFY_OPTIONS,
    *_PLACEMENT,
}
_PUBLISHED = ("outcomes", "placement")  # AWX hands these to the next job as variables.


def warn_of_unknown_variables(variables: Iterable[str]) -> None:
    """Warn of unknown variables with the prefix `gpufleet`, which is the collection's alone."""
    for name in (each for each in map(str, variables) if each[:8].lower() == "gpufleet"):
        if name == "gpufleet":
            Display().warning("The variable gpufleet has no effect. Give each option its own, as in gpufleet_units.")
        elif not (name.startswith("gpufleet_") and name[9:] in (*_INVENTORY, *_PUBLISHED)):
            _warn(name, "gpufleet_", difflib.get_close_matches(name[9:].lower(), _INVENTORY, 1, _SOMEWHAT_ALIKE))


def warn_of_misspellings(prefix: str, known: Collection[str], variables: Iterable[str]) -> None:
    """Warn of misspelt variables, but only of near misses, since a play may have its own with a role's prefix."""
    for name in (each.removeprefix(prefix) for each in variables if str(each).startswith(prefix)):
        if name not in known and (meant := difflib.get_close_matches(name, known, 1, _ALIKE)):
            _warn(prefix + name, prefix, meant)


def refuse_near_misses(known: Collection[str], variables: Iterable[str]) -> None:
    """Refuse near misses of variables so important that a warning would come too late."""
    for name in (name for name in map(str, variables) if name not in known):
        if meant := difflib.get_close_matches(name.lower(), known, 1, _NEAR_MISS):
            raise OptionError(name, f"has no effect; write {meant[0]}, or give your own variable another name")


def _warn(name: str, prefix: str, meant: list[str]) -> None:
    Display().warning(f"The variable {name} has no effect." + (f" Did you mean {prefix}{meant[0]}?" if meant else ""))
