"""One host and its shell: run --vacate, hold and switch."""

import re
import shlex

import pytest

from lab.host import wait_for
from support.direct import age
from support.serving import WORKER, gpu_pids, install, serve, stray
from support.shell import ended
from support.terminal import PROMPT
from support.vacating import outcomes, state, wait_until_closed

# The model notes each start, and whether the job was there then.
MODEL = f"ExecStartPre=sh -c 'pgrep -x job >>/together; echo start >>/starts'\n{WORKER}"
JOB = "/opt/job 40000"


@pytest.fixture
def serving(shell, spark):
    spark.run("cp /usr/local/bin/gpu-hold /opt/job")
    serve(spark, "vllm", MODEL)
    spark.run("systemctl enable --quiet --no-reload vllm")
    shell.install(units="vllm", stable_for=0.2)
    return shell


def is_back(host, starts=2):
    wait_until_closed(host)
    found = host.run("systemctl is-active vllm; cat /together; wc -l </starts; pgrep -x job", check=False)
    return found.split() == ["active", str(starts)]


def test_it_stops_the_model_runs_the_command_and_brings_the_model_back(serving, spark):
    done = serving.run("run --vacate --need-memory 48GiB -- sh -c 'systemctl is-active vllm; echo oh >&2; exit 3'")
    assert (done.returncode, done.stdout) == (3, "inactive\n")
    told = [line for line in done.stderr.splitlines() if "waiting" not in line]
    assert told[:2] == ["gpufleet: Vacant; stopped vllm.service.", "oh"]
    assert re.fullmatch(r"gpufleet: Restored vllm\.service\. Downtime: \d+s\.", told[2])
    assert (is_back(spark), len(told)) == (True, 3)
    wait_for(
        lambda: not spark.run("ls -d /var/lib/gpufleet/queue* /etc/systemd/system/*queue*", check=False), "its end"
    )
    assert serving.run("run --need-memory 48GiB -- true").returncode == 75


def test_what_cannot_work_is_refused_before_anything_stops(serving, spark):
    def refusal(line):
        done = serving.run(line)
        return done.returncode, done.stderr.removeprefix("gpufleet: ").rstrip()

    scripts = {"plain": "echo", "windows": "#!/bin/sh\r\n", "lost": "#! /opt/venv/python -u\n", "shut": "#!/bin/sh\n"}
    for name, text in scripts.items():
        spark.write(f"/opt/{name}", text)
    spark.run("cd /opt; chmod +x plain windows lost")
    assert [refusal(f"run --vacate --chdir /opt -- ./{name}") for name in ("mkae", *scripts)] == [
        (4, "'./mkae': was not found. Nothing was stopped."),
        (4, "'./plain': needs a first line such as #!/bin/sh. Nothing was stopped."),
        (4, "'./windows': has the line ends of Windows; run dos2unix on it. Nothing was stopped."),
        (4, "'./lost': begins with #!/opt/venv/python, which is not there. Nothing was stopped."),
        (4, "'./shut': is not executable; run chmod +x on it. Nothing was stopped."),
    ]
    assert refusal("run --vacat -- true") == (4, "--vacat: is not a flag of this command; did you mean --vacate?")
    assert refusal("run -- true")[1].endswith("with gpufleet run --vacate, or share the host with --no-exclusive.")
    assert refusal("run --vacate --need-memory 112GiB -- true") == (
        75,
        "The job needs 112.0 GiB, and a stop would leave room for 107.0 GiB at most. Nothing was stopped.",
    )
    assert refusal("run --vacate --chdir /nowhere -- true")[1].startswith("--chdir: '/nowhere' is not the full path")
    assert refusal("run --vacate --need-memory 1TiB -- true")[0] == 75
    pid = stray(spark, "2000")
    code, msg = refusal("run --vacate -- true")
    assert (code, f"(pid {pid}," in msg, msg.endswith("Nothing was stopped.")) == (75, True, True)

    serving.install(pair=["spark-1", "spark-2"], owned_by="team", subject="team")
    pair = (
        "This host is one of the pair spark-1, spark-2, which only Ansible drives: ansible-playbook gpufleet.admission."
    )
    reason = shlex.quote("reason='new disks'")
    assert [refusal(line) for line in ("hold --duration 2h --open --reason 'new disks'", "switch coder")] == [
        (
            75,
            f"""{pair}hold -e target=spark-1 -e subject=team -e duration=2h -e open=true -e {reason}""",
        ),
        (75, f"{pair}switch -e target=spark-1 -e subject=team -e to=coder"),
    ]
    words = shlex.split(refusal("run --vacate -- ls 'a b'")[1].partition("drives: ")[2])
    assert words[1::2] == [
        "gpufleet.admission.build_image", "target=spark-1", "subject=team", "vacate=true", """argv='["ls", "a b"]'""",
    ]  # fmt: skip
    assert (spark.run("cat /starts"), spark.run("cat /var/lib/gpufleet/vacate.json", check=False)) == ("start", "")


