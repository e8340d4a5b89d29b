"""Whether a member serves, as the watchdog asks it."""

import pytest

from lab.host import wait_for
from support.engines import MODEL, run_until_it_holds
from support.healing import COMPLETION, serve_alone
from support.serving import install, serve


def test_a_command_workload_has_its_probes_timeout_from_the_start_of_its_gpu_process(direct, spark):
    def examined(timeout):
        return direct.step("spark", "state=examined token=t", ready={"argv": ["false"], "timeout": timeout})["msg"]

    start = f"setsid -f {MODEL}"
    run_until_it_holds(spark, start)
    direct.options["workloads"] = [{"name": "model", "running": "true", "stop": "pkill -x gpu-hold", "start": start}]
    assert examined("1h") == "Still within its probe's timeout: false exited 1."
    wait_for(lambda: examined(1) == "Not ready: false exited 1.", "the timeout to pass", 20)


def test_the_metrics_show_a_hung_head_the_watchers_endings_and_a_watchdog_that_has_given_up(direct, watched, spark):
    def metrics():
        lines = (line.split() for line in spark.run("gpufleet metrics").splitlines() if not line.startswith("#"))
        found = {name.removeprefix("gpufleet_"): int(value) for name, value in lines}
        return [found[name] for name in ('serving{state="up"}', "ready", "watcher_endings_total", "watchdog_given_up")]

    serve_alone(spark)
    ready = {**COMPLETION, "timeout": 2, "headers": {"Authorization": "hunter2"}}
    direct.succeeds("cli_installed", units=[{"name": "vllm", "ready": ready}], ready=ready)
    assert (spark.run("grep -rl hunter2 /etc/gpufleet | xargs stat -c %a"), metrics()) == ("600", [1, 1, 0, 0])
    watched.watch(units="vllm")
    watched.service("hog", "gpu-hold -g 4000 1000")
    watched.ended()
    direct.step("spark", "state=given_up token=t why=Hung.", holder="the watchdog")
    spark.run("pkill -STOP -f '^python3 /opt/paired'")
    assert metrics() == [1, 0, 1, 1]


@pytest.mark.parametrize(("flags", "warns"), [("--prefer gpu-hold", True), ("--avoid '^(sshd|gpu-hold)$'", False)])
def test_the_doctor_warns_of_an_earlyoom_that_would_kill_the_model(direct, spark, flags, warns):
    serve(spark, "vllm")
    install(spark, "peer", f"Type=exec\nExecStart=earlyoom -m 1 {flags.replace('$', '$$')}")
    spark.run("systemctl start peer")
    findings = direct.call("spark", "_doctor", units="vllm")["findings"]
    assert spark.run("systemctl is-active peer") == "active"
    assert [each["code"] for each in findings if each["check"] == "killers"] == ["earlyoom"] * warns


def test_discover_offers_a_stopped_unit_that_runs_a_model(direct, spark):
    serve(spark, "vllm")
    install(spark, "coder", "ExecStart=/opt/venv/bin/vllm \\\n  serve coder")
    install(spark, "backup", "ExecStart=/usr/bin/true")
    assert direct.call("spark", "_discover")["stopped"] == ["{unit: coder.service, model: coder}"]
    assert direct.call("spark", "_discover", workloads="unit=coder model=coder")["stopped"] == []
