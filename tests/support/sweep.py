"""Runs on a lab host, below Ansible: dies before or after the Nth change of a scenario, for every N.

usage: sweep.py SCENARIO controller|host before|after, with the collection's code beside it.
Prints the points that it covered.

What is swept, and what must hold after each recovery:

- A vacate of units: the same units run, and the same links exist, as before.
- A cutover of units, through its trial and commit: the host is wholly on the old units or on the new. The two never
  run, or are enabled, together.
- Each of those with containers: the restart policies are right too.
- A vacate whose body prunes its container: the container is back with its files, and nothing of its copy is left.
- An upgrade in place with a fence and a drain, to its commit and to its rollback: the files match the version that
  serves, and the member is back in service.

`make test` sweeps the vacate and the cutover of units, each with one kind of death and one kind of recovery.
`make test-long` runs the rest.
"""

import functools
import glob
import itertools
import json
import os
import subprocess
import sys
import time

from call import age

from plugins.module_utils._cli.bundle import bundle
from plugins.module_utils._cli.keep import main as keep
from plugins.module_utils._os.machine import Machine
from plugins.module_utils._vacate.dispatcher import StepDispatcher
from plugins.module_utils._vacate.owner import OWNER_FILE
from plugins.module_utils._vacate.store import RecordStore

CRASHED = 77
UNITS = ["vllm.service", "vllm.socket", "vllm.timer", "proxy.service", "wanted.service", "builder.service"]
LITTER = "/var/lib/gpufleet/[rcl]*-*"  # The files of restores, copies and launchers.
LINKS = "find /var/lib/docker /var/lib/containerd -maxdepth 2 -name 'gpufleet-*'"
MODELS = ["v1.service", "v2.service"]
OPTIONS = {"units": "vllm", "stable_for": 0, "trust_pid_namespace": True, "gpu_source": "nvidia-smi"}
WORK = {"start_units": "builder", "cleanup": [["true"]]}
KEEPER = bundle(keep, compiled=True)  # It starts once for every point.


class Dying(Machine):
    def __init__(self, point, log):
        self._left, self._log, self._pid = point, log, os.getpid()

    def _around(self, what, call):
        self._tick(f"before {what}")
        result = call()
        self._tick(f"after {what}")
        return result

    def _tick(self, where):
        self._left -= 1
        if self._left < 0 and os.getpid() == self._pid:
            os.write(self._log, where.encode())
            os._exit(CRASHED)

    def write(self, path, *rest):
        if path == OWNER_FILE:  # It counts only while this process lives.
            return super().write(path, *rest)
        return self._around(f"write {path}", lambda: Machine.write(self, path, *rest))

    def link(self, target, path, owner=None):
        self._around(f"link {path}", lambda: Machine.link(self, target, path, owner))

    def remove(self, path):
        if path == OWNER_FILE:
            super().remove(path)
        elif os.path.lexists(path):
            self._around(f"remove {path}", lambda: Machine.remove(self, path))

    def run(self, argv, timeout=None, account=None):
        # Dying at a call that only reads leaves the host as dying after the change before it does.
        if {"show", "is-enabled", "cat", "inspect", "ps", "version", "list-jobs", "diff", "images"} & set(argv):
            return super().run(argv, timeout, account)
        return self._around(" ".join(argv), lambda: Machine.run(self, argv, timeout, account))

    def run_with(self, argv, timeout, **popen):
        if "--" not in argv and "dial-stdio" not in argv:  # Only the `running` command is not logged.
            return super().run_with(argv, timeout, **popen)
        return self._around(" ".join(argv), lambda: Machine.run_with(self, argv, timeout, **popen))


def call(machine, token, state, **options):
    result = StepDispatcher(machine, {**OPTIONS, "token": token, "state": state, **options}, lambda: KEEPER).call(False)
    assert result["done"], result["msg"]


def shell(script):
    return subprocess.run(script, shell=True, capture_output=True, text=True, check=False).stdout.split()


def up(units):
    return {unit for unit, word in zip(units, shell(f"systemctl is-active {' '.join(units)}")) if word == "active"}


