"""The steps of the place role with Slurm. Each runs once for all hosts."""

from __future__ import annotations

import time

from ansible.errors import AnsibleConnectionFailure
from ansible.utils.display import Display

from ..module_utils._core.errors import OptionError
from ..module_utils._core.options import HOST_OPTIONS
from ..module_utils._core.quantities import parse_timeout, span
from ..module_utils._leases.options import TTL_OPTIONS
from ..module_utils._options.settings import parse_node_name
from ..module_utils._placement.routing import makes_offer
from ..module_utils._placement.shape import PLACED, QUEUED, REJECTED, Share
from ..module_utils._placement.work import Route, parse_offers, parse_work
from ..plugin_utils import _placing, _placing_slurm
from ..plugin_utils._action import FleetAction, Result
from ..plugin_utils._placing import lane_route, plan_and_round
from ..plugin_utils._private import variables_of


class ActionModule(FleetAction):
    MODULE = "_place_slurm"
    INVENTORY = ()

    def act(self, args: Result) -> Result:
        steps = {"allocate": self._allocate, "release": self._release, "settle": self._settle, "muster": self._muster}
        self._plan, self._round = plan_and_round(self._task_vars, args.get("step") in steps)
        self._entry, self._work = self._plan["lease"]["entry"], parse_work(self._plan["request"])
        return {"changed": False, **steps[args["step"]]()}

    def _allocate(self) -> Result:
        route, lease, slurm = lane_route(self._work), self._plan["lease"], self._plan["slurm"]
        hosts, wait = self._candidates(route), max(0.0, self._round["start"] + self._round["wait"] - time.monotonic())
        ttl = lease.get("ttl") or self._own(self._task_vars["inventory_hostname"], "ttl").get("ttl")
        ttl = parse_timeout("gpufleet_ttl", ttl or TTL_OPTIONS["ttl"]["default"])
        order = {
            "comment": lease.get("label") or lease["name"],
            "hosts": hosts,
            "shape": _placing_slurm.shape_for_slurm(self._plan["request"], self._work, self._batch),
            **{"partition": slurm["partition"], "account": slurm["account"], "ttl": ttl, "wait": wait},
        }
        if hosts and wait:
            self.show_progress(f"{span(wait)} left: Asking Slurm; see squeue --name={self._job_name}.", "placement")
        answer: Result = self._ask_slurm("allocate", order) if hosts else {"layout": self._without_candidates(route)}
        if answer.get("failed"):
            return answer
        layout = answer.get("layout") or _not_placed(QUEUED, f"Slurm could not be asked: {answer['cause']}.")
        leases = {}
        for share in (Share(**each) for each in layout["hosts"]):
            usual = _placing.usual_terms(self._own(share.name, "max_concurrent", "resources"))
            terms = {**lease, **{name: usual[name] for name in usual if name not in slurm["stated"]}, "ttl": ttl}
            gpu_ids = answer["gpu_ids"].get(share.name, ())
            leases[share.name] = _placing_slurm.lease_in_allocation(self._work, terms, share, answer["job"], gpu_ids)
        # It can still give the allocation back when the body has lost all of its hosts.
        spare = [name for name in (*hosts.values(), *self._batch) if name not in leases][:1]
        return {
            "changed": bool(answer.get("job")),
            "job": answer.get("job"),
            "placement": {**layout, "lane": route.lane, "endpoint": None},
            "leases": leases,
            "staying": [self._batch[0], *leases, *spare],
            "waiting_may_help": bool(hosts) and layout["state"] == QUEUED,
        }

    def _release(self) -> Result:
        if self._task_vars["__place_outcome"]["placement"]["state"] == PLACED:
            for each in self._task_vars["__place_released"].get("results", ()):
                if each.get("unreachable") or each.get("failed"):
                    host, name = each["__place_host"], self._plan["lease"]["name"]
                    Display().warning(
                        f"{host} keeps the lease {name} until place_ttl, unless you release it with the module lease."
                    )
        answer = self._ask_slurm("release", {})
        if problem := answer.get("cause") or answer.get("msg"):
            job = self._task_vars["__place_choice"]["job"]
            Display().warning(f"The allocation lasts until place_ttl, unless you run scancel {job}: {problem}")
        return {"changed": bool(answer.get("changed"))}

    def _settle(self) -> Result:
        choice = self._task_vars["__place_choice"]
        leases = {each["__place_host"]: each for each in self._task_vars["__place_gates"].get("results", ())}
        outcome = _placing_slurm.after_gates(choice, leases, self._round, time.monotonic())
        for warning in () if outcome["again"] else outcome["placement"]["warnings"]:
            Display().warning(warning)
        return {**outcome, "entry": self._entry}

    def _muster(self) -> Result:
        """Refuse if a `when` has left out a host that Slurm has allocated.

        The candidates are the play's hosts, since to learn which of them a `when` has let in would take a task.
        """
        hostvars = self._task_vars["hostvars"]
        for name in self._task_vars["__place_choice"]["leases"]:
            if hostvars[name].get("__place_entered") != self._entry:
                raise OptionError("when", f"has left out {name}, which Slurm has allocated; use place_exclude")
        return {}

    def _ask_slurm(self, step: str, order: Result) -> Result:
        given = self._own(self._task_vars["inventory_hostname"], "read_timeout").get("read_timeout")
        timeout = parse_timeout("gpufleet_read_timeout", given or HOST_OPTIONS["read_timeout"]["default"])
        submit_host = self._plan["slurm"]["submit_host"]
        try:
            answer = self.run_module(
                {"step": step, "order": {**order, "name": self._job_name, "read_timeout": timeout}}
            )
        except AnsibleConnectionFailure as error:
            return {"failed": True, "msg": f"place_submit_host: {submit_host} cannot be reached: {error}"}
        if answer.get("permanent"):
            advice = "name a host of the inventory that can submit jobs"
            return {"failed": True, "msg": f"place_submit_host: on {submit_host}, {answer['cause']}; {advice}"}
        return answer

    def _candidates(self, route: Route) -> dict[str, str]:
        """Map each candidate's Slurm node to the candidate."""
        found: dict[str, str] = {}
        for name in (each for each in self._batch if each not in (*self._work.shape.exclude, *self._round["refused"])):
            own = self._own(name, "slurm_node", "offers")
            node = parse_node_name(f"gpufleet_slurm_node of {name}", own.get("slurm_node"))
            if node and makes_offer(parse_offers(f"gpufleet_offers of {name}", own.get("offers")), route):
                if node in found:
                    raise OptionError("gpufleet_slurm_node", f"is {node} for both {found[node]} and {name}")
                found[node] = name
        return found

    def _without_candidates(self, route: Route) -> Result:
        offer = f" and makes the offer {route.offer}" if route.offer else ""
        state = REJECTED if self._round["refused"] else QUEUED
        return _not_placed(state, f"No host of the play has a gpufleet_slurm_node{offer}.")

    def _own(self, host: str, *names: str) -> Result:
        try:
            return self.variables("gpufleet_", names, variables_of(self._task, self._task_vars, host))
        except OptionError as error:
            raise OptionError(f"gpufleet_{error.option} of {host}", error.problem) from None

    @property
    def _batch(self) -> list[str]:
        return list(self._task_vars["ansible_play_batch"])

    @property
    def _job_name(self) -> str:
        return f"gpufleet-{self._entry}"


def _not_placed(state: str, reason: str) -> Result:
    return {"state": state, "hosts": [], "warnings": [], "reason": reason}
