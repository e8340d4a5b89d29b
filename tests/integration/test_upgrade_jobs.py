"""This code takes over the leases, jobs and waiters of the real code of release 0.2.0, which goes on beside it."""

import json
import shlex
import signal

import pytest

from lab.host import wait_for
from support.old_release import RELEASE_0_2, old_release
from support.shell import ended

INSTALL = "\n    - ansible.builtin.include_role: {name: gpufleet.admission.cli}"
SHARED = "--no-exclusive --need-memory 2GiB"
TRAIN = "echo started; until [ -e /go ]; do sleep 0.1; done; echo finished"


@pytest.fixture
def old(controller, tmp_path):
    controller.variables["gpufleet_holder"] = "team"
    return old_release(controller, tmp_path, RELEASE_0_2)


def detach(shell, flags, script):
    return shell.json(f"run --detach {flags} -- sh -c {shlex.quote(script)}")["job"]


def upgrade(controller):
    assert controller.play(f"- hosts: spark\n  tasks:{INSTALL}").ends(0).result["changed"]


def stored_waiters(host):
    return json.loads(host.run("cat /run/gpufleet/leases.json"))["state"]["waiters"]


def endings(shell):
    return {job["name"]: (job["state"], job["rc"]) for job in shell.json("jobs")["jobs"]}


def test_its_lease_jobs_and_waiters_are_seen_whole_and_end_as_they_should(controller, shell, spark, old):
    old(f"{INSTALL}\n    - gpufleet.admission.lease: {{name: plain, exclusive: false, need_memory: 1GiB, ttl: 1h}}")
    ids = [
        detach(shell, f"--name train --label model {SHARED}", TRAIN),
        detach(shell, f"--name spare {SHARED}", "sleep 900"),
        detach(shell, "--name doomed", "touch /ran"),
        detach(shell, "--name next --label evaluate", "echo at last"),
    ]
    upgrade(controller)

    behind = (
        "Queued behind the lease plain of team and 2 more, and this request cannot share. Wait, or use another host."
    )
    for seen in (controller.adhoc("spark", "lease_info").ends(0).result, shell.json("status")):
        assert [(each["name"], each["holder"], each["granted"]["memory"], each["jobs"]) for each in seen["leases"]] == [
            ("plain", "team", 1 << 30, []),
            ("train", "team", 2 << 30, ids[:1]),
            ("spare", "team", 2 << 30, ids[1:2]),
        ]
        assert [(each["name"], each["waits_for"]) for each in seen["waiters"]] == [("doomed", behind), ("next", behind)]
    assert [(job["id"], job["state"], job["label"], job["msg"]) for job in shell.json("jobs")["jobs"]] == [
        (ids[0], "running", "model", ""),
        (ids[1], "running", None, ""),
        (ids[2], "waiting", None, behind),
        (ids[3], "waiting", "evaluate", behind),
    ]
    assert shell.run("logs train").stdout == "started\n"

    renewal = controller.adhoc("spark", "lease", "name=plain exclusive=false need_memory=1GiB ttl=5h").ends(0).result
    assert (renewal["renewed"], shell.leases()["plain"]["seconds_left"] > 17000) == (True, True)
    assert shell.run("cancel doomed").stdout == "Cancelled doomed, which was waiting.\n"
    wait_for(lambda: not spark.run(f"systemctl list-units --no-legend 'gpufleet-queue-{ids[2]}*'"), "its unit to end")
    assert shell.run("cancel spare").stdout == "Cancelled spare, which was running.\n"
    release = controller.adhoc("spark", "lease", "name=plain state=absent").ends(0).result
    assert release["msg"] == "Released the lease plain."

    spark.run("touch /go")
    assert (shell.run("logs -f next").stdout, shell.run("logs train").stdout) == ("at last\n", "started\nfinished\n")
    wait_for(lambda: not shell.leases(), "the last job's lease to end")
    assert endings(shell) == {
        "train": ("done", 0),
        "spare": ("aborted", 137),
        "doomed": ("not_run", 75),
        "next": ("done", 0),
    }
    assert (spark.run("ls /ran", check=False), shell.json("status")["waiters"]) == ("", [])


def test_no_place_and_no_cancel_is_lost_when_its_waiter_writes_the_ledger(controller, shell, spark, old):
    old(INSTALL)
    detach(shell, "--name train", TRAIN)
    detach(shell, "--name first", "echo first >>/ran")
    older = shell.start("run --name older --wait 1h -- sh -c 'echo older >>/ran'")
    assert older.stderr.readline().startswith("gpufleet: waiting: Queued behind the job train")
    upgrade(controller)
    stopped = shell.start("run --name stopped --wait 1h -- sh -c 'echo stopped >>/ran'")
    assert stopped.stderr.readline().startswith("gpufleet: waiting: Queued behind the job train")
    detach(shell, "--name last --label evaluate", "echo last >>/ran")
    shell.signal("STOP", "stopped")
    spark.run("systemctl stop gpufleet-queue.service")

    for name in ("older", "stopped"):
        assert shell.run(f"cancel {name}").stdout == f"Cancelled {name}, which was waiting.\n"
    wait_for(lambda: not any("note" in each for each in stored_waiters(spark)), "the old waiter to drop the new keys")
    assert [(job["name"], job["label"], job["place"]) for job in shell.json("jobs")["jobs"][1:3]] == [
        ("first", None, 1),
        ("last", "evaluate", 2),
    ]
    spark.run("systemctl start gpufleet-queue.service; touch /go")
    shell.run("logs -f last")
    stopped.send_signal(signal.SIGCONT)  # To nsenter, which has stopped with the command and passes it on.
    assert [(done.returncode, done.stderr.splitlines()[-1]) for done in map(ended, (older, stopped))] == [
        (75, "gpufleet: It was cancelled by root while it waited."),
        (75, "gpufleet: It was cancelled by root while it waited."),
    ]
    assert spark.run("cat /ran").split() == ["first", "last"]
