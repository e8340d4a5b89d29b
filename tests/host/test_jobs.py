"""The command's jobs: detached, listed, followed and cancelled."""

import pytest

from lab.host import wait_for
from support.fleets import NASTY, TAMED
from support.serving import gpu_pids, stray
from support.shell import PAUSE, ended


def events(shell):
    return [(entry["event"], entry["details"].get("name")) for entry in shell.json("history")["entries"]]


def test_jobs_that_wait_for_an_occupant_run_in_order_and_each_wait_is_logged_once(shell, spark):
    pid = stray(spark, "2000")
    ids = [shell.detach(name, f"echo {name} >>/ran; echo out of {name}") for name in "abc"]
    spark.run("systemctl kill --signal=KILL gpufleet-queue")
    jobs = shell.json("jobs")["jobs"]
    assert [(job["id"], job["place"]) for job in jobs] == list(zip(ids, (1, 2, 3)))
    assert all(job["msg"].startswith(f"Occupied by GPU process gpu-hold (pid {pid},") for job in jobs)
    assert events(shell) == [("waiting", name) for name in "abc"]
    following = shell.start("logs -f c")
    assert following.stderr.readline().startswith("gpufleet: waiting: Occupied by GPU process")
    spark.run(f"kill {pid}")
    done = ended(following)
    assert (done.returncode, done.stdout, done.stderr[:33]) == (0, "out of c\n", "gpufleet: The job exited 0 after ")
    assert (spark.run("cat /ran").split(), shell.states()) == (list("abc"), [(name, "done") for name in "cba"])
    assert [each for each in events(shell) if each[0] != "waiting"] == [
        (event, name) for name in "abc" for event in ("granted", "job_ended")
    ]
    assert spark.run("find /run/gpufleet/jobs -type f ! -name done ! -name ending") == ""


def test_cancel_ends_a_job_that_runs_or_waits_and_the_next_goes_on(shell, spark):
    running = shell.detach("train", "exec gpu-hold 2000", "--holder ci")
    wait_for(lambda: gpu_pids(spark), "the job")
    waiting, foreground = shell.detach(NASTY, "touch /ran"), shell.start("run --name here --wait 1h -- touch /ran")
    way = f"Wait for it, use another host, or end it with gpufleet cancel {running}."
    line = foreground.stderr.readline()
    assert line.startswith(f"gpufleet: waiting: Occupied by the job train ({running}) of ci, which holds 2.0 GiB")
    assert line.endswith(f"{way}\n")
    shell.detach("last", "echo at last")
    table = shell.run("jobs", user="svc")
    assert [line.split()[1:4] for line in table.stdout.splitlines()[1:2]] == [["train", "running", "ci"]]
    assert (f"{waiting}  {TAMED}  waiting #1" in table.stdout, "\x1b" in table.stdout) == (True, False)
    assert table.stderr == "gpufleet: warning: Only root sees the jobs that have ended; use sudo.\n"
    refused = shell.run("cancel train", user="svc")
    assert (refused.returncode, refused.stderr) == (4, "gpufleet: cancel: needs root: use sudo\n")
    assert shell.run(f"cancel {waiting}").stdout == f"Cancelled {TAMED}, which was waiting.\n"
    assert shell.run("cancel here").stdout == "Cancelled here, which was waiting.\n"
    done = ended(foreground)
    assert (done.returncode, done.stderr.splitlines()[-1]) == (
        75,
        "gpufleet: It was cancelled by root while it waited.",
    )
    assert shell.run("cancel train").stdout == "Cancelled train, which was running.\n"
    assert (gpu_pids(spark), shell.run("logs -f last").stdout) == (set(), "at last\n")
    assert {job["name"]: (job["state"], job["rc"], job["msg"][:30]) for job in shell.json("jobs")["jobs"][1:]} == {
        "train": ("aborted", 137, "The job was cancelled by root."),
        NASTY: ("not_run", 75, "It was cancelled by root while"),
    }
    assert shell.run("cancel train").stdout == "train has ended already. The job was cancelled by root.\n"
    assert spark.run("ls /ran; systemctl list-units --plain --no-legend 'gpufleet-job-*'", check=False) == ""
    assert "\x1b" not in shell.run("history").stdout + spark.run("journalctl --all --identifier=gpufleet")


