"""No input is skipped or read as zero."""

import contextlib
import errno

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpufleet.admission.plugins.module_utils._core.errors import ReadError
from ansible_collections.gpufleet.admission.plugins.module_utils._gpu.driver import BAD_INFOROM, LOST
from ansible_collections.gpufleet.admission.plugins.module_utils._gpu.nvidia_smi import (
    ask_nvidia_smi,
    parse_gpus,
    parse_processes,
)
from ansible_collections.gpufleet.admission.plugins.module_utils._os.children import Completed
from ansible_collections.gpufleet.admission.plugins.module_utils._os.proc import (
    mount_path,
    parse_cpus,
    parse_load,
    parse_memory,
)
from ansible_collections.gpufleet.admission.plugins.module_utils._workloads.systemd.systemctl import parse_show
from support.fake_machine import FakeMachine

PROCESS_HEADER = "gpu_uuid, pid, used_gpu_memory [MiB], process_name\n"
GPU_HEADER = "index, uuid, memory.total [MiB], memory.free [MiB], name\n"
CELLS = st.sampled_from(["GPU-a0", "0", "4102", "818 MiB", "818", "-1 MiB", "[N/A]", "[Unknown Error]", "", "python"])
LINES = st.lists(st.text() | st.lists(CELLS | st.text(), max_size=6).map(", ".join), max_size=4).map("\n".join)
SHOWN = "Id=a.service\nLoadState=loaded\nActiveState={}\nSubState=x\n"


@given(LINES, st.sampled_from([(parse_processes, PROCESS_HEADER), (parse_gpus, GPU_HEADER)]))
def test_every_line_becomes_a_row_or_fails_the_read(text, query):
    parse, header = query
    with contextlib.suppress(ReadError):
        assert len(parse(Completed(0, f"{header}{text}\n", ""))) == sum(bool(line.strip()) for line in text.split("\n"))


@given(st.integers(-64, 255), LINES, st.text())
def test_only_a_clean_run_with_a_header_means_no_process(code, stdout, stderr):
    with contextlib.suppress(ReadError):
        assert parse_processes(Completed(code, stdout, stderr)) is None, "this input has no header"
    with contextlib.suppress(ReadError):
        assert (parse_processes(Completed(code, PROCESS_HEADER, stderr)), code, stderr.strip()) == ([], 0, "")


@given((CELLS | st.text()).filter(lambda cell: "," not in cell and "\n" not in cell))
def test_a_figure_is_the_number_printed_or_null(cell):
    with contextlib.suppress(ReadError):
        (row,) = parse_processes(Completed(0, f"{PROCESS_HEADER}GPU-a0, 7, {cell}, python\n", ""))
        assert row.memory is None or cell == f"{row.memory >> 20} MiB"


def test_output_cut_anywhere_inside_a_line_is_not_read():
    whole = PROCESS_HEADER + "GPU-a0, 4101, 99700 MiB, python\n"
    assert parse_processes(Completed(0, whole, "")) == [("GPU-a0", 4101, 99700 << 20, "python")]
    for end in set(range(len(whole))) - {len(PROCESS_HEADER)}:
        with pytest.raises(ReadError):
            parse_processes(Completed(0, whole[:end], ""))


@given(st.text() | st.integers().map("{} kB".format) | st.integers(0, 9).map("{} MB".format))
def test_available_memory_is_the_number_printed_or_not_read(text):
    with contextlib.suppress(ReadError):
        memory = parse_memory(f"MemTotal: 127600748 kB\nMemFree: 1 kB\nMemAvailable: {text}\n")
        assert text.split("\n")[0].strip() == f"{memory.available >> 10} kB"


@pytest.mark.parametrize(
    ("total", "available", "cause", "permanent"),
    [
        (0, 0, "gives figures that cannot be true", False),
        (8, 9, "gives figures that cannot be true", False),
        (8, "", "has no usable MemAvailable", True),
    ],
)
def test_memory_figures_that_cannot_be_used(total, available, cause, permanent):
    meminfo = "MemTotal: {} kB\nMemFree: 1 kB\nMemAvailable: {} kB\n"
    assert parse_memory(meminfo.format(8, 8)).available == 8192
    with pytest.raises(ReadError) as caught:
        parse_memory(meminfo.format(total, available))
    assert (caught.value.cause, caught.value.permanent) == (f"/proc/meminfo {cause}", permanent)


@given(st.text())
def test_noise_is_never_a_load_or_a_unit(text):
    for parse in (parse_load, parse_memory, lambda text: parse_show(text, ["a.service"])):
        with pytest.raises(ReadError):
            parse(text)


@pytest.mark.parametrize(("online", "count"), [("0\n", 1), ("0-19\n", 20), ("0-3,8,10-11\n", 7)])
def test_online_cpus(online, count):
    assert parse_cpus(online) == count


@pytest.mark.parametrize(
    ("state", "verdict"),
    [
        *(
            (state, "occupied")
            for state in ("active", "activating", "deactivating", "reloading", "maintenance", "refreshing")
        ),
        ("failed", "unoccupied"),
        ("inactive", "unoccupied"),
        ("levitating", "not_read"),
        ("", "not_read"),
    ],
)
def test_unit_state(host, state, verdict):
    """The words that no running systemd can be made to say are among these, so the answer is given as text."""
    host.run = lambda *_arguments: Completed(0, SHOWN.format(state), "")
    assert host.verdict(units="a").verdict == verdict


