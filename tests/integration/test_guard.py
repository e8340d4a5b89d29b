import json
import os
import signal

from lab.host import wait_for
from support.serving import gpu_pids

GIB = 1 << 30
GROWER = "gpu-hold -g 13352 60000"  # 14 GB a second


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
    wait_for(lambda: not spark.run("ls /sys/fs/cgroup/system.slice | grep gpufleet-job", check=False), "the unit")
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


def test_env_is_never_shown(controller, spark):
    good, bad = (
        guarded(controller, "-v", cmd="printenv A", env=env).ends() for env in (["A=b c", "KEY=s3cret"], ["s3cret"])
    )
    assert (good.result["stdout"], bad.failure) == ("b c", "env: its value is not a mapping such as {MAX_JOBS: 4}")
    assert "s3cret" not in good.output + bad.output
