"""GPUs that are there but cannot take a job, and GPUs that are not listed, through NVML and through nvidia-smi."""

import pytest

from ansible_collections.gpufleet.admission.plugins.module_utils._core.errors import ReadError
from ansible_collections.gpufleet.admission.plugins.module_utils._core.quantities import GIB
from ansible_collections.gpufleet.admission.plugins.module_utils._gpu.nvidia_smi import parse_gpus
from ansible_collections.gpufleet.admission.plugins.module_utils._leases import arbiter
from ansible_collections.gpufleet.admission.plugins.module_utils._leases.options import parse_booking
from ansible_collections.gpufleet.admission.plugins.module_utils._options.request import parse_request
from ansible_collections.gpufleet.admission.plugins.module_utils._options.settings import parse_settings
from ansible_collections.gpufleet.admission.plugins.module_utils._os.children import Completed
from ansible_collections.gpufleet.admission.plugins.module_utils._placement.capacity import capacity
from lab import gpu

CAUSES = {
    "reset": "GPU 0 has failed, and its recovery action is reset, so run nvidia-smi --gpu-reset -i 0",
    "reboot": "GPU 0 has failed, and its recovery action is reboot, so reboot the host",
    "prohibited": "GPU 0 is in the compute mode Prohibited, so run nvidia-smi -c DEFAULT -i 0",
    "mig": "GPU 0 is in MIG mode, whose instances are not read, so turn MIG off or use another GPU",
}


@pytest.fixture
def ask(host, source):
    """For a lease, on a host with two GPUs."""
    host.set("devices", gpu.discrete(2))

    def ask(**options):
        options = {"name": "a", "holder": "me", "gpu_source": source, **options}
        request = parse_booking(options)
        return arbiter.decide(host.reading(**options), parse_settings(options), request, request.booking, False)

    return ask


def refusal(decision):
    return decision.verdict.verdict, decision.verdict.cause, decision.verdict.waiting_may_help


@pytest.mark.parametrize("trait", CAUSES)
def test_a_gpu_that_cannot_take_a_job_is_never_granted(host, source, ask, trait):
    assert ask(resources={"gpus": 1}).lease.gpus == (0,)
    host.set("traits", f"0 {trait}\n")
    assert ask(resources={"gpus": 1}).lease.gpus == ask(gpu_ids=1).lease.gpus == (1,)
    assert refusal(ask(resources={"gpus": 2})) == refusal(ask(gpu_ids=0)) == ("not_read", CAUSES[trait], False)
    for whole in (ask(), ask(need_gpu_memory="60GiB"), ask(gpu_check="required")):
        assert (whole.lease.gpus, whole.verdict.warnings) == (
            (1,),
            (f"The work must do without one GPU: {CAUSES[trait]}.",),
        )
    offer = capacity(host.reading(gpu_source=source), parse_settings({}), parse_request({"resources": "gpus=1"}), False)
    assert (offer["candidate"]["gpus"], offer["candidate"]["gpus_used"]) == (1, 0)

    host.set("devices", gpu.discrete(1))
    assert (
        refusal(ask(need_gpu_memory="60GiB"))
        == refusal(ask(gpu_check="required"))
        == ("not_read", CAUSES[trait], False)
    )
    assert ask().lease.visible_devices == ""
    without = ask(gpu_check="required", resources={"gpus": 0})
    assert (without.lease.gpus, without.verdict.warnings) == ((), ())


def test_a_gpu_for_one_process_at_a_time_is_not_shared_even_with_a_tolerated_one(host, ask):
    shared = {"exclusive": False, "need_gpu_memory": "1GiB", "gpu_ids": 0}
    tolerant = {"tolerate": [{"name": "desktop", "max_memory": "1GiB"}]}
    host.set("traits", "0 exclusive\n")
    assert ask(**shared).lease.gpus == (0,)
    host.hold("desktop", 100)
    assert ask(**shared).verdict.msg.endswith(
        "Its GPU is in the compute mode Exclusive_Process. Wait for it to end, or use another GPU."
    )
    assert refusal(ask(gpu_ids=0, **tolerant)) == ("occupied", None, True)
    assert ask(resources={"gpus": 1}, **tolerant).lease.gpus == ask(**tolerant).lease.gpus == (1,)
    assert ask(exclusive=False, need_memory="1GiB").lease.gpus == ()
    host.hold("nvidia-cuda-mps-server", 30)
    assert ask(**shared).lease.gpus == (0,)


