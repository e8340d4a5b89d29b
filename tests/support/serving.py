"""Units and GPU processes on a lab host."""

import shlex
from pathlib import Path

from lab.host import wait_for

WORKER = "ExecStart=@/usr/local/bin/gpu-hold VLLM::Worker_TP0 99700"
IDLE = "ExecStart=/usr/bin/sleep infinity"


def as_user(user, script):
    return f"runuser -u {user} -- env XDG_RUNTIME_DIR=/run/user/$(id -u {user}) sh -ec {shlex.quote(script)}"


def install(host, name, service=IDLE, unit="", user=None, target=None):
    """Write a unit file. `service` is the section of the unit's own type."""
    name = name if "." in name else f"{name}.service"
    folder = f"/home/{user}/.config/systemd/user" if user else "/etc/systemd/system"
    section = "" if name.endswith(".target") else f"[{name.rpartition('.')[2].title()}]\n{service}\n"
    wanted_by = target or ("default.target" if user else "multi-user.target")
    host.write(f"{folder}/{name}", f"[Unit]\n{unit}\n{section}[Install]\nWantedBy={wanted_by}\n")
    if user:
        host.run(f"chown -R {user}: /home/{user}")


def linger(host, user):
    """In a scope, since logind 257 will not hear a caller whose cgroup is outside the host's."""
    host.run(f"systemd-run --quiet --scope loginctl enable-linger {user}; systemctl start user@$(id -u {user})")


def serve(host, name, service=WORKER, unit="", user=None):
    """Install a unit and start it; if it takes GPU memory, wait until it has."""
    install(host, name, service, unit, user)
    before = gpu_pids(host)
    if user:
        linger(host, user)
    host.run(as_user(user, f"systemctl --user start {name}") if user else f"systemctl start {name}")
    return _new_gpu_pid(host, before) if "gpu-hold" in service else None


def stray(host, arguments, name="stray.scope", user=None):
    """A GPU process outside any serving unit."""
    before = gpu_pids(host)
    who = f"--uid={user}" if user else ""
    host.run(f"setsid -f systemd-run --quiet --scope --unit={name} {who} gpu-hold {arguments} >/dev/null 2>&1")
    return _new_gpu_pid(host, before)


def gpu_pids(host):
    return set(map(int, host.run("nvidia-smi --query-compute-apps=pid --format=csv,noheader").split()))


def lowest_available(host):
    """Since the boot, in GiB."""
    return int(host.run("cat /var/lib/gpulab/lowest")) / (1 << 20)


def _new_gpu_pid(host, before):
    return min(wait_for(lambda: gpu_pids(host) - before, "the GPU process"))


def http_server(host):
    """The line for a unit that answers on the host's own port 8000."""
    host.write("/opt/server.py", Path(__file__).with_name("server.py").read_text())
    return "ExecStart=/usr/bin/python3 /opt/server.py"


def suspend(host, unit):
    """Send SIGSTOP to a unit of the collection between two of its steps, so that it keeps no lock meanwhile."""
    locks = " ".join(f"flock /run/gpufleet/{name}.lock" for name in ("queue", "vacate", "leases"))
    host.run(f"umask 077; {locks} systemctl kill --signal=STOP '{unit}'")


def refusal_of(host, command):
    """Its last line, since systemd 257 first warns of the test's own `enable --no-reload`."""
    return host.run(f"({command}) 2>&1 && echo started || true").splitlines()[-1]


def boot_id(host):
    return host.run("cat /proc/sys/kernel/random/boot_id")


def gpu_sizes(host):
    return host.run("nvidia-smi --query-compute-apps=used_gpu_memory --format=csv,noheader")
