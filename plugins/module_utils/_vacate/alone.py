"""A vacate, a hold or a switch of a host that is in no pair, taken by a process on that host.

It takes the turns that a role would take, so one policy decides both.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from .._core.options import POLICY_OPTIONS, with_defaults
from .._os.machine import Machine
from .._watch.service import WatcherService
from . import steps
from .dispatcher import Result, StepDispatcher
from .options import CUTOVER_OPTIONS, PROTOCOL_OPTIONS, PUBLIC_OPTIONS
from .turns import reports
from .turns.progress import BODY, CHECKS, CLOSE, DOWN, START, TRIAL, PlaybookRules, Progress

_HERE = "this host"
_SLICE, _PAUSE = 5, 0.5


class VacateCode(NamedTuple):
    """What makes the two zipapps that a vacate needs."""

    keeper: Callable[[], bytes]
    watcher: Callable[[], bytes]


class Alone:
    """Making one checks the options, and changes nothing. `waiting` hears what a step waits for, and can raise."""

    def __init__(
        self,
        machine: Machine,
        options: Mapping[str, Any],
        code: VacateCode,
        token: str | None = None,
        waiting: Callable[[str], object] = id,
    ) -> None:
        self._machine, self._code, self._waiting = machine, code, waiting
        self.token = token or os.urandom(8).hex()
        known = with_defaults(options, PUBLIC_OPTIONS, CUTOVER_OPTIONS, PROTOCOL_OPTIONS)
        self._options = {name: value for name, value in known.items() if name not in POLICY_OPTIONS}
        self._options.update(token=self.token, pair=None, start_order=None, discreet=options.get("discreet"))
        self._watcher = WatcherService(machine, self._options, code.watcher)
        self.warnings: list[str] = []
        switch_to, here = options.get("switch_to"), [_HERE]
        rules = PlaybookRules(stays_down=bool(options.get("hold")), switch_to=switch_to)
        role, with_drain = "cutover" if switch_to else "vacate", here if options.get("drain") else []
        self._progress = Progress(role, self.token, here, here, here, [], False, {}, [], with_drain, rules)

    def ask(self, state: str, check_mode: bool = False, **more: Any) -> Result:
        """Ask for one step, once."""
        result = StepDispatcher(self._machine, {**self._options, **more, "state": state}, self._code.keeper).call(
            check_mode
        )
        if state == steps.CLAIM and result["done"]:
            result["warnings"] += self._watcher.watch_over_work()
        self.warnings += [each for each in result["warnings"] if each not in self.warnings]
        return result

    def take(self, state: str, **more: Any) -> Result:
        """Ask for one step until it is over."""
        start, last_wait = self._machine.uptime(), None
        slices = {"patience": _SLICE} if steps.STEPS[state].is_sliced else {}
        while True:
            result = self.ask(state, **{**slices, **more}, waited=self._machine.uptime() - start, last_wait=last_wait)
            if "patience" in more or not result["pending"]:
                return result
            self._waiting(result["msg"])
            last_wait = result.get("waits_for")
            self._machine.sleep(_PAUSE)

    def go_down(self) -> list[str]:
        """Stop what serves and, in a switch, try the new model. Returns why that has failed, if it has."""
        self._take_turns(DOWN)
        if self._progress.failure(DOWN) or self._progress.role != "cutover":
            return _here(self._progress.failure(DOWN))
        self._progress = self._progress._replace(passed={BODY: [_HERE]})
        self._take_turns(TRIAL)
        if not self._progress.failure(TRIAL):
            self._progress = self._progress._replace(passed={BODY: [_HERE], CHECKS: [_HERE]})
        return _here(self._progress.failure(TRIAL))

    def come_back(self) -> list[str]:
        """Commit, roll back or restore, unless the host is held. Returns why that has failed, if it has."""
        self._take_turns(START)
        self._take_turns(CLOSE)
        return _here(reports.ending(self._progress, _HERE))

    def summary(self) -> str:
        return _here([reports.summary(self._progress)])[0].replace(f"Downtime: {_HERE} ", "Downtime: ")

    def _take_turns(self, stage: str) -> None:
        for turn in self._progress.turns(stage):
            if options := self._progress.options(stage, turn):
                if turn.state == steps.STOP and (outage := reports.likely_outage(self._progress)):
                    self._waiting(outage)
                answer = {"stage": stage, "member": _HERE, **options, **self.take(**options)}
                self._progress = self._progress.after(stage, turn, answer)


def _here(lines: list[str]) -> list[str]:
    return [line.removeprefix(f"{_HERE}: ") for line in lines]