def test_an_older_driver_that_lacks_a_field_is_read_all_the_same(host, source, ask):
    host.set("fault", "old-driver")
    host.set("traits", "0 reset\n1 prohibited\n")
    assert [each[6:] for each in host.reading(gpu_source=source).gpus] == [
        ("default", False, None, False), ("prohibited", False, None, False),
    ]  # fmt: skip
    assert ask().lease.gpus == (0,)


@pytest.mark.parametrize(
    ("cell", "action"),
    [
        *((cell, None) for cell in ("None", "[N/A]", "N/A", "[Insufficient Permissions]", "Drain P2P")),
        *(("Drain and Reset", "reset"), ("Node Reboot", "reboot"), ("Call Support", "call support")),
        *(("[Unknown Error]", ReadError), ("", ReadError)),
    ],
)
def test_a_recovery_action_that_is_not_known_to_be_harmless_counts(cell, action):
    header = "index, uuid, memory.total [MiB], memory.free [MiB], gpu_recovery_action, name"
    done = Completed(0, f"{header}\n0, GPU-a, [N/A], [N/A], {cell}, GB10\n", "")
    if action is ReadError:
        with pytest.raises(ReadError):
            parse_gpus(done)
    else:
        assert parse_gpus(done)[0].recovery_action == action


def test_a_gpu_that_is_hidden_from_the_caller_is_not_read(host, source, ask):
    files = gpu.driver_files(2)
    for name, text in files.items():
        host.set(f"/proc/driver/{name}", text)
    assert ask().lease
    host.set("traits", "1 hidden\n")
    host.hold("train", "5000@1")
    cause = f"{source} lists 1 GPU, but the driver has 2; read as a user who may open all of /dev/nvidia*"
    assert refusal(ask()) == ("not_read", cause, False)
    host.set(f"/proc/driver/{max(files)}", "GPU Excluded:\t Yes\n")
    assert ask().lease


def test_gpu_count_notices_a_gpu_that_the_driver_has_lost_too(host, source, ask):
    host.set("devices", gpu.discrete(3))
    assert ask(gpu_count=3).lease and ask(gpu_count=2).lease
    cause = f"{source} lists 3 GPUs, but gpu_count is 4; look for the others with lspci and dmesg"
    assert refusal(ask(gpu_count="4")) == ("not_read", cause, False)
    host.installed.clear()
    assert ask(gpu_count=4).verdict.cause.startswith("gpu_count is 4, but ")


@pytest.mark.parametrize("numa", [False, True])
def test_a_gh200s_memory_is_part_of_the_hosts(host, ask, numa):
    host.set("devices", gpu.discrete(1, 96 << 10))
    host.set("idle", f"{570 << 20} {560 << 20} {560 << 20}")
    for name, text in gpu.driver_files(1, numa).items():
        host.set(f"/proc/driver/{name}", text)
    verdict = ask(need_memory="520GiB", need_gpu_memory="90GiB").verdict
    assert (verdict.verdict, verdict.need) == (("memory_short", 610 * GIB) if numa else ("unoccupied", 520 * GIB))
    amounts = ask(need_memory="400GiB", need_gpu_memory="90GiB").lease.amounts
    assert amounts == {"memory": (490 if numa else 400) * GIB, "gpu_memory": 90 * GIB}


def test_a_jetson_is_refused_for_good_with_the_remedy(host, ask):
    host.set("devices", "36baf986-26a8-5222-9d8b-823b8d3cee81 0 Orin (nvgpu)\n")
    cause = "this is a Jetson, whose driver does not list GPU processes; set gpu_check: none, and list units"
    assert refusal(ask()) == ("not_read", cause, False)
    assert ask(gpu_check="none").lease


def test_managed_memory_is_left_out_of_a_figure_but_not_of_what_is_available(host, source):
    host.hold("python", "-u", 60 << 10, 158)
    verdict = host.verdict(gpu_source=source, exclusive=False)
    assert (verdict.verdict, verdict.gpu_used) == ("memory_short", 158 << 20)
