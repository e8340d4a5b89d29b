"""Readings reduced from public reports, each through real pynvml and through nvidia-smi."""

import json
import os
import shutil
import subprocess

import pytest

from ansible_collections.gpufleet.admission.plugins.module_utils._core.coerce import plain
from ansible_collections.gpufleet.admission.plugins.module_utils._core.figures import Gpu, GpuUse
from ansible_collections.gpufleet.admission.plugins.module_utils._core.quantities import GIB, MIB
from lab import gpu

GONE = 4194303


@pytest.fixture
def verdict(host, source):
    return lambda **options: host.verdict(gpu_source=source, **options)


def test_idle_spark_is_unoccupied_and_has_no_device_memory(host, source, verdict):
    assert host.reading(gpu_source=source).gpus == (Gpu(0, gpu.uuid(0), "NVIDIA GB10", True, None, None, "default"),)
    result = verdict()
    assert (result.verdict, result.admitted, result.gpu_used, result.warnings) == ("unoccupied", True, 0, ())
    assert result.msg == "Unoccupied: 113.1 GiB is available for a need of 48.0 GiB."


@pytest.mark.parametrize(("flags", "mib"), [([], 19135), ([], 0), (["-m"], 300)], ids=["plain", "empty", "mps"])
def test_any_compute_process_occupies(host, verdict, flags, mib):
    pid = host.hold("/usr/local/bin/python", *flags, mib)
    result = verdict()
    assert (result.verdict, result.gpu_used) == ("occupied", mib * MIB)
    assert (result.occupant.kind, result.occupant.name, result.occupant.pid) == ("process", "python", pid)
    assert result.available == (118566368 - mib * 1024) * 1024


def test_process_gone_from_proc_with_a_withheld_figure_still_occupies(host, verdict):
    host.hold("ghost", "-w", "-p", GONE, 10)
    result = verdict(tolerate=[{"name": "*", "max_memory": "1T"}])
    assert (result.verdict, result.gpu_used, result.occupant.gpu_memory) == ("occupied", None, None)
    assert result.msg == (
        f"Occupied by GPU process of unknown name (pid {GONE}), whose memory the driver withholds; "
        "113.1 GiB of host memory is available. Wait for it to end, or use another host."
    )


@pytest.mark.parametrize(
    ("title", "name"),
    [
        ("/opt/my, tool --api-key=abc", "my"),
        ("python serve.py /keys/abc", "python"),
        ("python\t--key=abc, 5 MiB", "python"),
        ("worker:--key=abc", "worker"),
        ("ray::Worker abc", "ray::Worker"),
    ],
)
def test_arguments_appear_nowhere(host, source, verdict, title, name):
    host.hold(title, 818)
    result = verdict()
    assert (result.verdict, result.occupant.name, result.occupant.gpu_memory) == ("occupied", name, 818 * MIB)
    reading = host.reading(gpu_source=source)
    assert "abc" not in json.dumps(plain([result, reading])).replace(reading.gpu_processes[0].cgroup or "?", "")


def test_line_break_in_a_title_neither_admits_nor_leaks(host, source, verdict):
    host.hold("python -c\nkey = 'abc'", 818)
    result = verdict()
    assert result.verdict == {"nvml": "occupied", "nvidia-smi": "not_read"}[source]
    assert "abc" not in result.msg


def test_path_with_a_space_keeps_its_name_when_the_kernel_confirms_it(host, verdict, tmp_path):
    program = shutil.copy(host.prefix / "bin/gpu-hold", tmp_path / "my, tool")
    host.processes.append(subprocess.Popen([f"{program} --api-key=abc", "818"], executable=program, stdout=-1))
    with host.processes[0].stdout as stdout:
        stdout.readline()
    assert verdict().occupant.name == "my, tool"


def test_desktop_daemon_occupies_until_tolerated_as_the_refusal_shows(host, verdict):
    host.hold("/usr/libexec/gnome-remote-desktop-daemon", 176)
    assert verdict().msg.endswith(
        "If it is harmless, add {name: gnome-remote-desktop-daemon, max_memory: 512MiB} to gpufleet_tolerate."
    )
    assert verdict(tolerate=[{"name": "gnome-remote-desktop-daemon", "max_memory": "512MiB"}]).verdict == "unoccupied"