def crash_at(point, scenario):
    """Where it died, or None if the scenario has fewer points."""
    ours, theirs = os.pipe()
    pid = os.fork()
    if pid == 0:
        scenario(Dying(point, theirs))
        os._exit(0)
    os.close(theirs)
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    assert code in (0, CRASHED), f"point {point} exited {code}"
    with open(ours) as log:
        return log.read() or None


def until(condition, what):
    end = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < end, f"{what}: {RecordStore(Machine()).load().record}"
        time.sleep(0.05)


def check_guarded(token, before, where):
    """Whatever is down is on a record, and a record has a keeper that runs now and at boot."""
    store = RecordStore(Machine())
    with store.step() as state:
        keeper = f"gpufleet-restore-{token}.service"
        if state.record:
            assert up([keeper]), where
            assert os.path.exists(f"/etc/systemd/system/multi-user.target.wants/{keeper}"), where
        assert before - up(UNITS) <= set(state.record.names if state.record else ()), where


def recover(recovery, token, where, **options):
    if recovery == "controller":
        call(Machine(), token, "restored", **options)
    else:
        age(float("inf"))
    until(lambda: RecordStore(Machine()).load().record is None and not up([f"gpufleet-restore-{token}.service"]), where)


def steps(token, *states, **options):
    def scenario(machine):
        for state in states:
            call(machine, token, state, **options)

    return scenario


def vacate(point, token, recovery):
    before, links = up(UNITS), shell("find /etc/systemd -type l")
    where = crash_at(point, steps(token, "claimed", "stopped", "working", "started", "restored", **WORK))
    check_guarded(token, before, where)
    recover(recovery, token, where)
    if glob.glob(LITTER):
        # A claim died before its keeper ran. The next one clears up, which would shift the numbering of its points.
        steps(f"{token}-next", "claimed", "restored")(Machine())
    assert not glob.glob(LITTER), where
    assert (up(UNITS), shell("find /etc/systemd -type l")) == (before, links), (where, up(UNITS))
    return where


def enabled():
    return {unit for unit, word in zip(MODELS, shell(f"systemctl is-enabled {' '.join(MODELS)}")) if word == "enabled"}


def cutover(point, token, recovery):
    """From whichever model serves to the other. Each unit notes in /together if it starts beside the other."""
    (old,) = up(MODELS)
    (new,) = set(MODELS) - {old}
    options = {"units": MODELS, "cutover_units": new, "cutover_rollback": [["true"]]}
    steps(token, "claimed", "stopped", **options)(Machine())
    where = crash_at(point, steps(token, "tried", "proven", "committed", "restored", **options))
    assert len(enabled()) <= 1 and len(up(MODELS)) <= 1, where
    winner = new if RecordStore(Machine()).load().committed == token else old
    recover(recovery, token, where, **options)
    assert (up(MODELS), enabled(), os.path.exists("/together")) == ({winner}, {winner}, False), where
    return where and f"{where}: {'forward' if winner == new else 'back'}"


def in_docker():
    """Each container's state and restart policy."""
    shown = "{{.Name}} {{.State.Status}} {{.HostConfig.RestartPolicy.Name}}"
    words = shell(f"docker inspect --format '{shown}' $(docker ps --all --quiet)")
    return {name[1:]: (status, policy) for name, status, policy in zip(*[iter(words)] * 3)}


def on_gpu():
    return len(shell("nvidia-smi --query-compute-apps=pid --format=csv,noheader"))


def containers(point, token, recovery):
    """A container that runs, one that does not, and one that a launcher makes."""
    before = in_docker()
    options = {"units": None, "workloads": "container=vllm container=off container=vllm_node start=/opt/launch.sh"}
    where = crash_at(point, steps(token, "claimed", "stopped", "started", "restored", **options))
    recover(recovery, token, where, **options)
    if glob.glob(LITTER):
        steps(f"{token}-next", "claimed", "restored", **options)(Machine())
    assert in_docker() == before, (where, in_docker())
    until(lambda: on_gpu() == 2, where)
    return where


