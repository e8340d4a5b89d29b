"""Any run of vacates, leftovers, failed reads, crashes and restores: never a wedged host, and never a stuck one."""

import contextlib

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from support.fake_host import BUILD, WRAPPER, FakeHost
from support.fake_machine import Crash

SIZES = st.sampled_from([2, 10, 30, 60, 100])
CRASHES = st.none() | st.integers(0, 12)
READS = ["/proc and the state files", "/proc/meminfo", "the GPUs", "the units", "the holders", "show", "drop_caches"]
# What a process says that it holds, and what it really does.
SEEN = ["gpu", "anon", "withheld", "container"]
UNSEEN = ["managed", "shmem"]


def holding(kind, size):
    sizes = {"withheld": {"gpu": size, "withheld": True}, "managed": {"gpu": 0.125, "managed": size - 0.125}}
    return sizes.get(kind, {"gpu" if kind == "container" else kind: size})


class Vacates(RuleBasedStateMachine):
    @initialize(
        kind=st.sampled_from(SEEN + UNSEEN),
        size=st.sampled_from([40, 90, 108]),
        declared=st.sampled_from([None, "30GiB", "118GiB"]),
        pools=st.sampled_from([None, "emptied", "kept"]),
        lingers=st.sampled_from([0, 20]),
    )
    def serve(self, kind, size, declared, pools, lingers):
        self.host = host = FakeHost()
        self.is_seen, self.tokens = kind in SEEN, 0
        # Memory that no figure shows and that returns late cannot be told from memory that was never the model's.
        sizes = {**holding(kind, size), "lingers": lingers if kind in ("gpu", "container") else 0}
        if kind == "container":
            host.add(outside=sizes, ExecStop="docker stop", **WRAPPER)
        else:
            host.add(holds=sizes)
        host.add("proxy", Requires="model.service", After="model.service", holds={"anon": 1})
        host.pools, self.is_measurable = bool(pools), True
        host.options.update(
            units=[{"name": "model", "memory": declared}],
            reclaim_pool=pools != "kept",
            cleanup=[["tidy"]],
            settle_timeout=30,
            stable_for=0,
        )

    @contextlib.contextmanager
    def dying(self, after):
        self.host.changes_left = after
        try:
            yield
        except Crash:
            self.host.restart_restorers()
        finally:
            self.host.changes_left = None

    @precondition(lambda self: self.host.record is None)
    @rule(crash=st.none() | CRASHES)
    def vacate(self, crash):
        self.empty()
        self.tokens += 1
        self.host.options["token"] = f"t{self.tokens}"
        with self.dying(crash):
            for step in ("claimed", "stopped", "working"):
                result = self.host.call(step)
                assert result["done"] or self.host.pools, result["msg"]  # A pool that is kept can take the headroom.

    @precondition(lambda self: self.host.record and self.host.record.levels.vacant and self.is_measurable)
    @rule(kind=st.sampled_from([*SEEN, *UNSEEN, "tmpfs", "many", "nobody", "pooled"]), size=SIZES)
    def leave(self, kind, size):
        host = self.host
        size = min(size, host.available + host.pool)
        if host.running or size < 1:
            return
        host.pool = min(host.pool, host.available + host.pool - size) if kind not in ("gpu", "container") else host.pool
        if kind == "tmpfs":
            host.tmpfs[f"/dev/shm/{len(host.tmpfs)}"] = size
        elif kind == "many":
            for _process in range(32):
                host.spawn("cc1plus", BUILD, anon=size / 32)
        elif kind == "nobody" and not host.pools:
            host.in_transit += size
            host.after(600, lambda: setattr(host, "in_transit", host.in_transit - size))
        elif kind == "pooled":
            host.end(host.spawn("leftover", BUILD, gpu=size))
        elif kind != "nobody":
            host.spawn("leftover", BUILD, **holding(kind, size))

    @rule()
    def empty(self):
        self.host.end_all_in(BUILD)
        self.host.tmpfs.clear()
        self.host.failing.clear()
        self.host.sleep(600)

    @precondition(lambda self: self.host.record)
    @rule(what=st.sampled_from(READS))
    def fail_a_read(self, what):
        self.host.failing ^= {what}

    @precondition(lambda self: self.host.record)
    @rule(step=st.sampled_from(["prepared", "started", "restored"]), crash=CRASHES)
    def restore(self, step, crash):
        with self.dying(crash):
            self.host.call(step)

    @precondition(lambda self: self.host.record)
    @rule(crash=CRASHES)
    def let_the_host_try(self, crash):
        with self.dying(crash):
            self.host.pass_the_deadline()

    @precondition(lambda self: self.host.record and not self.host.running)
    @rule(soft=st.booleans())
    def reboot(self, soft):
        self.host.reboot(soft)
        self.is_measurable &= self.is_seen  # After a boot only what was attributed or declared is known.
        self.host.failing.clear()
        self.host.idle(1)

    @invariant()
    def nothing_was_started_that_did_not_fit(self):
        assert self.host.lowest >= 0

    @invariant()
    def whatever_is_down_is_on_record(self):
        record = self.host.record
        assert {"model", "proxy"} - self.host.running <= {name[:-8] for name in (record.names if record else ())}

    def teardown(self):
        """Once the host is empty again, it finishes by itself."""
        if host := getattr(self, "host", None):
            self.empty()
            host.idle(5 * 3600, pace=900)
            assert (host.record, host.running, host.lowest >= 0) == (None, {"model", "proxy"}, True), host.journal


TestVacates = Vacates.TestCase
TestVacates.settings = settings(max_examples=150, stateful_step_count=16)
