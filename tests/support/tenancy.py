"""A host in memory, on which the pure arbiter's decisions take effect."""

from ansible_collections.gpufleet.admission.plugins.module_utils._core.quantities import GIB
from ansible_collections.gpufleet.admission.plugins.module_utils._gate.admission import judge
from ansible_collections.gpufleet.admission.plugins.module_utils._leases import arbiter, ending
from ansible_collections.gpufleet.admission.plugins.module_utils._leases.options import parse_booking
from ansible_collections.gpufleet.admission.plugins.module_utils._options.request import parse_request
from ansible_collections.gpufleet.admission.plugins.module_utils._options.settings import parse_settings
from ansible_collections.gpufleet.admission.plugins.module_utils._state.job_names import job_cgroup
from ansible_collections.gpufleet.admission.plugins.module_utils._state.ledger import Ledger
from ansible_collections.gpufleet.admission.plugins.module_utils._state.ledger_file import LEASES
from support.readings import GB10, process, spark


class LeaseReading:
    """120 GiB, of which 112 are available and 6 are headroom. Requests share it unless they say otherwise."""

    def __init__(self, gpus=(GB10,), strays=(), **settings):
        self.settings = parse_settings({"max_concurrent": 0, **settings})
        self.gpus, self.strays = tuple(gpus), tuple(strays)
        self.now, self.boot = 1000.0, "first"
        self.jobs = {}  # By id: its GPU, and what it holds there.
        self._stored = Ledger()
        self._ids = iter(range(1, 10**6))

    @property
    def ledger(self):
        return self._stored.current(self.boot, self.now, self.jobs)

    @property
    def names(self):
        return [lease.name for lease in self.ledger.leases]

    def save(self, ledger):
        self._stored = LEASES.decode(LEASES.encode(ledger).decode(), "ledger")
        assert self._stored == ledger

    def reading(self, **changes):
        own = [
            process(size, int(id_), gpu=gpu, cgroup=job_cgroup(id_)) for id_, (gpu, size) in self.jobs.items() if size
        ]
        processes = (*self.strays, *own)
        used = {gpu.index: sum(p.gpu_memory for p in processes if p.gpus[0].gpu == gpu.index) for gpu in self.gpus}
        return spark(
            112 * GIB - sum(used[gpu.index] for gpu in self.gpus if gpu.unified),
            gpus=tuple(g if g.unified else g._replace(memory_free=g.memory_total - used[g.index]) for g in self.gpus),
            gpu_processes=processes,
            ledger=self.ledger,
            uptime=self.now,
        )._replace(**changes)

    def request(self, name, job=False, **options):
        options = {"name": name, "holder": name, "exclusive": False, **options}
        return parse_booking({**options, "entry": "e"} if job else options, str(next(self._ids)) if job else None)

    def ask(self, name, waits=False, job=False, reading=None, **options):
        return self.submit(self.request(name, job, **options), waits, reading)

    def submit(self, request, waits=False, reading=None):
        asking = (reading or self.reading(), self.settings, request, request.booking)
        decision = arbiter.renew(*asking) or arbiter.decide(*asking, waits)
        self.save(decision.ledger)
        if decision.lease and request.booking.job:
            self.jobs[request.booking.job] = ((decision.lease.gpus or (0,))[0], 0)
        return decision

    def gate(self, **options):
        return judge(self.reading(), self.settings, parse_request(options))

    def use(self, name, size):
        job = self.ledger.find(name).jobs[0].id
        self.jobs[job] = (self.jobs[job][0], size)

    def end(self, name):
        lease = self.ledger.find(name)
        self.save(ending.release(self.ledger, self.now, name, lease.holder, None))
        for job in lease.jobs:
            self.jobs.pop(job.id, None)
            self.save(ending.end_job(self.ledger, self.now, job.id))


def refusal(decision):
    verdict = decision.verdict
    assert decision.lease is None
    return verdict.verdict, verdict.reason, verdict.waiting_may_help
