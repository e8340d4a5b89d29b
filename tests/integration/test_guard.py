import json
import os
import signal

from lab.host import wait_for
from support.serving import gpu_pids, stray
from support.shell import ended

GIB = 1 << 30
GROWER = "gpu-hold -g 13352 60000"  # 14 GB a second
TRAINER = """
import os, signal, time
held = bytearray(b"x") * (256 << 20)
for _worker in range(20):
    if os.fork() == 0:
        signal.pause()
signal.signal(signal.SIGTERM, lambda *_: (time.sleep(1), print("saved"), exit()))
print("up", flush=True)
signal.pause()
"""


def guarded(controller, *flags, keywords=None, **options):
    task = {"gpufleet.admission.guarded_command": options, **(keywords or {})}
    return controller.play(json.dumps([{"hosts": "spark", "tasks": [task]}]), *flags)


def result_on(host):
    return json.loads(wait_for(lambda: host.run("cat /var/log/gpufleet/*/result.json", check=False), "the result"))


def test_a_job_growing_at_14_gb_a_second_is_killed_in_time_with_the_controller_gone(controller, spark):
    script = f"setsid -f sleep 999; touch /up; until [ -e /go ]; do sleep 0.1; done; {GROWER} & wait"
    run = guarded(controller, argv=["sh", "-c", script], need_memory="48GiB", on_abort=["touch", "/told"])
    wait_for(lambda: spark.run("ls /up", check=False), "the job")
    os.killpg(run.process.pid, signal.SIGKILL)
    spark.run("kill -KILL $(cat /sys/fs/cgroup/user.slice/*/session-*.scope/cgroup.procs)")
    spark.run("touch /go")
    ending = result_on(spark)
    assert 2 * GIB < int(spark.run("cat /var/lib/gpulab/lowest")) * 1024 < 6.1 * GIB
    assert (ending["rc"], ending["cause"], ending["on_abort_rc"], spark.run("ls /told")) == (137, "memory", 0, "/told")
    assert ending["why"].endswith("under abort_below of 6.1 GiB.")
    assert (gpu_pids(spark), spark.run("pgrep -x sleep", check=False)) == (set(), "")
    wait_for(lambda: not spark.run("ls /sys/fs/cgroup/system.slice | grep gpufleet", check=False), "the unit")
    assert controller.adhoc("spark", "admit").ends(0).result["promised"] == 0


def test_the_result_says_why_and_sets_the_peak_beside_the_need(controller, shell):
    run = guarded(controller, cmd=GROWER, need_memory="48GiB", abort_below="40GiB").ends(2)
    result = run.result
    assert (result["rc"], result["aborted"], result["abort_reason"]) == (137, True, "memory")
    assert result["msg"].endswith("under abort_below of 40.0 GiB.")
    assert result["declared_memory"] == 48 * GIB < 73 * GIB < result["peak_memory"] < result["suggested_memory"]
    assert "The declared need of 48.0 GiB was too low" in run.output

    both = 'python3 -c \'import os; held = bytearray(b"x") * (200 << 20); os.system("timeout 2 gpu-hold 9000")\''
    result = shell.json(f"run --no-exclusive --need-memory 48GiB -- {both}")
    assert (result["peak_gpu_memory"], result["suggested_memory"]) == (9000 << 20, 11 * GIB)
    assert 9200 << 20 < result["peak_memory"] < 9250 << 20
    assert shell.json("run --need-memory 12GiB -- sh -c 'timeout 1 gpu-hold 9000 || :'")["warnings"] == []
    assert shell.json("run --need-memory 100GiB --abort-below 20GiB -- true", 75)["verdict"] == "memory_short"


