"""The stand-in GPU: building it, and the hardware that it can pose as.

Its `libcuda.so.1` has the calls that the doctor makes, and `cuda.c` lists its faults. `gpu-hold MIB[@GPU]` holds GPU
memory while it lives, which on unified memory also lowers MemAvailable; `-g MIB` makes it grow by that much a second
unless it is frozen, `-u MIB` adds managed memory, and its source lists its flags. `ram-hold MIB` takes real memory. The
state is in `/var/lib/gpulab` on each host:

- `devices`: a line for each GPU: UUID, MiB (0 for unified memory), name.
- `traits`: lines of a GPU's index and one of `hidden`, `mig`, `prohibited`, `exclusive`, `reset`, `reboot`.
- `driver/`: what `/proc/driver` shows. `EnableSystemMemoryPools: 529` in `nvidia/params` turns the pool on.
- `drop_caches`: mounted over the kernel's. Writing to it empties the pool.
- `idle`: MemTotal, MemAvailable and MemFree of the idle host, in kB.
- `real`: the names of the programs whose real memory lowers MemAvailable. While it exists, so do the files in
  `/dev/shm`.
- `lowest`: the least MemAvailable since the boot, in kB.
- `loadavg`: what `/proc/loadavg` shows.
- `fault`: one of `mismatch`, `no-driver`, `no-permission`, `mig`, `reset`, `lost`, `off-the-bus`, `inforom`,
  `old-driver`, `slow`, `hang`, `crash`, `silent`, `flood`.
"""

import subprocess
from pathlib import Path

SOURCES = Path(__file__).parent / "standin"
LIBRARY, CUDA = "libnvidia-ml.so.1", "libcuda.so.1"
PROGRAMS = ("nvidia-smi", "gpu-hold", "gpu-meminfo", "ram-hold")

# MemTotal, MemAvailable and MemFree, in kB.
SPARK_IDLE = (127600748, 118566368, 117000000)
DRIVER_BANNER = "NVRM version: NVIDIA UNIX Open Kernel Module for aarch64  580.95.05  Release Build  (builder@forge)\n"
POOLS_ON = "EnableMSI: 1\nEnableSystemMemoryPools: 529\n"


def uuid(index):
    return f"GPU-{index:08x}-1111-2222-3333-444455556666"


def spark():
    return f"{uuid(0)} 0 NVIDIA GB10\n"


def discrete(count, mib=81559):
    return "".join(f"{uuid(index)} {mib} NVIDIA H100 80GB HBM3\n" for index in range(count))


def driver_files(count, numa=False):
    """What the kernel's driver shows of each GPU, by its path below /proc/driver."""
    files = {}
    for index in range(count):
        folder = f"nvidia/gpus/0000:{index:02x}:00.0"
        files[f"{folder}/information"] = f"Model: \t\t NVIDIA\nGPU UUID: \t {uuid(index)}\nGPU Excluded:\t No\n"
        if numa:
            files[f"{folder}/numa_status"] = f"Node: {index + 1}\nStatus: online\n"
    return files


def build(prefix):
    """Compile into bin/ and lib/ under `prefix`."""
    library = prefix / "lib" / LIBRARY
    for folder in ("bin", "lib"):
        (prefix / folder).mkdir(parents=True, exist_ok=True)
    cc = ["cc", "-O1", "-Wall", "-Wextra"]
    for name, source in ((LIBRARY, "nvml.c"), (CUDA, "cuda.c")):
        shared = ["-shared", "-fPIC", f"-Wl,-soname,{name}"]
        subprocess.run([*cc, *shared, "-o", prefix / "lib" / name, SOURCES / source], check=True)
    for name in PROGRAMS:
        link = {"nvidia-smi": [library, "-Wl,-rpath,$ORIGIN/../lib"], "ram-hold": ["-static"]}.get(name, [])
        subprocess.run([*cc, "-o", prefix / "bin" / name, SOURCES / f"{name}.c", *link], check=True)


def make_state(folder):
    """An idle DGX Spark."""
    (folder / "holds").mkdir(parents=True, exist_ok=True)
    (folder / "holds").chmod(0o1777)
    (folder / "driver").mkdir(exist_ok=True)
    (folder / "dev").mkdir(exist_ok=True)
    (folder / "dev/nvidia-uvm").touch()
    (folder / "drop_caches").touch()
    (folder / "devices").write_text(spark())
    (folder / "idle").write_text(" ".join(map(str, SPARK_IDLE)))
    (folder / "loadavg").write_text("0.42 0.30 0.25 1/400 4000\n")
    (folder / "online").write_text("0-19\n")