def test_a_model_whose_stop_is_interrupted_does_not_block_its_own_restore(shell, spark):
    serve(spark, "vllm", f"{MODEL}\nExecStop=sleep 4")
    shell.install(units="vllm", stable_for=0.2)
    process = shell.start("hold --duration 2h --reason firmware")
    wait_for(lambda: spark.run("systemctl is-active vllm", check=False) == "deactivating", "the stop")
    spark.run("pkill -INT -f '^[^ ]*python.*gpufleet hold'")
    done = ended(process)
    assert (done.returncode, done.stderr.splitlines()[-1]) == (130, "gpufleet: Restored vllm.service.")
    assert (is_back(spark), "stay down" in done.stderr) == (True, False)
    assert spark.run("journalctl --quiet -o cat GPUFLEET_EVENT=restore_blocked") == ""


def test_ctrl_c_in_the_stop_for_a_job_says_that_the_model_comes_back(shell, spark):
    serve(spark, "vllm", f"{MODEL}\nExecStop=sleep 4")
    shell.install(units="vllm", stable_for=0.2)
    process = shell.start("run --vacate -- touch /ran")
    wait_for(lambda: spark.run("systemctl is-active vllm", check=False) == "deactivating", "the stop")
    spark.run("pkill -INT -f '^[^ ]*python.*gpufleet run'")
    done = ended(process)
    assert (done.returncode, done.stderr.splitlines()[-1]) == (
        130,
        "gpufleet: The job has left the queue. The host brings back vllm.service by itself.",
    )
    wait_for(lambda: is_back(spark), "the model")
    assert spark.run("ls /ran", check=False) == ""
    assert [each["msg"] for each in shell.json("history")["entries"] if each["event"] == "vacate"] == [
        "Stopping vllm.service for 'gpufleet run --vacate', until its jobs have ended."
    ]


@pytest.mark.parametrize("how", ["Ctrl-C", "a dropped connection", "SIGKILL", "a power cut"])
def test_however_the_command_ends_the_model_serves_again_and_never_beside_the_job(serving, spark, how):
    terminal = serving.terminal()
    terminal.type(f"sudo gpufleet run --vacate --need-memory 48GiB -- {JOB}\r")
    terminal.expect("Vacant; stopped vllm.service.")
    wait_for(lambda: gpu_pids(spark), "the job")
    if how == "Ctrl-C":
        terminal.type("\x03")
        assert "gpufleet: The job was told to stop.\n" in terminal.expect("gpufleet: Restored vllm.service.")
        terminal.expect(PROMPT)
        assert terminal.exit_code() == 137
    elif how == "a power cut":
        spark.power_cycle()
    else:
        terminal.drop() if how == "a dropped connection" else serving.signal("KILL", "--vacate")
        wait_for(lambda: not spark.run("pgrep -f '[g]pufleet run'", check=False), "the command to end")
        spark.run("systemctl kill --signal=KILL gpufleet-queue; sleep 3")
        assert spark.run("pgrep -cx job; systemctl is-active vllm", check=False).split() == ["1", "inactive"]
        spark.run("pkill -x job")
    assert is_back(spark)
    assert [each[0] for each in outcomes(spark)] == ["restored"]


def test_three_queued_jobs_share_one_outage_which_outlasts_the_deadline(serving, spark):
    serving.install(deadline="12s")
    waiting = serving.detach("plain", "touch /plain")
    first = serving.start(
        "run --vacate --name a -- sh -c 'echo a >>/ran; echo on; until [ -e /go ]; do sleep 0.1; done'"
    )
    assert first.stdout.readline() == "on\n"
    for name in "bc":
        serving.detach(name, f"systemctl is-active vllm >>/ran; echo {name} >>/ran; sleep 2", "--vacate")
    spark.run("sleep 14; touch /go")
    done = ended(first)
    assert done.returncode == 0
    assert re.search(
        r"The model stays down for (2 more jobs|1 more job), and then comes back by itself\.$", done.stderr
    )
    serving.run("logs -f c")
    assert (is_back(spark), spark.run("cat /ran /plain", check=False).split()) == (
        True,
        ["a", "inactive", "b", "inactive", "c"],
    )
    assert (len(outcomes(spark)), serving.json("jobs")["jobs"][0]["id"]) == (1, waiting)


def test_the_end_of_a_hold_waits_for_a_job_with_vacate(serving, spark):
    serving.run("hold --duration 1h")
    serving.detach("long", "until [ -e /go ]; do sleep 0.1; done", "--vacate")
    wait_for(lambda: serving.states() == [("long", "running")], "the job")
    for _twice in range(2):
        age(spark)
        wait_for(lambda: serving.json("status")["vacate"]["seconds_left"] > 30, "the deadline to move")
    spark.run("touch /go")
    assert serving.run("logs -f long").stderr.startswith("gpufleet: The job exited 0 after ")
    age(spark, 60)
    assert is_back(spark)
    assert "Now held" not in serving.run("history").stdout


