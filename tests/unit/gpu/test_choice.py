"""Which source is asked, and when having no GPU is fine."""

import pytest


def test_auto_prefers_nvml_and_falls_back_on_the_tool(host):
    assert host.reading().gpu_source == "nvml"
    host.installed.remove("nvml")
    assert host.reading().gpu_source == "nvidia-smi"


def test_auto_falls_back_when_the_binding_does_not_fit_the_driver(host):
    load = host.pynvml

    def older_binding():
        nvml = load()
        nvml.nvmlDeviceGetCount = lambda: nvml._nvmlGetFunctionPointer("nvmlDeviceGetCount_v9")
        return nvml

    host.pynvml = older_binding
    assert host.reading().gpu_source == "nvidia-smi"
    assert host.verdict(gpu_source="nvml").cause == "pynvml does not fit this driver: Function Not Found"


def test_named_source_is_not_swapped_for_the_other(host):
    host.installed.remove("nvml")
    assert host.verdict(gpu_source="nvml").cause == (
        "nvidia-smi is installed, but pynvml (from the package nvidia-ml-py) could not be imported: "
        "No module named 'pynvml'"
    )


def test_no_sign_of_nvidia_is_fine_unless_a_gpu_is_required(host):
    host.installed.clear()
    host.set("/sys/bus/pci/devices/0000:00:00.0/vendor", "0x10de\n")
    host.set("/sys/bus/pci/devices/0000:00:00.0/class", "0x060400\n")
    assert (
        host.verdict().msg == "Unoccupied: 113.1 GiB is available for a need of 48.0 GiB; this host has no NVIDIA GPU."
    )
    assert host.verdict(gpu_check="required").cause == "gpu_check is required, but nvidia-smi is not installed"
    assert host.verdict(need_gpu_memory="1G").cause == "need_gpu_memory asks for a GPU, but this host has none"


@pytest.mark.parametrize(
    ("files", "sign"),
    [
        ({"/dev/nvidiactl": ""}, "/dev/nvidiactl exists"),
        ({"/proc/driver/nvidia/version": ""}, "/proc/driver/nvidia exists"),
        (
            {"/sys/bus/pci/devices/0:1/vendor": "0x10de\n", "/sys/bus/pci/devices/0:1/class": "0x030200\n"},
            "there is an NVIDIA GPU at PCI 0:1",
        ),
    ],
)
def test_a_gpu_with_nothing_to_ask_is_not_read(host, files, sign):
    host.installed.clear()
    for name, text in files.items():
        host.set(name, text)
    result = host.verdict()
    assert (result.cause, result.waiting_may_help) == (f"{sign}, but nvidia-smi is not installed", False)
    assert host.verdict(gpu_check="none").admitted


def test_driver_without_devices_is_not_read(host):
    host.set("devices", "")
    assert host.verdict().cause == "nvml lists no GPU"
    assert host.verdict(gpu_source="nvidia-smi").cause == "nvidia-smi exited 6: No devices were found"


def test_container_can_prove_a_host_occupied_but_never_vacant(host):
    host.pid_namespace = "pid:[4026532177]"
    assert host.verdict().cause == (
        "the driver hides GPU processes from a reader outside the host's PID namespace; "
        "read from the host itself, or set trust_pid_namespace"
    )
    assert host.verdict(trust_pid_namespace=True).admitted
    host.hold("python", 100)
    assert host.verdict().verdict == "occupied"
    assert host.verdict(tolerate={"name": "python", "max_memory": "1G"}).verdict == "not_read"


def test_wsl_proves_nothing(host):
    host.set("/dev/dxg", "")
    assert host.verdict().cause.startswith("the driver hides GPU processes from a reader under WSL;")
