"""The one process that keeps the queue."""

import json

import pytest

from lab.host import wait_for
from support.serving import WORKER, serve, stray, suspend
from support.shell import PAUSE, ended


def test_one_process_keeps_all_and_a_job_past_the_limit_is_refused_at_once(shell, spark):
    pid = stray(spark, "2000")
    ids = [shell.detach(name, f"echo {name} >>/ran", f"--need-memory {size}GiB") for size, name in enumerate("abc", 1)]
    urgent = shell.detach("urgent", "echo urgent >>/ran", "--priority 5")
    assert (
        spark.run("systemctl list-units --plain --no-legend 'gpufleet-queue*' | cut -d' ' -f1")
        == "gpufleet-queue.service"
    )
    assert spark.run("stat -c %a /var/lib/gpufleet/queue /var/lib/gpufleet/queue/*.json").split() == [
        "700",
        *["600"] * 4,
    ]
    assert [job["id"] for job in shell.json("jobs")["jobs"]] == [urgent, *ids]

    suspend(spark, "gpufleet-queue")
    spark.run("cd /var/lib/gpufleet/queue; seq -f %g.json 995 | xargs touch")
    shell.detach("last", "echo last >>/ran")
    full = shell.run("run --detach --name late -- true")
    assert (full.returncode, full.stderr) == (
        75,
        "gpufleet: The queue is full, with 1000 jobs. Wait for some to start, or cancel some.\n",
    )
    spark.run(f"cd /var/lib/gpufleet/queue; seq -f %g.json 994 | xargs rm; kill {pid}")
    spark.run("systemctl kill --signal=CONT gpufleet-queue")
    shell.run("logs -f last")
    assert (spark.run("cat /ran").split(), shell.json("status")["waiters"]) == (["urgent", *"abc", "last"], [])


def test_a_command_that_waits_takes_its_job_along_when_it_ends(shell, spark):
    pid = stray(spark, "2000")
    commands = {name: shell.start(f"run --wait 1h -- touch /ran-{name}") for name in ("INT", "KILL", "HUP", "stays")}
    assert {each.stderr.readline()[:30] for each in commands.values()} == {"gpufleet: waiting: Occupied by"}
    for name in ("INT", "KILL", "HUP"):
        shell.signal(name, f"ran-{name}")
    assert [ended(commands[name]).returncode for name in ("INT", "KILL", "HUP")] == [130, -9, -1]
    wait_for(lambda: len(shell.json("jobs")["jobs"]) == 1, "them to leave the queue")
    spark.run(f"kill {pid}")
    assert (ended(commands["stays"]).returncode, spark.run("ls /ran-*")) == (0, "/ran-stays")


@pytest.mark.parametrize("starter", ["a slow unit", "a timer"])
def test_after_a_reboot_the_jobs_wait_for_the_workloads_that_start_at_boot(shell, spark, starter):
    serve(spark, "vllm", WORKER)
    late = (
        "sleep 4; systemctl start vllm"
        if starter == "a slow unit"
        else "systemd-run --on-active=6 --timer-property=AccuracySec=1 systemctl start vllm"
    )
    spark.write("/etc/systemd/system/late.service", f"[Service]\nType=oneshot\nExecStart=sh -c '{late}'\n")
    spark.run("systemctl add-wants --quiet --no-reload multi-user.target late.service")
    shell.install(units="vllm")
    ids = [shell.detach(name, f"echo {name} >>/ran") for name in "ab"]
    spark.power_cycle()
    wait_for(lambda: spark.run("systemctl is-active vllm", check=False) == "active", "the model")
    wait_for(lambda: shell.json("jobs")["jobs"][0]["msg"].startswith("Occupied by unit vllm.service"), "the queue")
    assert ([job["id"] for job in shell.json("jobs")["jobs"]], spark.run("cat /ran", check=False)) == (ids, "")
    spark.run("systemctl stop vllm")
    shell.run("logs -f b")
    assert spark.run("cat /ran").split() == ["a", "b"]


def test_a_variable_is_passed_by_its_name_and_a_job_has_one_name(shell, spark):
    script = "'echo $TOKEN; ps axww | grep -c s3[c]ret'"
    line = f"gpufleet run --user svc --chdir / --env TOKEN -- sh -c {script}"
    assert spark.run(f"TOKEN=s3$(echo cret) {line}", check=False).split() == ["s3cret", "0"]
    assert spark.run(f"SUDO_USER=ops {line} 2>&1", check=False) == (
        "gpufleet: --env: TOKEN is not set; sudo passes it on with --preserve-env=TOKEN"
    )
    named = shell.detach("train", PAUSE, "--label 'run 7' --no-exclusive --need-memory 1GiB")
    bare = shell.run(f"run --detach --no-exclusive --need-memory 1GiB -- sh -c '{PAUSE}'").stdout.strip()
    status, jobs = (shell.run(verb).stdout for verb in ("status", "jobs"))
    assert (f"job {named} train (root)" in status, f"job {bare} (root)" in status, "job-" in status) == (
        True,
        True,
        False,
    )
    assert [line.split()[:2] for line in jobs.splitlines()[1:3]] == [[named, "train"], [bare, "-"]]


def test_the_ledgers_order_counts_where_commands_have_reached_the_queue_in_another(shell, direct, spark):
    direct.succeeds("lease", "name=whole holder=ci")
    first, _second = (shell.detach(name, f"echo {name} >>/ran") for name in "ab")
    spark.run(f"""sed -i 's/"since": /&9/' /var/lib/gpufleet/queue/{first}.json; systemctl restart gpufleet-queue""")
    direct.succeeds("lease", "name=whole holder=ci state=absent")
    shell.run("logs -f b")
    assert spark.run("cat /ran").split() == ["a", "b"]


def test_a_job_whose_product_appears_while_it_waits_is_not_run(shell, spark):
    pid = stray(spark, "2000")
    for name in ("first", "second"):
        shell.detach(name, f"echo {name} >>/made", "--creates /made")
    third = shell.start("run --json --wait 1h --creates /made -- sh -c 'echo third >>/made'")
    wait_for(lambda: len(shell.states()) == 3, "its place")
    spark.run(f"kill {pid}")
    done = ended(third)
    assert (done.returncode, json.loads(done.stdout)["msg"]) == (0, "Nothing was run, since /made exists.")
    wait_for(lambda: sorted(shell.states()) == [("first", "done"), ("second", "done")], "the two to be over")
    assert (spark.run("cat /made"), shell.json("status")["waiters"]) == ("first", [])


def test_a_job_that_cannot_be_started_at_its_turn_is_listed_as_not_run(shell, spark):
    pid = stray(spark, "2000")
    shell.detach("build", "touch /ran")
    spark.run(f"mount --bind -o ro /etc/systemd/system /etc/systemd/system; kill {pid}")
    wait_for(lambda: shell.states() == [("build", "not_run")], "the job to be given up")
    assert "The job could not be started: " in shell.run("logs -f build").stderr
    assert (spark.run("ls /ran", check=False), shell.leases()) == ("", {})