def copy(point, token, recovery):
    """A container that the body prunes, with a file that it has written."""
    options, before = {"units": None, "workloads": "container=vllm"}, in_docker()

    def scenario(machine):
        steps(token, "claimed", "stopped", **options)(machine)
        shell("docker system prune --all --force --volumes")
        steps(token, "restored", **options)(machine)

    where = crash_at(point, scenario)
    recover(recovery, token, where, **options)
    if glob.glob(LITTER):
        steps(f"{token}-next", "claimed", "restored", **options)(Machine())
    left = glob.glob(LITTER) + shell(LINKS), shell("docker images --format '{{.Repository}}:{{.Tag}}'")
    assert (in_docker(), shell("docker exec vllm cat /written"), left) == (before, ["yes"], ([], ["model:1"])), (
        where,
        left,
    )
    assert on_gpu() == 1, where
    return where


def container_cutover(point, token, recovery):
    """From whichever container serves to the other."""

    def having(*words):
        return {name for name, each in in_docker().items() if set(words) & set(each) and "gpufleet" not in name}

    (old,) = having("running")
    (new,) = {"v1", "v2"} - {old}
    options = {"units": None, "workloads": f"container={old}", "cutover_workloads": f"container={new}"}
    steps(token, "claimed", "stopped", **options)(Machine())
    where = crash_at(point, steps(token, "tried", "proven", "committed", "restored", **options))
    assert len(having("running", "unless-stopped")) <= 1, where
    winner, loser = (new, old) if RecordStore(Machine()).load().committed == token else (old, new)
    recover(recovery, token, where, **options)
    assert in_docker() == {winner: ("running", "unless-stopped"), loser: ("exited", "no")}, (where, in_docker())
    return where and f"{where}: {'forward' if winner == new else 'back'}"


def maintenance(point, token, recovery):
    """An upgrade in place, with a fence and a drain. /lb has what the load balancer was last told."""
    drain = {"begin": [["cp", "/out", "/lb"]], "end": [["cp", "/in", "/lb"]]}
    options = {"fence": True, "drain": drain, "cutover_in_place": True, "cutover_files": ["/env", "/added"]}
    links, (old,) = shell("rm -f /added; find /etc/systemd -type l"), shell("cat /env")

    def scenario(machine, ending):
        steps(token, "claimed", "drained", "stopped", **options)(machine)
        shell(f"echo V={token} >/env; touch /added")
        steps(token, "tried", "proven", *ending, **options)(machine)

    where = None
    for ending in (("committed", "restored"), ("restored",)):
        where = crash_at(point, functools.partial(scenario, ending=ending)) or where
        is_new = RecordStore(Machine()).load().committed == token
        recover(recovery, token, where, **options)
        if glob.glob(LITTER):
            steps(f"{token}-next", "claimed", "restored")(Machine())
        version = f"V={token}" if is_new else old
        serving = shell("grep -z ^V= /proc/$(systemctl show --value -p MainPID vllm)/environ | tr -d '\\0'")
        assert (shell("cat /env /lb"), serving, os.path.exists("/added")) == ([version, "in"], [version], is_new), where
        assert (glob.glob(LITTER), shell("rm -f /added; find /etc/systemd -type l")) == ([], links), where
        until(lambda: not shell("systemctl list-jobs --no-legend"), where)
        token, old = f"{token}b", version
    return where and where.replace(token[:-1], "TOKEN")


SCENARIOS = {each.__name__: each for each in (vacate, cutover, containers, copy, container_cutover, maintenance)}


def main(scenario, recovery, when):
    points = []
    for point in itertools.count(("before", "after").index(when), 2):
        # A run has fewer points if the restore unit clears its files away at the same time, so one is no proof.
        for token in (f"t{point}", f"u{point}"):
            if where := SCENARIOS[scenario](point, token, recovery):
                points.append(where.replace(token, "TOKEN"))
                break
        else:
            return print(json.dumps(points))


if __name__ == "__main__":
    main(*sys.argv[1:])
