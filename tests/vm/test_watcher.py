"""Runaways on a real kernel, beside a model that leaves about 500 MiB: under the watcher, and then under earlyoom.

A client outside the guest asks the model four times a second. The watcher must end the runaway and nothing else, no
request may fail or stall for 10 seconds, the kernel must kill nothing, and less than half of the swap may be used.

Two more cases are the watcher's alone. A file of 1.5 GiB that is only mapped and read must end nothing. And where
`MemoryMin` keeps 420 MiB of file cache, so that the kernel swaps while MemAvailable hovers above the level, the runaway
must still die.
"""

import http.client
import json
import re
import subprocess
import threading

import pytest
from vm.programs import FOR_EVER, HOLD

from lab.host import wait_for
from support.controller import Controller
from support.earlyoom import start_earlyoom
from support.watching import UNIT

LEVEL_MIB, SWAP_MIB = 300, 1024
GROW = f"{HOLD} {FOR_EVER} growing:50"
AS_A_SERVICE = "systemd-run --quiet --collect --unit=runaway"
SERVICE = "unit runaway.service"
# What a login runs, and the watcher's name for the victim.
RUNAWAYS = {
    "service": (f"{AS_A_SERVICE} {GROW}", SERVICE),
    "session": (
        f"sleep 999 >/dev/null & {GROW} || echo status $?; kill $! && echo lived",
        "python3 (pid N, user root) in session-N.scope",
    ),
    # No process has this memory. Only the cgroup's memory.stat shows it.
    "copy": (f"{AS_A_SERVICE} dd if=/dev/zero of=/dev/shm/copy bs=64k", SERVICE),
    # Each dd fills its buffer and then waits for a reader.
    "many": (
        f"{AS_A_SERVICE} sh -c 'while sleep 0.1; do dd if=/dev/zero bs=8M count=1 | sleep 999 & done'",
        SERVICE,
    ),
}
# How to find each one's endings in the journal.
ENDINGS = {"watcher": "GPUFLEET_EVENT=ended", "earlyoom": "--unit=earlyoom --grep='sending SIGKILL to process'"}

on_every_case = pytest.mark.parametrize(
    ("case", "swap"),
    [pytest.param(case, swap, id=case + "-swap" * swap) for swap in (False, True) for case in RUNAWAYS],
)


class Watcher:
    """Turns it on and off through its role, which takes long enough to be done only for a change."""

    def __init__(self, guest, folder):
        self._guest, self._controller, self._is_on = guest, Controller(folder), False
        self._controller.add("guest", guest, gpufleet_units="model", gpufleet_headroom=f"{LEVEL_MIB}MiB")
        self._controller.variables.update(gpufleet_read_timeout=120)

    def turn(self, on):
        if on != self._is_on:
            role = {"role": "gpufleet.admission.watcher", "watcher_state": "present" if on else "absent"}
            self._controller.play(json.dumps([{"hosts": "guest", "roles": [role]}])).ends(0)
            self._is_on = on
        if not on:
            self._guest.run(f"systemctl stop {UNIT} || true")  # Rather than wait for it to leave.


class Client(threading.Thread):
    """Asks the model four times a second. It is outside the guest, where nothing can freeze or end it."""

    def __init__(self, port):
        super().__init__(daemon=True)
        self._port, self._done = port, threading.Event()
        self.answered, self.failures = 0, []

    def run(self):
        while not self._done.wait(0.25):
            connection = http.client.HTTPConnection("127.0.0.1", self._port, timeout=10)
            try:
                connection.request("GET", "/")
                if set(connection.getresponse().read()) != {1}:
                    raise http.client.HTTPException("a wrong answer")
                self.answered += 1
            except (OSError, http.client.HTTPException) as error:
                self.failures.append(error)
            finally:
                connection.close()

    def stop(self):
        self._done.set()
        self.join()