def test_a_detached_job_gives_up_is_refused_at_once_or_waits_on_after_a_reboot(shell, spark):
    spark.run("rm /etc/systemd/system/systemd-journal-flush.service; mkdir -p /var/log/journal; journalctl --flush")
    first = shell.detach("first", PAUSE, "--env KEY=s3cret")
    never = shell.run("run --detach --need-memory 1TiB --wait 0 -- true")
    assert (never.returncode, never.stdout, never.stderr[:23]) == (75, "", "gpufleet: memory_short:")
    brief = shell.detach("impatient", flags="--wait 2s")
    at_once = f"while [ -e /var/lib/gpufleet/queue/{brief}.json ]; do :; done; echo /var/log/gpufleet/{brief}/r*"
    assert spark.run(at_once) == f"/var/log/gpufleet/{brief}/result.json"  # Or it is listed as lost for a moment.
    assert (
        shell.run("logs -f impatient")
        .stderr.splitlines()[-1]
        .startswith("gpufleet: It gave up waiting. Queued behind the job first")
    )
    shell.detach("second", "touch /ran")
    spark.run("journalctl --sync")
    spark.power_cycle()
    assert shell.run("logs -f second").stderr.splitlines()[-1].startswith("gpufleet: The job exited 0 after ")
    assert shell.states() == [("second", "done"), ("impatient", "not_run"), ("first", "lost")]
    history = shell.json("history")
    assert list(history["gaps"].values()) == [
        [f"Job first ({first}), granted at {history['entries'][0]['time']}, was lost: the host has booted since."]
    ]
    journal = spark.run("journalctl --all --output=verbose --identifier=gpufleet")
    assert ("GPUFLEET_EVENT=granted" in journal, "s3cret" in journal, "touch" in journal) == (True, False, False)


def test_a_log_past_its_limit_is_cut_and_the_job_goes_on(shell, direct, spark):
    result = direct.succeeds("guarded_command", "name=loud max_log_size=1MiB", argv=["seq", "1000000"])
    assert (result["stdout"][-14:], result["truncated"]) == ("999999\n1000000", True)
    assert result["warnings"] == ["The start of the log was cut, since the output grew past max_log_size."]
    assert 1 << 19 <= int(spark.run(f"stat -c %s {result['log']}/stdout")) <= 1 << 20
    whole, shown = "".join(f"{number}\n" for number in range(1, 1000001)), shell.run("logs loud")
    gone = len(whole) - len(shown.stdout)
    assert shown.stdout == whole[gone:]
    assert shown.stderr.startswith(f"gpufleet: {gone} bytes of stdout are left out, since the log was cut.\n")
    small = shell.run("run --max-log-size 10KiB -- true")
    assert (small.returncode, small.stderr) == (4, "gpufleet: --max-log-size: '10KiB' is under 1MiB; 0 is no limit\n")


@pytest.mark.parametrize("change", ["replaced", "removed"])
def test_every_verb_that_waits_or_follows_goes_on_when_the_command_is(shell, direct, spark, change):
    pid = stray(spark, "2000")
    shell.detach("detached", "echo detached")
    waiting = [shell.start(line) for line in ("run --wait 5m -- echo ran", "logs -f detached", "admit --wait 5m")]
    assert [each.stderr.readline()[:30] for each in waiting] == ["gpufleet: waiting: Occupied by"] * 3
    if change == "removed":
        direct.succeeds("cli_installed", "state=absent")
    else:
        # Another interpreter's line moves every file of the archive, as another release does.
        spark.run("ln -s python3 /usr/bin/python3-other")
        direct.close()
        direct.python = "/usr/bin/python3-other"
        assert shell.install()["changed"]
    spark.run(f"kill {pid}")
    assert [(done.returncode, done.stdout.partition(":")[0]) for done in map(ended, waiting)] == [
        (0, "ran\n"),
        (0, "detached\n"),
        (0, "unoccupied"),
    ]


def test_a_supervisor_names_options_as_the_jobs_caller_knows_them(shell, direct, spark):
    pid = stray(spark, "2000")
    shell.detach("queued", "sleep 60", "--max-runtime 1s")
    spark.run(f"kill {pid}")
    told = [shell.run(line).stderr for line in ("logs -f queued", "run --max-runtime 1s -- sleep 60")]
    assert [text.splitlines()[-1] for text in told] == ["gpufleet: The job was stopped at its --max-runtime of 1s."] * 2
    in_a_play = direct.fails("guarded_command", "max_runtime=1s", argv=["sleep", "60"])
    assert in_a_play["msg"] == "The job was stopped at its max_runtime of 1s."