def test_one_pid_on_two_gpus_is_one_occupant(host, source, verdict):
    host.set("devices", gpu.discrete(3))
    host.hold("train", "1000@0", "500@2")
    result = verdict()
    assert (result.occupant.gpu_memory, result.others) == (1500 * MIB, ())
    assert host.reading(gpu_source=source).gpu_processes[0].gpus == (GpuUse(0, 1000 * MIB), GpuUse(2, 500 * MIB))
    assert verdict(gpu_ids=1).verdict == "unoccupied"


@pytest.mark.parametrize("pid", [0, 4294967295])
def test_impossible_pid_is_never_admitted(host, source, verdict, pid):
    host.hold("x", "-p", pid, 1)
    result = verdict(exclusive=False, tolerate=[{"name": "*", "max_memory": "1T"}])
    assert result.verdict == "not_read"
    assert result.cause == f"{source} lists the impossible PID {pid}, so its list cannot be trusted"
    assert host.verdict().verdict == "not_read"


def test_too_little_memory_with_no_process(host, verdict):
    host.set("idle", f"127600748 {41 << 20} {41 << 20}")
    result = verdict()
    assert (result.verdict, result.available, result.need) == ("memory_short", 41 * GIB, 48 * GIB)
    host.set("/proc/driver/nvidia/params", gpu.POOLS_ON)
    assert verdict().msg == (
        "Memory is short by 13.1 GiB: the need is 48.0 GiB plus 6.1 GiB of headroom, and this host has 41.0 GiB "
        "available; the NVIDIA driver may be keeping freed memory (EnableSystemMemoryPools is on), which "
        "`echo 2 > /proc/sys/vm/drop_caches` as root gives back. Free some, ask for less, or use another host."
    )


def test_full_page_cache_admits_with_a_warning(host, verdict):
    host.set("idle", f"127600748 {int(115.7 * MIB)} {int(41.5 * MIB)}")
    result = verdict()
    assert result.verdict == "unoccupied"
    assert result.warnings == (
        "Only 41.5 GiB of the 115.7 GiB available is free; the rest is page cache. CUDA counts free memory alone, "
        "so a load of 48.0 GiB may fail unless the caches are dropped first.",
    )


def test_meminfo_without_memavailable_is_not_read(host, verdict):
    host.set("meminfo", "MemTotal: 127600748 kB\nMemFree: 118566368 kB\n")
    result = verdict()
    assert (result.verdict, result.cause, result.available) == (
        "not_read",
        "/proc/meminfo has no usable MemAvailable",
        None,
    )