@pytest.mark.parametrize(
    "error", [OSError(errno.EIO, "I/O error"), FileNotFoundError(2, "gone"), MemoryError(), KeyError()]
)
@pytest.mark.parametrize(
    "path", ["/proc/meminfo", "/proc/loadavg", "/sys/devices/system/cpu/online", "nvidia-smi", "systemctl"]
)
def test_any_failure_of_any_needed_read_is_not_read(host, path, error):
    read, start = host.read, host.start

    def unless_it_is_the_one(call, name):
        if name == path:
            raise error
        return call()

    host.run = lambda argv, *_: unless_it_is_the_one(lambda: Completed(0, SHOWN.format("inactive"), ""), argv[0])
    if path != "systemctl":
        assert host.verdict(units="a", gpu_source="nvidia-smi").admitted
    host.read = lambda name: unless_it_is_the_one(lambda: read(name), name)
    host.start = lambda argv: unless_it_is_the_one(lambda: start(argv), argv[0])
    assert host.verdict(units="a", gpu_source="nvidia-smi").verdict == "not_read"


def test_load_need_not_be_readable_when_it_is_not_judged(host):
    host.set("loadavg", "")
    assert host.verdict().cause == "/proc/loadavg is not understood: ''"
    assert host.verdict(max_load=0).admitted


@pytest.mark.parametrize("code", range(1, 20))
def test_waiting_does_not_mend_bad_arguments_permissions_libraries_or_a_lost_gpu(code):
    with pytest.raises(ReadError) as caught:
        parse_gpus(Completed(code, "", ""))
    assert caught.value.permanent == (code in (2, 4, 12, 13, 14, 15, 18))


def test_a_line_in_the_place_of_the_header_is_not_an_empty_list():
    with pytest.raises(ReadError, match=r"^nvidia-smi said: No devices were found$"):
        parse_processes(Completed(0, "No devices were found\n", ""))


ROW = "GPU-a0, 7, 1 MiB, python --key=s3cret\n"
NO_HANDLE = "Unable to determine the device handle for GPU1: Unknown Error"


@pytest.mark.parametrize(
    ("done", "cause", "permanent"),
    [
        *(((code, "", "no"), f"nvidia-smi exited {code}: no", True) for code in (2, 4, 12, 13, 18)),
        ((9, "first\nsecond\n", ""), "nvidia-smi exited 9: first", False),
        ((14, "", "no"), f"nvidia-smi exited 14: no; {BAD_INFOROM}", True),
        ((15, "", "no"), f"nvidia-smi exited 15: no; {LOST}", True),
        ((1, "", "GPU is lost"), f"nvidia-smi exited 1: GPU is lost; {LOST}", True),
        ((1, PROCESS_HEADER + ROW, ""), "nvidia-smi exited 1", False),
        ((1, f"{PROCESS_HEADER}{ROW}{NO_HANDLE}\n", ""), f"nvidia-smi exited 1: {NO_HANDLE}; {LOST}", True),
        ((0, f"{PROCESS_HEADER}{ROW}{NO_HANDLE}\n", ""), f"nvidia-smi said: {NO_HANDLE}; {LOST}", True),
        ((0, f"{PROCESS_HEADER}GPU-a0, 7, ?, python --key=s3cret\n", ""), "nvidia-smi said: GPU-a0, 7, ?", False),
        (
            (0, f"{PROCESS_HEADER}{ROW}--more=s3cret\n", ""),
            "nvidia-smi printed a line that is no process row; it is not quoted, as it may hold arguments",
            False,
        ),
    ],
)
def test_a_failure_of_nvidia_smi_says_whether_it_lasts_and_quotes_no_arguments(done, cause, permanent):
    with pytest.raises(ReadError) as error:
        parse_processes(Completed(*done))
    assert (error.value.cause, error.value.permanent) == (cause, permanent)


def test_a_note_in_the_place_of_a_name_is_no_name():
    assert parse_processes(Completed(0, f"{PROCESS_HEADER}GPU-a0, 7, 1 MiB, [Not Found]\n", "")) == [
        ("GPU-a0", 7, 1 << 20, None)
    ]


def test_only_the_field_that_an_older_driver_lacks_is_left_out():
    machine, asked = FakeMachine(), []
    answer = machine._nvidia_smi

    def older_driver(query):
        asked.append(query)
        if "gpu_recovery_action" in query:
            return Completed(2, 'Field "gpu_recovery_action" is not a valid field to query.\n', "")
        return answer(query)

    machine._nvidia_smi = older_driver
    assert [gpu.uuid for gpu in ask_nvidia_smi(machine).gpus] == ["GPU-a"]
    assert asked[1] == "--query-gpu=index,uuid,memory.total,memory.free,compute_mode,mig.mode.current,name"


def test_a_mounts_path_has_octal_escapes():
    assert mount_path(r"/mnt/my\040models\134x") == "/mnt/my models\\x"
