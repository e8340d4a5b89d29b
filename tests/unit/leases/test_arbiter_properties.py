"""The arbiter under any order of requests, renewals, releases, expiries and preemptions."""

import copy
import itertools
from collections import Counter

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from ansible_collections.gpufleet.admission.plugins.module_utils._core.quantities import GIB
from support.readings import GB10, h100
from support.tenancy import LeaseReading

BUDGETS = {"cpus": 8, "disk": 10 * GIB, "cpu_time": 10, "gpu_time": 10, "network": 10 * GIB, "file_handles": 10}
FLOOR = 3
TREATIES = {"serving": {"max_share": "90%", "floor": {"cpus": FLOOR}}}


@st.composite
def terms(draw):
    resources = {"cpus": draw(st.integers(1, 5))}
    for kind in draw(st.sets(st.sampled_from(["disk", "cpu_time", "gpu_time", "network", "file_handles"]), max_size=2)):
        resources[kind] = draw(st.integers(1, 9)) * BUDGETS[kind] // 10
    if draw(st.integers(0, 3)) == 0:
        resources["gpus"] = draw(st.integers(1, 2))
    return {
        "holder": draw(st.sampled_from("abc")),
        "need_memory": draw(st.sampled_from([1, 10, 30, 50, 90])) * GIB,
        "need_gpu_memory": draw(st.sampled_from([0, 0, 5, 30])) * GIB,
        "resources": resources,
        "exclusive": draw(st.integers(0, 7)) == 0,
        "priority": draw(st.integers(0, 3)),
        "treaty": draw(st.sampled_from([None, None, "serving"])),
        "preempt": draw(st.booleans()),
        "partial": draw(st.integers(0, 3)) == 0,
        "ttl": draw(st.sampled_from([30, 600])),
        "job": draw(st.integers(0, 3)) > 0,
    }


def total(leases, kind):
    return sum(lease.amounts.get(kind, 0) for lease in leases)


