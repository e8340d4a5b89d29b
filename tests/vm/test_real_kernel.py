"""The main job on a real kernel: 2 GiB of real memory, of which a model holds 1.2, half of that as shared memory.

The kernel must kill nothing during any test but the last.

It uses software emulation, so it needs no KVM. The image is kept in `.build/vm`, and all the tests share one guest.
"""

import json
import re

import pytest
from vm.programs import FOR_EVER, HOLD

from lab.host import wait_for
from support.controller import Controller
from support.vacating import outcomes, state
from support.watching import UNIT

LEAVE = f"systemd-run --quiet --collect --unit=leftover -p Type=notify {HOLD} {FOR_EVER}"
# How to leave it, what the refusal says of it, and how to end it.
LEFTOVERS = {
    "anonymous": (
        f"{LEAVE} anon:900",
        r"python3 \(pid \d+, user root, unit leftover\.service\) with 0\.9 GiB",
        "systemctl stop leftover",
    ),
    "shared": (
        f"{LEAVE} shared:900",
        r"python3 \(pid \d+, user root, unit leftover\.service\) with 0\.9 GiB; shared memory and tmpfs with 0\.9 GiB",
        "systemctl stop leftover",
    ),
    "tmpfs": (
        "fallocate -l 900MiB /dev/shm/weights",
        r"the file /dev/shm/weights with 0\.9 GiB",
        "rm /dev/shm/weights",
    ),
}


@pytest.fixture
def controller(guest, tmp_path):
    controller, kills = Controller(tmp_path), guest.oom_kills()
    controller.add("guest", guest, gpufleet_units="model", gpufleet_headroom="150MiB", gpufleet_max_load=0)
    controller.variables.update(gpufleet_read_timeout=120)
    yield controller
    controller.close()
    assert guest.oom_kills() == kills


def serves(guest):
    return guest.run("systemctl is-active model", check=False) == "active"


def vacate(controller, body, **options):
    controller.write("body.yml", json.dumps(body))
    variables = {f"vacate_{name}": value for name, value in {"tasks": "body.yml", **options}.items()}
    return controller.play(
        json.dumps([{"hosts": "guest", "roles": [{"role": "gpufleet.admission.vacate", **variables}]}])
    )


def await_restore(guest):
    wait_for(lambda: state(guest)["record"] is None, "the host to restore itself", 300)
    assert serves(guest)


def test_the_gate_refuses_beside_the_model_and_admits_without_it(guest, controller):
    result = controller.adhoc("guest", "admit", "need_memory=900MiB").ends(2).result
    assert (result["reasons"], result["occupant"]["name"]) == (["occupied", "memory_short"], "model.service")
    guest.run("systemctl stop model")
    assert controller.adhoc("guest", "admit", "need_memory=900MiB").ends(0).result["verdict"] == "unoccupied"


def test_a_vacate_runs_a_build_that_would_not_fit_beside_the_model_and_restores(guest, controller):
    build = {
        "name": "build",
        "gpufleet.admission.guarded_command": {"cmd": f"{HOLD} 2 anon:900", "need_memory": "1GiB"},
    }
    result = vacate(controller, [build], need_memory="1GiB").ends(0).results("build")["guest"]
    assert (result["stdout"], round(result["peak_memory"] / 2**30, 1)) == ("holding", 0.9)
    assert (serves(guest), outcomes(guest)[0]) == (True, ("restored", "bracket"))


@pytest.mark.parametrize("kind", LEFTOVERS)
def test_a_leftover_blocks_the_restore_until_it_is_gone(guest, controller, kind):
    leave, named, end = LEFTOVERS[kind]
    (failure,) = vacate(controller, [{"ansible.builtin.raw": leave}], settle_timeout=20).ends(2).failure
    assert failure.startswith(
        "guest: The workloads stay down: they need 1.2 GiB plus 0.1 GiB of headroom, and the host has"
    )
    assert re.search(f"Memory is held by {named}", failure), failure
    tries = "journalctl --quiet --since=-30s --unit='gpufleet-restore-*' --grep='stay down'"
    wait_for(lambda: guest.run(tries, check=False), "the host to try by itself", 120)
    assert not serves(guest)
    guest.run(end)
    await_restore(guest)


def test_a_runaway_guarded_job_dies_and_the_model_beside_it_lives(guest, controller):
    controller.hosts["guest"]["gpufleet_units"] = [{"name": "model", "memory": "600MiB"}]
    options = f"cmd='{HOLD} {FOR_EVER} growing:100' exclusive=false need_memory=100MiB"
    result = controller.adhoc("guest", "guarded_command", options).ends(2).result
    assert (result["rc"], result["abort_reason"], serves(guest)) == (137, "memory", True)
    assert 50 << 20 < result["lowest_available"] < 150 << 20


@pytest.mark.parametrize("how", ["power cut", "soft reboot"])
def test_a_boot_in_mid_vacate_restores(guest, controller, how):
    boot = guest.run("cat /proc/sys/kernel/random/boot_id")
    controller.adhoc("guest", "pair_vacated", "state=vacated").ends(0)
    assert not serves(guest)
    if how == "power cut":
        guest.cut_power()
        guest.power_on()
    else:
        guest.run("systemctl soft-reboot", check=False)
    wait_for(lambda: serves(guest), "the model", 600)
    await_restore(guest)
    assert outcomes(guest)[0] == ("restored", "boot")
    assert (guest.run("cat /proc/sys/kernel/random/boot_id") == boot) == (how == "soft reboot")


def test_a_job_may_pin_its_memory_and_outlives_needrestart(guest, controller):
    controller.hosts["guest"]["gpufleet_units"] = []
    script = "ulimit -l; touch /up; until [ -e /go ]; do sleep 0.5; done"
    run = controller.adhoc("guest", "guarded_command", f"cmd='sh -c \"{script}\"'")
    wait_for(lambda: guest.run("ls /up", check=False), "the job", 300)
    guest.run(f"systemd-run --quiet --unit=control -p Type=notify {HOLD} {FOR_EVER} anon:1")
    before = guest.run("systemctl show --value -p MainPID control")
    guest.run("python=$(realpath /usr/bin/python3); cp -p $python /usr/bin/new; mv /usr/bin/new $python")
    guest.run("needrestart -l -r a")
    assert guest.run("systemctl show --value -p MainPID control; touch /go") != before
    assert run.ends(0).result["stdout"] == "unlimited"


def test_control_without_the_collection_the_same_start_is_an_oom_kill(guest):
    earlier = len(guest.oom_kills())
    guest.run(f"systemctl stop {UNIT} || true")  # It stays on for a while after a job.
    guest.run(f"systemctl stop model; {LEFTOVERS['shared'][0]}; systemctl start model || true")
    killed = wait_for(lambda: guest.oom_kills()[earlier:], "the kernel's log")
    guest.run("systemctl stop leftover || true")
    assert "python3" in killed