def test_a_model_that_does_not_come_back_is_the_commands_failure_and_shows_no_log(serving, spark):
    spark.write(
        "/etc/systemd/system/fails.service",
        "[Service]\nExecStart=sh -c 'echo hunter2; test ! -e /broken && exec sleep inf'\n",
    )
    spark.run("systemctl start fails")
    serving.install(units="vllm fails")
    done = serving.run("run --vacate -- touch /broken")
    assert (done.returncode, done.stderr.splitlines()[-1]) == (
        69,
        "gpufleet: Not restored: fails.service is failed. The host tries again; sudo gpufleet restore shows the log.",
    )
    assert "hunter2" not in done.stderr + spark.run("cat /run/gpufleet/queue.restored; journalctl -u gpufleet-queue")
    spark.run("rm /broken")
    assert (serving.run("restore").stdout, is_back(spark)) == ("Restored vllm.service, fails.service.\n", True)


def test_a_hold_is_its_holders_unless_it_is_open_and_lasts_through_a_reboot(serving, spark):
    serving.add_members()
    short = serving.run("hold --duration 5")
    assert (short.returncode, short.stderr) == (
        4,
        "gpufleet: --duration: '5' is under a minute; give it a unit, as in 30m or 4h\n",
    )
    done = serving.run("hold --duration 2h --reason fine-tuning")
    assert re.fullmatch(r"Held until \S+; stopped vllm\.service\.\n", done.stdout), done
    assert serving.run("run --vacate -- echo own").stdout == "own\n"
    refused = serving.run("run -- echo hers", "ana")
    assert (refused.returncode, refused.stderr[:70]) == (
        75,
        "gpufleet: occupied: Occupied by a hold by root for 'fine-tuning', open",
    )
    serving.detach("waits", "echo hers", user="ana")
    assert serving.run("hold --duration 1h --open").returncode == 0
    assert serving.run("logs -f waits", "ana").stdout == "hers\n"
    spark.power_cycle()
    wait_for(lambda: serving.run("admit", "ben").returncode == 0, "the open hold to admit")
    assert "open to everybody's jobs" in serving.run("status", "ben").stdout
    age(spark)
    assert is_back(spark)


@pytest.fixture
def models(shell, spark):
    serve(spark, "chat")
    spark.run("systemctl enable --quiet --no-reload chat; touch /coder-is-ready")
    install(spark, "coder")
    install(spark, "broken", "ExecStart=sh -c 'echo hunter2; exit 1'")
    entries = [{"unit": name, "model": name} for name in ("chat", "coder", "broken")]
    entries[1]["ready"] = {"argv": ["test", "-e", "/coder-is-ready"]}
    shell.install(workloads=entries, stable_for=0.2)
    return shell


def serves(host):
    words = host.run("systemctl is-active chat coder broken", check=False).split()
    return [name for name, word in zip(("chat", "coder", "broken"), words) if word == "active"]


def test_switch_serves_the_named_model_and_rolls_back_from_a_broken_one(models, spark):
    done = models.run("switch coder")
    assert re.fullmatch(r"Switched to coder\. Downtime: \d+s\.\n", done.stdout), done
    assert (serves(spark), models.run("switch coder").stdout) == (["coder"], "Already serves coder.\n")
    unknown = models.run("switch codr")
    assert (unknown.returncode, unknown.stderr) == (
        4,
        "gpufleet: switch: 'codr' is no model of this host; the models are chat, coder, broken\n",
    )
    broken = models.run("switch broken")
    assert (broken.returncode, "hunter2" in broken.stderr, serves(spark)) == (1, True, ["coder"])
    assert broken.stderr.splitlines()[-1].startswith("gpufleet: Rolled back to coder.service.")

    models.add_members(group_may_vacate=True)
    hers = models.run("switch broken", "ana")
    assert (hers.returncode, "hunter2" in hers.stderr, "Rolled back" in hers.stderr) == (1, False, True)
    assert (models.run("switch chat", "ana").returncode, serves(spark)) == (0, ["chat"])
    assert state(spark)["outcomes"][0]["holder"] == "ana"


@pytest.mark.parametrize("signal", ["INT", "KILL", pytest.param("HUP", marks=pytest.mark.long)])
def test_a_switch_that_is_cut_short_leaves_a_model_serving(models, spark, signal):
    spark.run("rm /coder-is-ready")
    process = models.start("switch coder")
    wait_for(lambda: serves(spark) == ["coder"], "the trial")
    spark.run(f"pkill -{signal} -f '^[^ ]*python.*gpufleet switch'")
    if signal == "HUP":
        spark.run("touch /coder-is-ready")
    assert ended(process).returncode == {"INT": 130, "KILL": -9, "HUP": 0}[signal]
    wait_until_closed(spark)
    assert (serves(spark), spark.run("ls /run/gpufleet/caller-*", check=False)) == (
        ["coder" if signal == "HUP" else "chat"],
        "",
    )