class Arbiter(RuleBasedStateMachine):
    @initialize(gpus=st.sampled_from([(GB10,), (h100(0), h100(1), h100(2))]), at_once=st.sampled_from([0, 0, 3]))
    def boot(self, gpus, at_once):
        self.host = LeaseReading(gpus, budgets=BUDGETS, treaties=TREATIES, max_concurrent=at_once)
        self.numbers, self.counts = itertools.count(), Counter()
        self.waiting, self.granted = {}, {}

    def submit(self, request, waits):
        before = self.host.ledger
        decision, name = self.host.submit(request, waits), request.booking.name
        self.waiting.pop(name, None)
        if decision.lease:
            self.granted[name] = request
            self.counts[decision.lease.grant] += not decision.renewed
            self.check_grant(request, decision.lease)
        elif decision.reclaiming or (waits and decision.verdict.waiting_may_help):
            self.waiting[name] = request
        else:
            self.counts["denied"] += 1
        if decision.victims:
            self.check_preemption(request, decision.victims, before)
        return decision

    def check_grant(self, request, lease):
        asked = {**request.resources, "need_memory": request.need_memory, "need_gpu_memory": request.need_gpu_memory}
        got = {**lease.amounts, "need_memory": lease.need_memory, "need_gpu_memory": lease.need_gpu_memory}
        assert all(0 < got[kind] <= amount for kind, amount in asked.items() if amount)
        assert (lease.grant == "full") == all(got[kind] == amount for kind, amount in asked.items())
        assert lease.grant == "full" or request.booking.partial
        if not lease.exclusive:
            own = [each for each in self.host.ledger.leases if each.holder == lease.holder and not each.exclusive]
            for kind, budget in {**BUDGETS, "memory": 120 * GIB, "gpu_memory": 240 * GIB}.items():
                if kind in lease.amounts and kind != "cpus":
                    assert total(own, kind) * 10 <= budget * (9 if lease.treaty else 7)

    def check_preemption(self, request, victims, before):
        self.counts["preempted"] += sum(not lease.jobs[0].ending for lease in victims)
        assert request.booking.preempt
        assert all(lease.priority < request.priority and lease.jobs for lease in victims)
        if any(lease.treaty for lease in victims):
            staying = [each for each in self.host.ledger.leases if each.treaty and not any(j.ending for j in each.jobs)]
            assert total(staying, "cpus") >= FLOOR

        def granted_without(leases):
            host = copy.copy(self.host)
            host.jobs = dict(host.jobs)
            for lease in leases:
                host.end(lease.name)
            return host.submit(request._replace(booking=request.booking._replace(partial=False))).lease is not None

        assert granted_without(victims)
        if not any(waiter.name != request.booking.name for waiter in before.waiters):
            assert not any(granted_without(fewer) for fewer in itertools.combinations(victims, len(victims) - 1))

    @rule(options=terms(), waits=st.booleans())
    def ask(self, options, waits):
        self.submit(self.host.request(f"n{next(self.numbers)}", **options), waits)

    @rule(options=terms(), priority=st.integers(0, 1), cpus=st.integers(1, 3))
    def start_a_small_job(self, options, priority, cpus):
        small = {"need_memory": 10 * GIB, "resources": {"cpus": cpus}, "priority": priority, "exclusive": False}
        self.ask({**options, **small, "job": True, "preempt": False}, waits=False)

    @precondition(lambda self: self.waiting)
    @rule(data=st.data(), waits=st.booleans())
    def ask_again(self, data, waits):
        self.submit(self.waiting[data.draw(st.sampled_from(sorted(self.waiting)))], waits)

    @precondition(lambda self: self.host.names)
    @rule(data=st.data())
    def retry(self, data):
        request = self.granted[data.draw(st.sampled_from(self.host.names))]
        before = [lease._replace(expires=0) for lease in self.host.ledger.leases]
        decision = self.submit(request._replace(booking=request.booking._replace(preempt=False)), waits=False)
        assert decision.renewed == (request.booking.job is None)
        assert [lease._replace(expires=0) for lease in self.host.ledger.leases] == before

    @precondition(lambda self: self.host.names)
    @rule(data=st.data())
    def end(self, data):
        self.host.end(data.draw(st.sampled_from(self.host.names)))

    @precondition(lambda self: self.host.jobs)
    @rule(data=st.data(), tenths=st.integers(0, 10))
    def use_memory(self, data, tenths):
        lease = data.draw(st.sampled_from([lease for lease in self.host.ledger.leases if lease.jobs]))
        most = lease.amounts["memory"] if self.host.gpus[0].unified else lease.need_gpu_memory
        self.host.use(lease.name, most * tenths // 10)

    @rule(seconds=st.sampled_from([1, 20, 40, 200]))
    def let_time_pass(self, seconds):
        self.host.now += seconds

    @invariant()
    def nothing_is_promised_twice(self):
        leases = self.host.ledger.leases
        assert len({lease.name for lease in leases}) == len(leases)
        assert len(leases) <= (self.host.settings.policy.max_concurrent or len(leases))
        for kind, budget in {**BUDGETS, "memory": 106 * GIB, "gpus": len(self.host.gpus)}.items():
            assert total(leases, kind) <= budget
        for gpu in (gpu for gpu in self.host.gpus if not gpu.unified):
            assert sum(lease.need_gpu_memory for lease in leases if gpu.index in lease.gpus) <= gpu.memory_total
        for one, other in itertools.combinations(leases, 2):
            assert not (one.whole_host or other.whole_host)
            if one.exclusive or other.exclusive or "gpus" in other.amounts:
                assert not set(one.gpus) & set(other.gpus)

    @invariant()
    def the_counters_count(self):
        assert +Counter(self.host.ledger.counts._asdict()) == +self.counts

    def teardown(self):
        """Every waiter is served, while urgent small requests keep coming and the host never drains by itself."""
        if not hasattr(self, "host"):
            return
        patient = set(self.waiting)
        for _round in range(200):
            for name in [name for name in reversed(self.waiting) if name in patient]:
                decision = self.submit(self.waiting[name], waits=True)
                assert decision.lease or decision.verdict.waiting_may_help
            if not patient & set(self.waiting):
                return
            self.host.ask(f"n{next(self.numbers)}", resources={"cpus": 1}, need_memory=GIB, priority=5)
            for lease in self.host.ledger.leases:
                if lease.since <= self.host.now - 60:
                    self.host.end(lease.name)
            self.host.now += 30
        raise AssertionError(f"starved: {self.waiting}")


TestArbiter = Arbiter.TestCase
TestArbiter.settings = settings(max_examples=150, stateful_step_count=30)