def test_on_abort_runs_once_on_every_abnormal_end_and_no_job_outlives_its_watcher(shell, spark):
    told = "--on-abort \"sh -c 'printenv CUDA_VISIBLE_DEVICES >>/told'\""
    watcher = "systemctl kill --kill-whom=main --signal={} {}"
    endings = {
        "The job was killed because its watcher died.": lambda: spark.run(watcher.format("KILL", shell.job_unit())),
        "The job was told to stop.": lambda: shell.signal("INT", "gpu-hold"),
        "The job died of signal 9.": lambda: spark.run("pkill -KILL -x gpu-hold"),
    }
    for why, end in endings.items():
        job = shell.job(told)
        end()
        done = ended(job)
        assert (done.returncode, done.stderr, gpu_pids(spark), shell.leases()) == (137, f"gpufleet: {why}\n", set(), {})
    assert shell.json(f"run {told} --max-runtime 0.3 -- sleep 99", 137)["abort_reason"] == "max_runtime"
    assert shell.json(f"run {told} -- sh -c 'setsid -f gpu-hold 1; exit 3'", 3)["on_abort_rc"] is None
    assert (spark.run("cat /told").split(), gpu_pids(spark)) == (["0"] * 4, set())

    job = shell.job("")
    spark.run(watcher.format("STOP", shell.job_unit()))
    assert (ended(job).stderr, gpu_pids(spark)) == ("gpufleet: The job was killed because its watcher died.\n", set())


def test_words_variables_and_names_arrive_unchanged_and_reach_no_log(controller, spark):
    odd = ["$HOME", "${HOME}", "%n", "%%", ";", "a\nb", "", " 'q\" \\", "-x", "naïve", "*", "s3cret"]
    show = "import json, os, sys; print(json.dumps([sys.argv[1:], dict(os.environ), os.getcwd(), os.getuid()]))"
    name = "a b;%n $HOME/../x\ny"
    spark.run("mkdir '/tmp/%n $dir'")
    options = {"env": {"ODD": "\n".join(odd), "a.b": 1}, "chdir": "/tmp/%n $dir", "name": name, "holder": name}
    keywords = {"environment": {"FROM_PLAY": "%n"}, "async": 60, "poll": 1}
    result = (
        guarded(controller, argv=["python3", "-c", show, *odd], user="svc", keywords=keywords, **options).ends(0).result
    )
    argv, env, cwd, uid = json.loads(result["stdout"])
    assert (argv, cwd, uid) == (odd, "/tmp/%n $dir", int(spark.run("id -u svc")))
    assert [env[key] for key in ("ODD", "a.b", "FROM_PLAY", "HOME")] == ["\n".join(odd), "1", "%n", "/home/svc"]
    assert (result["name"], result["holder"], "NOTIFY_SOCKET" in env) == (name, name, False)
    assert spark.run("journalctl | grep -c s3cret; grep -rl s3cret /run/gpufleet /var/lib/gpufleet", check=False) == "0"
    assert spark.run("stat -c %a /var/log/gpufleet /run/gpufleet/jobs").split() == ["700", "700"]


def test_output_is_capped_and_the_whole_log_is_kept_for_a_bounded_time(controller, shell, spark):
    assert guarded(controller, "--check", cmd="touch /ran").ends(0).result["msg"] == "The command would run."
    assert guarded(controller, cmd="true", user="nobody2").ends(2).failure == "user: there is no user nobody2"
    assert spark.run("ls /ran /var/lib/gpufleet", check=False) == ""
    result = guarded(controller, argv=["sh", "-c", "seq 200000; echo oops >/dev/stderr"], user="svc").ends(0).result
    assert (len(result["stdout"]), result["stdout"][-6:], result["truncated"]) == (65535, "200000", True)
    assert (result["stderr"], spark.run(f"wc -l <{result['log']}/stdout")) == ("oops", "200000")
    assert len(shell.run("run -- seq 200000").stdout.split()) == 200000

    running = shell.job("")
    assert spark.run("grep log /etc/tmpfiles.d/gpufleet.conf") == "d /var/log/gpufleet 0700 root root 7d"
    spark.run("sleep 1.1; sed s/7d/1s/ /etc/tmpfiles.d/gpufleet.conf | systemd-tmpfiles --clean -")
    assert spark.run("cat /var/log/gpufleet/*/stdout") == running.first_line.strip()


def test_a_login_inside_the_job_is_measured_and_killed_with_it(shell, spark):
    login = "su - svc -c 'exec setsid -w gpu-hold {}'"
    result = shell.json(f"run --no-exclusive --need-memory 1G --abort-below 100G -- {login.format('-g 8000 1')}", 137)
    assert (result["abort_reason"], result["peak_gpu_memory"] > GIB, gpu_pids(spark)) == ("memory", True, set())
    job = shell.job("", login.format(1000))
    assert "session-" in spark.run(f"cat /proc/{min(gpu_pids(spark))}/cgroup")
    wait_for(
        lambda: str(min(gpu_pids(spark))) in spark.run("cat /run/gpufleet/jobs/*/escaped", check=False), "the note"
    )
    spark.run(f"systemctl kill --kill-whom=main --signal=KILL {shell.job_unit()}")
    assert (ended(job).returncode, gpu_pids(spark)) == (137, set())


