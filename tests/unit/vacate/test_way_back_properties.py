"""After any claims, holds and upgrades, the host alone starts what is on record and nothing else, or says why not."""

import contextlib
import json

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from support.fake_docker import Docker
from support.fake_host import FakeHost
from support.fake_machine import Crash

ENV = "/etc/model.env"
ENTRIES = {
    "model": {"unit": "model"},
    "embed": {"unit": "embed"},
    "spare": {"unit": "spare"},
    "plain": {"container": "plain"},
    "launched": {"container": "launched", "start": ["/bin/true", "launched", "1"]},
    "old": {"container": "old"},
}
NEVER_RUN = {"spare", "old"}
CRASHES = st.none() | st.none() | st.integers(0, 25)
OPTIONS = st.fixed_dictionaries(
    {},
    optional={
        "cleanup": st.sampled_from([[["tidy"]], [["sweep"]]]),
        "drain": st.sampled_from([{"begin": [[f"out-{name}"]], "end": [[f"in-{name}"]]} for name in "ab"]),
        "start_units": st.just("builder"),
        "fence": st.booleans(),
        "ready": st.just({"argv": ["idle"]}),
        "deadline": st.sampled_from(["10m", "8h"]),
    },
)


class WayBack(RuleBasedStateMachine):
    @initialize(running=st.sets(st.sampled_from(["embed", "plain", "launched"])))
    def serve(self, running):
        self.host, self.patches = FakeHost(), pytest.MonkeyPatch()
        self.docker = Docker(self.host, self.patches)
        for name in ("model", "embed", "spare"):
            self.host.serve(name, 10, running=False)
        self.host.add("builder", running=False)
        for name, traits in {
            "plain": {"policy": "always"},
            "launched": {"auto_remove": True},
            "old": {"policy": "always"},
        }.items():
            self.docker.add(name, running=False, listed=False, **traits)
        self.host.write(ENV, b"0", 0o644)
        self.policies, self.served, self.tokens = self.docker.policies, set(), 0
        self.begin_anew()
        for name in ("model", *running):
            self.start(name)

    def begin_anew(self):
        self.tokens += 1
        self.host.options = {"token": f"t{self.tokens}", "holder": "ops", "stable_for": 0, "settle_timeout": 5}
        self.kind, self.cleanups, self.is_damaged, self.has_rollback = None, set(), False, False
        self.old_version, self.new_version = self.host.files[ENV], None
        self.host.ran.clear()
        self.host.entries.clear()

    @property
    def running(self):
        return {*self.host.running, *self.docker.running} - {"docker", "docker.socket"}

    @property
    def stem(self):
        return f"/var/lib/gpufleet/restore-{self.host.record.token}"

    def start(self, name):
        self.served.add(name)
        if name in self.docker.containers:
            self.docker.start(self.docker.containers[name])
        else:
            self.host.systemd.start(self.host.systemd.units[f"{name}.service"])

    @contextlib.contextmanager
    def dying(self, after):
        self.host.changes_left = after
        with contextlib.suppress(Crash):
            yield
        self.host.changes_left = None

    @precondition(lambda self: not (self.host.record and (self.host.record.restored_by or self.new_version)))
    @rule(
        kind=st.sampled_from(["vacate", "hold", "upgrade"]),
        more=st.sets(st.sampled_from(["embed", "plain", "launched"]), max_size=1),
        listed=st.sets(st.sampled_from(list(ENTRIES))),
        options=OPTIONS,
        rollback=st.booleans(),
        crash=CRASHES,
    )
    def claim(self, kind, more, listed, options, rollback, crash):
        """With a workload that somebody has just begun to run, and a list that has changed since the last claim."""
        record = self.host.record
        self.kind = self.kind if record else kind
        fenced = (
            {unit.name.removesuffix(".service") for unit in record.fence.units} if record and record.fence else set()
        )
        for name in more - self.served - fenced:
            self.start(name)
        options = {
            **options,
            "workloads": [entry for name, entry in ENTRIES.items() if name in {*listed, *self.running}],
        }
        if self.kind == "hold":
            options.update(hold=True, reboot=True, fence=True)
        if self.kind == "upgrade":
            rollback = rollback or "plain" in self.served  # Nothing else could make that container again.
            options.update(
                cutover_in_place=True, cutover_files=[ENV], cutover_rollback=[["undo"]] if rollback else None
            )
        self.options = options
        with self.dying(crash):
            if self.host.call("claimed", **options)["done"]:
                self.has_rollback |= bool(options.get("cutover_rollback"))
                if self.host.call("stopped", **options)["done"] and self.host.call("working", **options)["done"]:
                    self.cleanups |= {command[0] for command in options.get("cleanup", ())}

    @precondition(lambda self: self.kind == "upgrade" and self.host.record and self.host.record.phase == "vacated")
    @rule(commits=st.booleans(), crash=CRASHES)
    def upgrade(self, commits, crash):
        self.host.files[ENV] = self.new_version = b"%d" % self.tokens
        with self.dying(crash):
            all(
                self.host.call(step, **self.options)["done"] for step in ("tried", "proven", "committed")[: 2 + commits]
            )

    @precondition(lambda self: self.host.record)
    @rule(ending=st.sampled_from([".json", ".files"]))
    def fail_to_read(self, ending):
        self.host.failing.add(self.stem + ending)

    @precondition(lambda self: self.host.record)
    @rule(key=st.sampled_from([None, "workloads", "cleanup", "cutover_rollback", "drain", "ready"]))
    def damage_the_plan(self, key):
        self.is_damaged = True
        with contextlib.suppress(ValueError):
            stored = json.loads(self.host.files[f"{self.stem}.json"])
            stored["options"][key] = 7
            self.host.files[f"{self.stem}.json"] = json.dumps(stored).encode() if key else b"\0"

    @rule(code=st.sampled_from([0, 1]))
    def have_the_rollback_exit_with(self, code):
        self.host.exits["undo"] = code

    @precondition(lambda self: self.host.record)
    @rule(crash=CRASHES)
    def leave_the_host_alone(self, crash):
        host = self.host
        with self.dying(crash):
            host.pass_the_deadline()
        host.restart_restorers()
        host.idle(120, pace=20)
        if host.record:
            self.check_that_it_says_why()
            host.failing.clear()
            host.exits.clear()
            host.idle(2 * 3600, pace=1800)
        if host.record is None:
            self.check_that_all_is_back()
        else:
            assert self.is_damaged
            self.check_that_it_says_why()
            host.does("abandoned")
            self.served = self.running
        host.failing.clear()
        self.begin_anew()

    def check_that_it_says_why(self):
        host, problem = self.host, self.host.record.problem
        is_lost = self.is_damaged or f"{self.stem}.json" in host.failing
        causes = {
            "Not restored: container launched has lost its start command": is_lost,
            "The commands of cutover_rollback are lost": is_lost,
            "The rollback command undo exited 1.": host.exits.get("undo"),
            "The upgrade could not be undone: the saved files": f"{self.stem}.files" in host.failing,
        }
        assert [bool(is_so) for start, is_so in causes.items() if problem.startswith(start)] == [True], problem
        if problem.startswith("Not restored"):
            # After a commit it runs from the trial, though the host can no longer tell that its command has run.
            assert self.running == self.served - (set() if host.record.committed else {"launched"})
        else:
            assert self.running & {each.unit.name.removesuffix(".service") for each in host.record.units} == set()

    def check_that_all_is_back(self):
        host = self.host
        told = " ".join(msg for event, _who, msg in host.events if event == "skipped")
        is_committed = host.outcome[0] == "cut_over"
        assert (self.running, self.docker.policies) == (self.served, self.policies)
        assert host.files[ENV] == (self.new_version if is_committed else self.old_version)
        if self.new_version and self.has_rollback and not is_committed:
            assert "undo" in host.ran
        # A claim that comes after the damage stores its own calls, and warns its own caller of the loss.
        if not self.is_damaged:
            assert self.cleanups <= set(host.ran) or "The cleanup is lost" in told
            ends = {each.replace("out", "in") for each in host.ran if each.startswith("out-")}
            assert ends <= set(host.ran) or "The drain's end is lost" in told

    @invariant()
    def nothing_else_is_started(self):
        assert self.running - {"builder"} <= self.served and not self.running & NEVER_RUN

    @invariant()
    def whatever_is_down_is_on_record(self):
        record = self.host.record
        assert self.served - self.running <= {
            each.unit.name.removesuffix(".service") for each in (record.units if record else ())
        }

    def teardown(self):
        if hasattr(self, "host"):
            try:
                if self.host.record:
                    self.leave_the_host_alone(None)
            finally:
                self.patches.undo()


TestWayBack = WayBack.TestCase
TestWayBack.settings = settings(max_examples=150, stateful_step_count=10)
