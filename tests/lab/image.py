"""The two read-only layers of a lab host: one of three Debians, and what makes it a GPU host."""

import importlib.util
import json
import platform
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from . import gpu

ROOT = Path(__file__).resolve().parents[2]
LAB = ROOT / ".build" / "lab"
LAYER, KEY, BYTECODE = LAB / "layer", LAB / "key", LAB / "bytecode"
PROGRAMS = LAB / "programs"  # Every host has it as /opt/programs.
# This machine's own release, and Debian 13 with the container engines, node_exporter and Slurm.
BASE, DEBIAN_13 = LAB / "base", LAB / "base-debian13"
# Debian's testing, which has the Docker of a Spark: 28, on containerd's image store, with Compose 2.40.
DOCKER_28 = LAB / "base-docker28"
SITE_PACKAGES = "usr/lib/python3/dist-packages"

PACKAGES = "systemd,systemd-sysv,dbus,dbus-user-session,libpam-systemd,openssh-server,python3,sudo,procps,socat"
ENGINES = "docker.io,docker-cli,docker-compose,docker-buildx,podman,crun,uidmap,tmux"
SERVERS = "prometheus-node-exporter,promtool,slurmctld,slurmd,slurm-client,munge"
PEER = "earlyoom"  # What the watcher is compared with.
APT_SOURCES = ("sources.list", "sources.list.d/debian.sources", "sources.list.d/ubuntu.sources")

# They come and go by the clock, or cost time at every boot.
MASKED = """
    apt-daily.timer apt-daily-upgrade.timer dpkg-db-backup.timer e2scrub_all.timer e2scrub_reap.service fstrim.timer
    systemd-tmpfiles-clean.timer console-getty.service getty-static.service systemd-journal-flush.service
    systemd-sysusers.service systemd-sysctl.service systemd-update-utmp.service
"""

FILES = {
    # It stands for the kernel, so it is named as one of the units that the watcher never freezes.
    "etc/systemd/system/systemd-gpulab.service": """\
[Unit]
Description=The figures of a DGX Spark, in /proc and /sys
DefaultDependencies=no
Before=sysinit.target
[Service]
ExecStartPre=/usr/local/bin/gpu-meminfo --once
ExecStartPre=touch /var/lib/gpulab/drop_caches /var/lib/gpulab/driver
ExecStartPre=mount --bind /var/lib/gpulab/meminfo /proc/meminfo
ExecStartPre=mount --bind /var/lib/gpulab/loadavg /proc/loadavg
ExecStartPre=mount --mkdir --bind /var/lib/gpulab/cpu /sys/devices/system/cpu
ExecStartPre=mount --bind /var/lib/gpulab/driver /proc/driver
ExecStartPre=mount --bind /var/lib/gpulab/drop_caches /proc/sys/vm/drop_caches
ExecStart=/usr/local/bin/gpu-meminfo
Nice=-15
""",
    "etc/ssh/sshd_config.d/lab.conf": "AuthorizedKeysFile /etc/ssh/lab_key.pub\nKexAlgorithms curve25519-sha256\n",
    "etc/containers/containers.conf": "[containers]\npids_limit = 0\n[network]\nfirewall_driver = 'none'\n",
    "etc/sudoers.d/ops": "Defaults !fqdn\nops ALL=(ALL) NOPASSWD: ALL\n",
}


def build():
    bootstrap()
    make_key()
    for folder in (LAYER, BYTECODE):
        shutil.rmtree(folder, ignore_errors=True)
    BYTECODE.mkdir()
    PROGRAMS.mkdir(exist_ok=True)
    _build_layer()


def make_key():
    if not KEY.exists():
        LAB.mkdir(parents=True, exist_ok=True)
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", KEY], check=True)