def test_forks_that_share_pages_keep_their_promise_and_a_wrapped_job_gets_its_grace(shell, spark):
    spark.write("/opt/train.py", TRAINER)
    job = shell.job("--no-exclusive --need-memory 10GiB", "sh -c 'python3 /opt/train.py; echo end'")
    assert 10 * GIB - (330 << 20) < shell.json("admit", 1)["promised"] < 10 * GIB - (250 << 20)
    shell.signal("TERM", "train")
    assert ended(job).stdout == "saved\n"


def test_a_good_job_ends_well_whatever_happens_around_it(shell, spark):
    firsts = [shell.start("run --no-exclusive --need-memory 1G -- echo ran") for _job in range(4)]
    assert [(done.returncode, done.stdout) for done in map(ended, firsts)] == [(0, "ran\n")] * 4

    told = "--on-abort 'touch /told'"
    crash = "sh -c 'echo crash >/var/lib/gpulab/fault; sleep 2; rm /var/lib/gpulab/fault'"
    result = shell.json(f"run {told} --gpu-source nvml --no-exclusive --need-memory 1G -- {crash}")
    assert (result["peak_memory"], result["warnings"]) == (
        None, ["The job's own peak is unknown, since the process that asked the GPU driver died."],
    )  # fmt: skip

    spark.run("mount -t tmpfs -o size=2m,mode=755 small /run/gpufleet")
    assert shell.json(f"run {told} -- sh -c 'cat /dev/zero >/run/gpufleet/fill; exit 0'")["aborted"] is False
    spark.run("umount /run/gpufleet")

    reexec = 'systemd-run "--property=ExecStartPre=sh -c \'systemctl daemon-reexec; sleep 1\'" "$@"'
    spark.write("/usr/local/bin/systemd-run", f"#!/bin/sh\n/usr/bin/{reexec} || {{ touch /lost; exit 1; }}")
    spark.run("chmod +x /usr/local/bin/systemd-run")
    assert shell.json(f"run {told} -- sh -c 'echo ran; exit 3'", 3)["stdout"] == "ran"
    assert spark.run("ls /lost /told", check=False) == "/lost"


def test_a_kill_names_whoever_took_the_memory_and_on_abort_runs_in_the_jobs_folder(controller, shell, spark):
    job = shell.job("--name mine --need-memory 2GiB --chdir /tmp --on-abort 'touch told'")
    assert controller.adhoc("spark", "lease", "name=mine state=absent").ends(0).result["msg"] == (
        f"The lease mine ends with its running job. To cancel that, run systemctl stop {shell.job_unit()} on the host."
    )
    pid = stray(spark, "110000")
    ending = json.loads(ended(job) and spark.run("ls /tmp/told >&2; cat /var/log/gpufleet/*/result.json"))
    assert ending["why"].endswith(
        f"That memory is not the job's own: it is held by gpu-hold (pid {pid}, user root, unit stray.scope) "
        "with 107.4 GiB."
    )
    assert (ending["peak"]["memory"] or 0) < GIB + (100 << 20)


def test_a_logout_that_would_take_shared_memory_is_warned_of_and_env_is_never_shown(controller, shell, spark):
    assert shell.json("run --user svc -- true")["warnings"] == []
    spark.run("systemd-run --unit=login -p User=svc -p PAMName=login sleep infinity")
    wait_for(lambda: spark.run("ls -d /run/user/$(id -u svc)", check=False), "the login")
    assert shell.json("run --user svc -- true")["warnings"] == [
        "When svc logs out, systemd deletes their shared memory, the job's too. Run loginctl enable-linger svc."
    ]
    spark.run("loginctl enable-linger svc")
    assert shell.json("run --user svc -- true")["warnings"] == []
    good, bad = (
        guarded(controller, "-v", cmd="printenv A", env=env).ends() for env in (["A=b c", "KEY=s3cret"], ["s3cret"])
    )
    assert (good.result["stdout"], bad.failure) == ("b c", "env: its value is not a mapping such as {MAX_JOBS: 4}")
    assert "s3cret" not in good.output + bad.output
