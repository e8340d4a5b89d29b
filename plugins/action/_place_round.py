"""The steps of the place role that run once for all hosts, on the controller."""

from __future__ import annotations

import random
import time
from collections.abc import Sequence

from ansible.utils.display import Display

from ..module_utils._core.coerce import plain
from ..module_utils._core.errors import OptionError
from ..module_utils._core.quantities import span
from ..module_utils._placement.routing import place, route_of
from ..module_utils._placement.work import CLOUD, Route, parse_candidates, parse_work
from ..plugin_utils import _placing
from ..plugin_utils._action import FleetAction, Result
from ..plugin_utils._cloud import ask_in_turn, parse_endpoints

_LEASE_STEPS = ("__place_first", "__place_others", "__place_extended")


class ActionModule(FleetAction):
    INVENTORY = ()

    def act(self, args: Result) -> Result:
        steps = {
            "choose": self._choose,
            "tally": self._tally,
            "settle": self._settle,
            "pause": self._pause,
            "conclude": self._conclude,
        }
        self._plan, self._round = _placing.plan_and_round(self._task_vars, args.get("step") in steps)
        return {"changed": False, **steps[args["step"]]()}

    def _choose(self) -> Result:
        plans = self._plans()
        surveys = {
            name: self._round["broken"].get(name) or self._of(name, "__place_survey")
            for name, plan in plans.items()
            if plan["candidate"]
        }
        if surveys and all("invalid_option" in each for each in surveys.values()):
            msg = next(iter(surveys.values()))["msg"]
            return {"failed": True, "msg": msg if "(from the variable" in msg else f"place_{msg}"}
        work = parse_work(self._plan["request"])
        if route_of(work) == Route(CLOUD):
            listed = self.variables("gpufleet_", ["cloud_endpoints"], self._task_vars).get("cloud_endpoints")
            work = work._replace(endpoints=ask_in_turn(parse_endpoints(listed)))
        hosts = [
            {"name": name, **plan["offer"], **(_placing.as_candidate(surveys[name]) if name in surveys else {})}
            for name, plan in plans.items()
        ]
        placement = place(parse_candidates(hosts), work)
        is_alone = len(placement.hosts) == 1
        leases = {
            share.name: _placing.lease_options(work, plans[share.name]["lease"], share, surveys[share.name], is_alone)
            for share in placement.hosts
        }
        # Racing jobs ask the same host first, so that one of them gets all rather than each some.
        first = min(leases, default=None)
        return {
            "placement": plain(placement),
            "leases": leases,
            "first": first,
            "leader": next(iter(plans)),
            "hopeful": [name for name, survey in surveys.items() if _placing.may_admit(survey)],
        }

    def _tally(self) -> Result:
        asked = self._task_vars["__place_choice"]["leases"]
        whole = {name: self._of(name, "__place_plan")["lease"] for name in asked}
        return {"extensions": _placing.extensions(asked, self._answers(_LEASE_STEPS[:-1]), whole)}

    def _settle(self) -> Result:
        choice = self._task_vars["__place_choice"]
        outcome = _placing.after_round(choice, self._answers(_LEASE_STEPS), self._round, time.monotonic())
        for warning in () if outcome["again"] else outcome["placement"]["warnings"]:
            Display().warning(warning)
        return {**outcome, "entry": self._plan["lease"]["entry"]}

    def _answers(self, steps: Sequence[str]) -> dict[str, Result]:
        """Each chosen host's result of the last of these tasks that ran on it."""
        answers = {}
        for name in self._task_vars["__place_choice"]["leases"]:
            results = [self._of(name, step) for step in steps]
            answers[name] = next((each for each in reversed(results) if not each.get("skipped")), results[0])
        return answers

    def _pause(self) -> Result:
        outcome, waited = self._task_vars["__place_outcome"], time.monotonic() - self._round["start"]
        if outcome["at_once"]:
            time.sleep(random.random())
        else:
            left = max(0.0, self._round["wait"] - waited)
            self.show_progress(f"{span(left)} left: {outcome['placement']['reason']}", "placement")
            time.sleep(min(left, _placing.pause_after(waited) + random.random()))
        return {}

    def _conclude(self) -> Result:
        """Fail the play unless the job finished on all of its hosts, since a job is one thing."""
        choice, entry = self._task_vars["__place_choice"], self._plan["lease"]["entry"]
        ran = choice["leases"] or [choice["leader"]]
        failed = [name for name in ran if self._task_vars["hostvars"][name].get("__place_finished") != entry]
        return {"failed": True, "msg": f"The job did not finish on {', '.join(failed)}."} if failed else {}

    def _plans(self) -> dict[str, Result]:
        """Collect the plans of the hosts that take part. One that a `when` left out has none, or an earlier one."""
        plans = {name: self._of(name, "__place_plan") for name in self._task_vars["ansible_play_batch"]}
        entry, request = self._plan["lease"]["entry"], self._plan["request"]
        plans = {name: plan for name, plan in plans.items() if plan.get("lease", {}).get("entry") == entry}
        for name, plan in plans.items():
            if differing := [
                key for key in {*request, *plan["request"]} if plan["request"].get(key) != request.get(key)
            ]:
                key = min(differing)
                variable = {"classes": "gpufleet_classes", "lane": "place_need_gpu_memory"}.get(key, f"place_{key}")
                raise OptionError(
                    variable, f"differs between {next(iter(plans))} and {name}, but describes the whole job"
                )
        return plans

    def _of(self, host: str, registered: str) -> Result:
        result: Result = self._task_vars["hostvars"][host].get(registered, {})
        return result
