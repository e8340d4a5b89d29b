"""Which gates a task has behind it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from gpufleet_project import as_list

Conditions = frozenset[str]

# Each of these turns a test of a verdict into its opposite.
_OPPOSITES = r"""(?i)\b(?:not|failed|false|falsy)\b|!=|= *["'](?!unoccupied)\w+["']"""
_ENDS = (("lease", "absent"), ("pair_vacated", "restored"), ("pair_vacated", "abandoned"))


class Gates(NamedTuple):
    """A host is "" for the play's own, or else the text of a `delegate_to`."""

    passed: frozenset[str] = frozenset()  # The hosts for which a gate has been passed.
    passed_if: frozenset[tuple[Conditions, str]] = frozenset()  # And those for which that depends on conditions.
    verdicts: frozenset[tuple[str, str]] = frozenset()  # The variable and the host of each verdict that is only told.
    serving: frozenset[str] = frozenset()  # The hosts on which a model server has started since their gate.
    in_body: bool = False

    def under(self, conditions: Conditions, holds: bool = True) -> Gates:
        """Give the gates for what runs only if these hold or, without `holds`, only if they do not."""
        clauses = [clause for each in conditions for clause in re.split(r"\b(?:and|or)\b", each)]
        admitting = " ".join(each for each in clauses if (len(re.findall(_OPPOSITES, each)) % 2 == 0) == holds)
        hosts = {host for name, host in self.verdicts if re.search(rf"\b{re.escape(name)}\b", admitting)}
        hosts |= {host for needed, host in self.passed_if if holds and needed <= conditions}
        return self._replace(passed=self.passed | hosts)

    def joined(self, conditions: Conditions, after: Gates) -> Gates:
        """Give the gates behind something that has run only under these conditions, and has left `after`."""
        if not conditions:
            return after
        new = {(conditions, host) for host in after.passed - self.passed}
        return after._replace(passed=after.passed & self.passed, passed_if=after.passed_if | new)

    def after(self, task: Mapping[str, Any], module: str, args: Mapping[str, Any], host: str) -> Gates:
        """Give the gates after a task that is no block and no include."""
        conditions = conditions_of(task)
        if module == "fail" or (module == "meta" and str(args.get("_raw_params")).startswith("end_")):
            return self.under(conditions, holds=False)
        own = self.under(conditions)
        if module == "assert":
            own = own.under(conditions_of({"when": args.get("that")}))
        elif (module, args.get("state")) in _ENDS:
            own = own._replace(passed=own.passed - {host})
        elif module in ("admit", "lease", "pair_vacated", "host_occupancy") and not _is_off(args.get("occupancy")):
            own = own._replace(serving=own.serving - {host})
            goes_on = task.get("ignore_errors") or "failed_when" in task or args.get("on_refusal") == "report"
            if goes_on or module == "host_occupancy":
                names = filter(None, (task.get("register"), module == "host_occupancy" and module))
                own = own._replace(verdicts=own.verdicts | {(str(name), host) for name in names})
            else:
                own = own._replace(passed=own.passed | {host})
        return self.joined(conditions, own)


def conditions_of(task: Mapping[str, Any]) -> Conditions:
    return frozenset(map(str, [*as_list(task.get("when")), *["run_once"] * bool(task.get("run_once"))]))


def _is_off(value: object) -> bool:
    return str(value).lower() in ("false", "no")
