"""Readings made by hand, for the pure policy."""

from ansible_collections.gpufleet.admission.plugins.module_utils._core.figures import Gpu, GpuUse, Memory, Process
from ansible_collections.gpufleet.admission.plugins.module_utils._core.quantities import GIB
from ansible_collections.gpufleet.admission.plugins.module_utils._gate.admission import judge
from ansible_collections.gpufleet.admission.plugins.module_utils._gate.reading import Reading
from ansible_collections.gpufleet.admission.plugins.module_utils._options.request import parse_request
from ansible_collections.gpufleet.admission.plugins.module_utils._options.settings import parse_settings
from ansible_collections.gpufleet.admission.plugins.module_utils._state.record import Record
from ansible_collections.gpufleet.admission.plugins.module_utils._workloads.units import Unit

GB10 = Gpu(0, "GPU-a0", "GB10", True, None, None)


def h100(index, free=80 * GIB):
    return Gpu(index, f"GPU-A{index}", "H100", False, 80 * GIB, free)


EIGHT = tuple(h100(index) for index in range(8))


def spark(available=112 * GIB, **changes):
    """120 GiB, so the headroom is 6 GiB."""
    memory = Memory(120 * GIB, available, available)
    return Reading("now", gpus=(GB10,), gpu_processes=(), memory=memory, load=0.5, cpus=20)._replace(**changes)


def process(memory, pid=4102, name="python", gpu=0, cgroup="/user.slice/session-1.scope"):
    return Process(pid, name, "svc", cgroup.rpartition("/")[2], None, cgroup, 0, memory, (GpuUse(gpu, memory),))


def unit(name="vllm.service", **changes):
    return Unit(name, None, True, "active", "running", 4100, f"/system.slice/{name}", 1)._replace(**changes)


def record(**changes):
    return Record("t", "group-a", "me", ("a",), "then", "boot", "boot", 100.0, "later")._replace(**changes)


def verdict_on(reading, **options):
    return judge(reading, parse_settings(options), parse_request(options))