def bootstrap():
    LAB.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor() as pool:
        packages = f"{PACKAGES},{PEER}", f"{PACKAGES},{ENGINES},{SERVERS},{PEER}", f"{PACKAGES},{ENGINES},mount,passwd"
        list(pool.map(bootstrap_one, (BASE, DEBIAN_13, DOCKER_28), (_own_suite(), "trixie", "forky"), packages))
    for base, features in ((DEBIAN_13, {}), (DOCKER_28, {"containerd-snapshotter": True})):
        settings = {"bridge": "none", "iptables": False, "features": features}
        (base / "etc/docker/daemon.json").write_text(json.dumps(settings))


def install_debian(tree, suite, packages, *flags):
    """From this machine's own apt sources, with the suite changed."""
    with tempfile.TemporaryDirectory() as folder:
        sources = []
        for path in (Path("/etc/apt", name) for name in APT_SOURCES):
            if path.is_file() and path.stat().st_size:
                sources.append(Path(folder, path.name))
                sources[-1].write_text(path.read_text().replace(_own_suite(), suite))
        # mmdebstrap does not read this machine's settings, and a mirror's copy of testing may be past its date.
        dates = ["apt-config", "dump", "Acquire::Check-Valid-Until"]
        flags += tuple(f"--aptopt={line}" for line in subprocess.check_output(dates, text=True).splitlines())
        argv = ["mmdebstrap", "--quiet", "--variant=apt", f"--include={packages}", *flags, suite, tree, *sources]
        subprocess.run(argv, check=True)


def _own_suite():
    return platform.freedesktop_os_release()["VERSION_CODENAME"]


def bootstrap_one(base, suite, packages):
    stamp = base / "packages"
    if stamp.exists() and stamp.read_text() == packages:
        return
    partial = base.with_suffix(".partial")
    shutil.rmtree(partial, ignore_errors=True)
    users = [f'--customize-hook=chroot "$1" useradd --create-home --password "*" {name}' for name in ("ops", "svc")]
    install_debian(partial, suite, packages, *users)
    # A test that wants an engine or a server starts it.
    for server in ("docker", "containerd", "podman", "netavark", "prometheus", "slurm", "munge", PEER):
        for link in partial.glob(f"etc/systemd/*/*.wants/{server}*"):
            link.unlink()
    (partial / stamp.name).write_text(packages)
    shutil.rmtree(base, ignore_errors=True)
    partial.rename(base)


def _build_layer():
    gpu.build(LAYER / "usr/local")
    gpu.make_state(state := LAYER / "var/lib/gpulab")
    (state / "cpu").mkdir()
    (state / "online").rename(state / "cpu/online")
    for name, text in {**FILES, "etc/ssh/lab_key.pub": KEY.with_suffix(".pub").read_text()}.items():
        (LAYER / name).parent.mkdir(parents=True, exist_ok=True)
        (LAYER / name).write_text(text)
    units = LAYER / "etc/systemd/system"
    (units / "sysinit.target.wants").mkdir()
    (units / "sysinit.target.wants/systemd-gpulab.service").symlink_to("../systemd-gpulab.service")
    for name in MASKED.split():
        (units / name).symlink_to("/dev/null")
    (LAYER / "usr/lib").mkdir()
    for name in (gpu.LIBRARY, gpu.CUDA):
        (LAYER / "usr/lib" / name).symlink_to(f"../local/lib/{name}")
    # The real pynvml, compiled as pip would leave it.
    packages = LAYER / SITE_PACKAGES
    packages.mkdir(parents=True)
    shutil.copy(importlib.util.find_spec("pynvml").origin, packages)
    shutil.copy(Path(__file__).with_name("bytecode_cache.py"), packages)
    compile_it = 'mount --bind "$1" "$2/mnt" && chroot "$2" /usr/bin/python3 -m compileall -q /mnt'
    for base in (BASE, DEBIAN_13, DOCKER_28):
        subprocess.run(["unshare", "--mount", "sh", "-c", compile_it, "sh", packages, base], check=True)