ROW = f"nvidia-smi said: 0, {gpu.uuid(0)}, [%s], [%s], Default, Disabled, None, NVIDIA H100 80GB HBM3"
LOST = "; a GPU has failed or fallen off the bus, so reset it or reboot"
INFOROM = "; a GPU's infoROM is corrupt, so power-cycle the host, and have the GPU serviced if that does not mend it"
FAULTS = {
    "no-permission": (
        "NVML said: Insufficient Permissions",
        f"nvidia-smi said: {gpu.uuid(0)}, [Insufficient Permissions], [Insufficient Permissions]",
    ),
    "mig": ("NVML said: Insufficient Permissions", ROW % (("Insufficient Permissions",) * 2)),
    "reset": ("NVML said: GPU requires restart" + LOST, ROW % (("GPU requires reset",) * 2) + LOST),
    "off-the-bus": (
        "NVML cannot determine the device handle for GPU0: GPU is lost" + LOST,
        "nvidia-smi exited 255: Unable to determine the device handle for GPU0000:34:00.0: Unknown Error" + LOST,
    ),
    "inforom": (
        "NVML said: Corrupted infoROM" + INFOROM,
        "nvidia-smi exited 14: WARNING: infoROM is corrupted at gpu 0000:34:00.0" + INFOROM,
    ),
    "mismatch": (
        "NVML did not start: RM has detected an NVML/RM version mismatch.",
        "nvidia-smi exited 18: Failed to initialize NVML: Driver/library version mismatch",
    ),
    "no-driver": (
        "NVML did not start: Driver Not Loaded",
        "nvidia-smi exited 9: Failed to initialize NVML: Driver Not Loaded",
    ),
    "lost": (
        "NVML cannot determine the device handle for GPU1: Unknown Error" + LOST,
        "nvidia-smi said: Unable to determine the device handle for GPU1: 0000:34:00.0: Unknown Error" + LOST,
    ),
    "crash": ("the process reading the GPUs died", "nvidia-smi exited -6"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_driver_fault_is_not_read_and_is_quoted(host, source, verdict, fault):
    host.set("devices", gpu.discrete(3))
    assert verdict().verdict == "unoccupied"
    host.set("fault", fault)
    result = verdict()
    assert (result.verdict, result.cause, result.gpu_used) == ("not_read", FAULTS[fault][source != "nvml"], None)
    assert result.waiting_may_help == (fault in ("no-driver", "crash"))


@pytest.mark.parametrize(
    ("fault", "cause"), [("silent", "nvidia-smi printed nothing"), ("flood", "nvidia-smi printed more than 8 MiB")]
)
def test_no_output_and_endless_output_are_not_read(host, fault, cause):
    host.hold("python", 1)
    host.set("fault", fault)
    result = host.verdict(gpu_source="nvidia-smi")
    assert (result.verdict, result.cause) == ("not_read", cause)


def test_hung_driver_is_given_up_on_and_holds_none_of_our_descriptors(host, verdict):
    """The stand-in hangs until the fault is lifted, so merely returning shows that nothing waited for it."""
    host.set("fault", "hang")
    ours, inherited = os.pipe()
    os.set_inheritable(inherited, True)
    result = verdict(read_timeout=1)
    assert (result.verdict, result.waiting_may_help) == ("not_read", True)
    assert result.cause == "reading the GPUs took longer than read_timeout"
    assert result.available == 118566368 * 1024
    os.close(inherited)
    os.set_blocking(ours, False)
    assert os.read(ours, 1) == b""
    os.close(ours)


def test_reads_start_side_by_side(host, tmp_path):
    """Each job can only end while the other is running."""
    os.mkfifo(fifo := tmp_path / "fifo")
    assert host.side_by_side({"a": fifo.read_text, "b": lambda: fifo.write_text("met")}, 60) == {"a": "met", "b": 3}


@pytest.mark.parametrize("devices", [gpu.spark(), gpu.discrete(8)], ids=["unified", "discrete"])
def test_both_sources_give_the_same_reading(host, devices):
    host.set("devices", devices)
    last = devices.count("\n") - 1
    host.hold("/opt/my, tool --x", 818)
    host.hold("VLLM::Worker_TP0", "20000@0", f"30000@{last}")
    host.hold("client", "-m", f"64@{last}")
    host.hold("h\xe9llo", "-w", 5)
    host.hold("ghost", "-p", GONE, 7)
    nvml, smi = (host.reading(gpu_source=source) for source in ("nvml", "nvidia-smi"))
    assert (nvml.gpu_source, smi.gpu_source, len(nvml.gpu_processes), nvml.failures) == ("nvml", "nvidia-smi", 5, ())
    assert nvml._replace(read_at="", uptime=0, gpu_source="") == smi._replace(read_at="", uptime=0, gpu_source="")


def test_two_thousand_processes_are_all_read(host, verdict):
    host.hold("many", 1)
    held = next(path for path in (host.folder / "holds").iterdir() if path.stat().st_size)
    held.write_text("".join(f"{pid} 0 1 0 0 0\n" for pid in range(GONE - 2000, GONE)))
    result = verdict()
    assert (len(result.others), result.gpu_used) == (1999, 2000 * MIB)


@pytest.mark.parametrize(
    "arguments", [["--query-gpu=memory", "--format=csv"], ["--query-gpu=uuid"], ["--query-apps=pid", "--format=csv"]]
)
def test_standin_rejects_what_the_real_tool_would(host, arguments):
    assert host.run(["nvidia-smi", *arguments]).code == 2
    assert host.run(["nvidia-smi", "--query-gpu=index", "--format=csv"])[:2] == (0, "index\n0\n")
