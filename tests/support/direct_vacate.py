"""The turns of the vacate's roles, taken without Ansible. The decisions are the product's own."""

import os

from ansible_collections.gpufleet.admission.plugins.module_utils._vacate.turns import reports
from ansible_collections.gpufleet.admission.plugins.module_utils._vacate.turns.progress import (
    BODY,
    CHECKS,
    CLOSE,
    DOWN,
    START,
    TRIAL,
    Progress,
)
from support.vacating import Snapshots


class Entry:
    """One vacate, cutover or restore. `refusal` is why it did not go on, and `failure` what it ends with."""

    def __init__(self, direct, role, waiting, options):
        self._direct, self._waiting, self._options = direct, waiting, options
        members = list(direct.hosts)
        self.token = None if role == "restore" else os.urandom(8).hex()
        self.progress = Progress(
            role=role,
            token=self.token,
            members=members,
            start_order=direct.options.get("start_order", members[::-1]),
            present=members,
            with_work=members if {"start_units", "cleanup"} & set(options) else [],
            has_checks=False,
            passed={},
            answers=[],
            with_drain=[name for name in members if "drain" in {**direct.options, **direct.own[name], **options}],
            with_slurm=[name for name in members if "slurm_node" in direct.own[name]],
        )
        self.refusal, self.failure, self.reached_body = [], None, False

    def go_down(self):
        self._take(DOWN)
        self.refusal = self.progress.failure(DOWN)
        self.reached_body = not (self.refusal or self.progress.is_current)
        return self

    def try_new_units(self):
        self.progress.passed[BODY] = self.progress.members
        self._take(TRIAL)
        self.refusal = self.progress.failure(TRIAL)
        if not self.refusal:
            self.progress.passed[CHECKS] = self.progress.members

    def finish(self):
        if self.progress.role == "cutover" and not self.refusal:
            self.try_new_units()
        self._take(START)
        self._take(CLOSE)
        self.failure = reports.ending(self.progress, self.progress.members[0]) or self.refusal
        return self

    def succeeds(self):
        assert self.finish().failure == []
        return self

    @property
    def warnings(self):
        return " ".join(warning for answer in self.progress.answers for warning in answer["warnings"])

    def _take(self, stage):
        role, members = self.progress.role, self.progress.members
        plan = {"members": members, "token": self.token, "any_token": not self.token, "cutover": role == "cutover"}
        for turn in self.progress.turns(stage):
            if options := self.progress.options(stage, turn):
                result = self._direct.step(turn.member, waiting=self._waiting, **{**self._options, **plan, **options})
                answer = {"stage": stage, "member": turn.member, **options, **result}
                self.progress = self.progress.after(stage, turn, answer)


class DirectRunner(Snapshots):
    """All of the hosts of `direct` as one pair."""

    def __init__(self, direct, role="vacate"):
        super().__init__(list(direct.hosts.values()))
        self.direct, self._role = direct, role
        direct.options.update(units="vllm", stable_for=0.2, settle_timeout=60, pair=list(direct.hosts))

    def go_down(self, waiting=lambda msg: None, **options):
        self.remember()
        return Entry(self.direct, self._role, waiting, options).go_down()

    def in_body(self, **options):
        entry = self.go_down(**options)
        assert entry.reached_body, entry.refusal
        return entry

    def run(self, **options):
        """Around a body that does nothing."""
        return self.go_down(**options).finish()

    def restore(self, waiting=lambda msg: None, **options):
        return Entry(self.direct, "restore", waiting, options).finish()

    def module(self, arguments, fails=False, **options):
        """pair_vacated by itself, on the first host."""
        result = self.direct.step(next(iter(self.direct.hosts)), arguments, **options)
        assert result["failed"] == fails, result
        return result


def once_told(text, host, script):
    """For `waiting`: the script removes what is in the way, once a message has named that."""
    return lambda msg: text in msg and host.run(script)
