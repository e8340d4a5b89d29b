"""What the hosts of a play share about one entry of a role on one pair.

Ansible runs each host's task in a process of its own. The first of them to reach a stage takes all of its turns, on
every member, and the others wait for it. So the work is done once, and by whichever host is still there. The log is
a folder among the run's temporary files, which Ansible removes at its end.
"""

from __future__ import annotations

import fcntl
import json
import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ansible import constants

from ..module_utils._vacate.turns.answers import Answer, kept
from ..module_utils._vacate.turns.progress import PlaybookRules, Progress, Turn


class TurnLog:
    def __init__(self, entry: str) -> None:
        self._folder = Path(constants.DEFAULT_LOCAL_TMP, f"gpufleet-{entry}")

    def join(self, host: str, plan: Mapping[str, Any]) -> None:
        self._folder.mkdir(mode=0o700, exist_ok=True)
        self._append("plans", {**plan, "host": host})

    def plans(self) -> dict[str, Any]:
        """Read the plans, by the hosts that run the role."""
        return {plan["host"]: plan for plan in self._read("plans")}

    def leader(self, stage: str, host: str) -> str:
        """The host that takes this stage's turns, which is this one unless another was first."""
        leaders = self._read("leaders")
        answered = {each["stage"] for each in self._read("answers")}
        # One that led a stage and took none of its turns has been left out by a `when`, and will be again.
        if any(each["host"] == host and each["stage"] not in (stage, *answered) for each in leaders):
            return ""
        lock = os.open(self._folder / stage, os.O_CREAT | os.O_RDWR)
        with open(self._folder / "election", "a") as election:
            fcntl.flock(election, fcntl.LOCK_EX)
            chosen = [each["host"] for each in self._read("leaders") if each["stage"] == stage]
            if not chosen:
                fcntl.flock(lock, fcntl.LOCK_EX)  # It stays open, so the kernel lets go when this task's process ends.
                self._append("leaders", {"stage": stage, "host": host})
                return host
        os.close(lock)
        return str(chosen[0])

    def has_leader(self, stage: str) -> bool:
        return any(each["stage"] == stage for each in self._read("leaders"))

    def await_leader(self, stage: str) -> None:
        with open(self._folder / stage) as lock:
            fcntl.flock(lock, fcntl.LOCK_SH)

    def note_passed(self, host: str, what: str) -> None:
        self._append("passed", {"host": host, "what": what})

    def turns(self, stage: str) -> list[Turn]:
        """List the stage's turns for the leader. The list is kept, so that a turn that Ansible never ran is missed."""
        if stage not in self._stages():
            self._append("turns", {"stage": stage, "turns": self.progress().turns(stage)})
        return self._stages()[stage]

    def answers(self) -> dict[tuple[str, int], Answer]:
        """Read the answers, by the stage and the turn's number in it."""
        return {(each["stage"], each["number"]): each for each in self._read("answers")}

    def note_answer(self, turn: Mapping[str, Any], result: Answer) -> None:
        self._append("answers", {**turn, **kept(result), "at": time.monotonic()})

    def progress(self, before: tuple[str, int] | None = None) -> Progress:
        """Give the progress once every stage that has begun is over, or else just before one turn."""
        progress, answers = self._at_the_start(), self.answers()
        for stage, turns in self._stages().items():
            for number, turn in enumerate(turns):
                if (stage, number) == before:
                    return progress
                progress = progress.after(stage, turn, answers.get((stage, number)))
        return progress

    def _stages(self) -> dict[str, list[Turn]]:
        return {each["stage"]: [Turn(*turn) for turn in each["turns"]] for each in self._read("turns")}

    def _at_the_start(self) -> Progress:
        plans, passed = self.plans(), self._read("passed")
        plan = next(iter(plans.values()))
        return Progress(
            role=plan["kind"],
            token=plan["token"],
            members=plan["members"],
            start_order=plan["start_order"],
            present=list(plans),
            with_work=[host for host, each in plans.items() if each["has_work"]],
            has_checks=any(each["verify_tasks"] for each in plans.values()),
            passed={one["what"]: [each["host"] for each in passed if each["what"] == one["what"]] for one in passed},
            answers=[],
            with_drain={member for each in plans.values() for member in each["with_drain"]},
            with_slurm={member for each in plans.values() for member in each["with_slurm"]},
            rules=PlaybookRules(**plan["rules"]),
        )

    def _append(self, name: str, entry: Mapping[str, Any]) -> None:
        with open(self._folder / name, "a", encoding="ascii") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            file.write(json.dumps(entry, default=str) + "\n")

    def _read(self, name: str) -> list[dict[str, Any]]:
        with open(self._folder / name, "a+", encoding="ascii") as file:
            fcntl.flock(file, fcntl.LOCK_SH)
            file.seek(0)
            return list(map(json.loads, file))