class Trial:
    """One case, from the moment at which the model and a small service rest."""

    def __init__(self, guest, guard, swap):
        self._guest, self._guard = guest, guard
        self._processes, self._scopes = [], []
        guest.run("systemctl start cache" + "; swapon /swap" * swap)
        self._cursor = guest.run("journalctl --quiet -n0 --show-cursor").rpartition(" ")[2]
        self._kills, self._swapped = len(guest.oom_kills()), self._swapped_so_far()
        self.pids = self._pids()
        self.client = Client(guest.http_port)
        self.client.start()

    def first_ending(self, script):
        """Run it in a session of its own, and wait for an entry in the journal."""
        journal = self._start(f"timeout 180 {self._journal} --follow")
        self.login = self._start(f"basename $(cat /proc/self/cgroup); {script}", own_session=True)
        self._scopes += re.findall(r"^session-\w+\.scope$", self.login.stdout.readline())
        line = journal.stdout.readline()
        assert line, f"{self._guard} ended nothing"
        return json.loads(line)

    def events(self):
        entries = map(json.loads, self._guest.run(self._journal).splitlines())
        return [{"msg": each["GPUFLEET_MSG"], **json.loads(each["GPUFLEET_DETAILS"])} for each in entries]

    def oom_kills(self):
        return self._guest.oom_kills()[self._kills :]

    def swapped_mib(self):
        """All that has gone to swap, which is at least as much as was ever there at once."""
        return self._swapped_so_far() - self._swapped

    def assert_all_else_lives(self):
        frozen = "grep -rlx 1 --include=cgroup.freeze /sys/fs/cgroup"
        wait_for(lambda: not self._guest.run(frozen, check=False), "the thaw", 20)
        answered = self.client.answered
        wait_for(lambda: self.client.failures or self.client.answered > answered + 8, "more answers")
        assert (self.client.failures, self.oom_kills(), self._pids()) == ([], [], self.pids)

    def close(self):
        self.client.stop()
        units = " ".join(("runaway", "earlyoom", *self._scopes))
        self._guest.run(f"systemctl stop {units} || true; rm -f /dev/shm/copy; swapoff --all")
        for process in self._processes:
            process.kill()
            process.wait()

    @property
    def _journal(self):
        return f"journalctl --quiet --all -o json --after-cursor='{self._cursor}' {ENDINGS[self._guard]}"

    def _start(self, script, own_session=False):
        argv = self._guest.command(script, own_session)
        self._processes.append(subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True))
        return self._processes[-1]

    def _pids(self):
        """With the watcher's own, which its watchdog must not have had to restart."""
        names = ("model", "cache", UNIT)
        return dict(zip(names, self._guest.run(f"systemctl show --value -p MainPID {' '.join(names)}").split()))

    def _swapped_so_far(self):
        return int(self._guest.run("grep -w pswpout /proc/vmstat").split()[1]) >> 8


@pytest.fixture(scope="module")
def watcher(booted, tmp_path_factory):
    booted.run(f"fallocate -l {SWAP_MIB}MiB /swap; chmod 600 /swap; mkswap /swap; truncate -s 1500MiB /weights")
    booted.write("/etc/systemd/system/cache.service", f"[Service]\nType=notify\nExecStart={HOLD} {FOR_EVER} anon:20\n")
    watcher = Watcher(booted, tmp_path_factory.mktemp("watcher"))
    yield watcher
    watcher.turn(on=False)
    booted.run("systemctl stop cache")


@pytest.fixture
def under(watcher, guest):
    trials = []

    def under(guard, swap=False):
        watcher.turn(on=guard == "watcher")
        trials.append(Trial(guest, guard, swap))
        return trials[-1]

    yield under
    for trial in trials:
        trial.close()


@pytest.fixture
def hot_cache(watcher, guest):
    """File cache that counts as available, though the kernel would rather swap than give it up."""
    properties = "-p Type=notify -p Slice=-.slice -p MemoryMin=500M"
    guest.run("dd if=/weights iflag=nocache count=0")  # A page stays charged to whoever read it first.
    guest.run(f"systemd-run --quiet --collect --unit=reader {properties} {HOLD} {FOR_EVER} file:420")
    yield
    guest.run("systemctl stop reader")


def victim_of(entry):
    return re.sub(r"(?<=pid )\d+|(?<=session-)\w+", "N", json.loads(entry["GPUFLEET_DETAILS"])["victim"])


@on_every_case
def test_the_watcher_ends_the_runaway_and_the_model_answers_throughout(under, record_property, case, swap):
    trial, (script, expected) = under("watcher", swap), RUNAWAYS[case]
    victim = victim_of(trial.first_ending(script))
    record_property("ended", (case + ", with swap" * swap, "watcher", victim))
    assert victim == expected
    assert trial.login.stdout.read().split() == (["status", "137", "lived"] if case == "session" else [])
    trial.assert_all_else_lives()
    (event,) = trial.events()
    assert (event["why"], event["spared"]) == ("took_too_much", ["unit model.service"]), event
    assert trial.swapped_mib() < SWAP_MIB / 2


def test_while_memavailable_hovers_the_runaway_dies_long_before_swap_is_full(under, hot_cache):
    trial = under("watcher", swap=True)
    assert victim_of(trial.first_ending(RUNAWAYS["service"][0])) == SERVICE
    trial.assert_all_else_lives()
    (event,) = trial.events()
    assert (event["available"] > LEVEL_MIB << 20, "had gone to swap" in event["msg"]) == (True, True), event
    assert 0 < trial.swapped_mib() < SWAP_MIB / 2


def test_a_large_file_that_is_only_mapped_and_read_ends_nothing(under, guest):
    trial = under("watcher")
    assert guest.run(f"{AS_A_SERVICE} --pipe {HOLD} 3 file:1500") == "holding"
    trial.assert_all_else_lives()
    assert trial.events() == []


@on_every_case
def test_earlyoom_ends_the_largest_process_which_is_the_model(under, guest, record_property, case, swap):
    trial = under("earlyoom", swap)
    start_earlyoom(guest, LEVEL_MIB, runaway_is_anonymous=case != "copy")
    pid, name = re.search(r'process (\d+) uid \d+ "(.*?)"', trial.first_ending(RUNAWAYS[case][0])["MESSAGE"]).groups()
    victim = "the model" if pid == trial.pids["model"] else name
    record_property("ended", (case + ", with swap" * swap, "earlyoom", victim))
    assert victim == "the model"
