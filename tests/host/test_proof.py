"""Running is not serving: a workload must take the GPU again, and in doubt its start runs."""

import pytest
import yaml

from lab.host import wait_for
from lab.image import ROOT
from support.direct import age
from support.direct_vacate import DirectRunner, once_told
from support.engines import MODEL, holds_the_model, run_until_it_holds, script
from support.serving import IDLE, gpu_pids, install, serve
from support.vacating import outcomes, problem_of, state, wait_until_closed

UNLESS_BROKEN = f"ExecStart=sh -c 'while [ -e /broken ]; do sleep 0.1; done; exec {MODEL}'"
SERVER = "bash -c 'exec -a llama-server gpu-hold 99700'"
LLAMA = {
    "name": "llama",
    "running": "pgrep -f llama-server",
    "stop": "pkill -x gpu-hold",
    "start": f"setsid -f {SERVER}",
}


def never_back(what, entry, heading="Not restored"):
    return (
        f"spark: {heading}: {what} runs, but has had no GPU process within 2s. If it loads its model only at the first "
        f"request, list it as {{{entry}, on_demand: true}}."
    )


def test_a_unit_that_never_takes_the_gpu_again_fails_its_restore_unless_it_is_on_demand(listing, spark):
    serve(spark, "vllm", UNLESS_BROKEN)
    vacate = listing({"unit": "vllm", "start_timeout": 2})
    entry = vacate.in_body()
    spark.run("touch /broken")
    assert entry.finish().failure[0] == never_back("vllm.service", "unit: vllm.service") + " The record stays open."
    assert (state(spark)["record"]["obstacle"], spark.run("systemctl is-active vllm")) == (["not_proven"], "active")
    assert listing({"unit": "vllm", "on_demand": True}).restore().failure == []
    assert gpu_pids(spark) == set()


def test_the_restore_waits_for_a_model_that_is_slow_to_take_the_gpu(listing, spark):
    serve(spark, "vllm", UNLESS_BROKEN)
    entry = listing({"unit": "vllm"}).in_body(waiting=once_told("has no GPU process", spark, "rm -f /broken"))
    spark.run("touch /broken")
    entry.succeeds()
    assert len(gpu_pids(spark)) == 1


def test_the_hosts_own_restore_takes_the_same_proof(listing, spark):
    serve(spark, "vllm", UNLESS_BROKEN)
    listing({"unit": "vllm", "start_timeout": 1}).in_body()
    spark.run("touch /broken")
    age(spark)
    assert "on_demand: true" in problem_of(spark)
    spark.run("rm /broken")
    assert holds_the_model(spark)
    assert listing({"unit": "vllm"}).restore().failure == []


def test_a_probe_proves_its_own_workload_and_no_other(listing, spark):
    serve(spark, "chat", UNLESS_BROKEN.replace("99700", "50000"))
    serve(spark, "embed", UNLESS_BROKEN.replace("99700", "9000"))
    probe, embed = {"argv": ["true"]}, {"unit": "embed", "start_timeout": 2}
    entry = listing({"unit": "chat", "ready": probe}, embed).in_body(ready=probe)
    spark.run("touch /broken")
    assert entry.finish().failure[0].startswith(never_back("embed.service", "unit: embed.service"))
    assert listing({**embed, "ready": probe}).restore().failure == []


@pytest.mark.parametrize("name", ["ollama", "llama-swap"])
def test_the_known_on_demand_servers_need_no_key(listing, spark, name):
    spark.run(f"cp /usr/bin/dash /opt/{name}; touch /requested")
    serve(spark, "server", f"ExecStart=/opt/{name} -c 'rm /requested && gpu-hold 40000; sleep infinity'")
    listing({"unit": "server", "start_timeout": 2}).run().succeeds()
    assert (gpu_pids(spark), outcomes(spark)) == (set(), [("restored", "bracket")])


@pytest.mark.parametrize("in_place", [False, True])
def test_a_new_version_that_never_takes_the_gpu_is_rolled_back(direct, spark, in_place):
    serve(spark, "vllm", UNLESS_BROKEN if in_place else f"ExecStart={MODEL}")
    install(spark, "next", IDLE)
    name = "vllm.service" if in_place else "next.service"
    options = {"cutover_in_place": True, "cutover_files": ["/broken"]} if in_place else {"cutover_units": "next"}
    entry = DirectRunner(direct, "cutover").in_body(start_timeout=2, **options)
    spark.run("touch /broken")
    assert entry.finish().failure[0] == never_back(name, f"unit: {name}", "The new workloads did not stay up")
    assert (outcomes(spark), holds_the_model(spark)) == ([("rolled_back", "bracket")], True)


@pytest.mark.parametrize("who", ["the role", "the host"])
def test_a_running_command_that_exits_7_keeps_nothing_down(listing, spark, who):
    script(spark, "/opt/is-up.sh", "pgrep -x gpu-hold || exit 7")
    run_until_it_holds(spark, LLAMA["start"])
    entry = listing({**LLAMA, "running": "/opt/is-up.sh"}).in_body()
    assert gpu_pids(spark) == set()
    if who == "the role":
        entry.succeeds()
    else:
        age(spark)
        wait_until_closed(spark)
    assert holds_the_model(spark)


@pytest.mark.parametrize("fence", [True, False])
def test_a_running_command_that_a_tail_fools_keeps_nothing_down(listing, spark, fence):
    run_until_it_holds(spark, LLAMA["start"])
    script(spark, "/opt/stop.sh", "echo stop >>/stops; pkill -x gpu-hold || true")
    entry = listing({**LLAMA, "stop": "/opt/stop.sh"}).in_body(fence=fence)
    spark.run("touch /llama-server.log; systemd-run --quiet --unit=colleague tail -f /llama-server.log")
    if fence:
        wait_for(lambda: spark.run("wc -l </stops") == "2", "the fence")
        spark.run("sleep 3")  # It sweeps once a second.
        assert spark.run("wc -l </stops") == "2"
        run_until_it_holds(spark, LLAMA["start"])
        wait_for(lambda: not gpu_pids(spark), "the fence to stop a real start")
    entry.succeeds()
    assert (holds_the_model(spark), spark.run("systemctl is-active colleague")) == (True, "active")
    assert spark.run("ls /run/gpufleet/commands | grep doubt || true") == ""


def test_a_model_that_the_body_has_started_is_left_as_it_is(listing, spark):
    run_until_it_holds(spark, LLAMA["start"])
    entry = listing(LLAMA).in_body(fence=False)
    pid = run_until_it_holds(spark, LLAMA["start"])
    entry.succeeds()
    assert gpu_pids(spark) == {pid}


def test_a_start_that_brings_back_no_model_fails_and_a_corrected_one_runs(listing, spark):
    run_until_it_holds(spark, LLAMA["start"])
    idle = "setsid -f bash -c 'exec -a llama-server sleep infinity'"
    entry = listing({**LLAMA, "stop": "pkill -f llama-server", "start": idle, "start_timeout": 2}).in_body()
    assert entry.finish().failure[0].startswith(never_back("workload llama", "name: llama"))
    assert listing({**LLAMA, "stop": "pkill -f llama-server"}).restore().failure == []
    assert (holds_the_model(spark), spark.run("pgrep -cf '^llama-server'")) == (True, "1")


def test_a_new_start_that_launches_the_server_and_exits_1_is_rolled_back(direct, spark):
    script(spark, "/opt/up.sh", LLAMA["start"])
    run_until_it_holds(spark, "/opt/up.sh")
    cutover = DirectRunner(direct, "cutover")
    direct.options.update(units=None, workloads=[{**LLAMA, "start": "/opt/up.sh"}])
    entry = cutover.in_body(cutover_in_place=True, cutover_files=["/opt/up.sh"])
    spark.run("echo 'sleep 0.3; exit 1' >>/opt/up.sh")
    assert entry.finish().failure[0] == (
        "spark: The new workloads did not stay up: workload llama has a start command that exited 1."
    )
    assert (outcomes(spark), holds_the_model(spark)) == ([("rolled_back", "bracket")], True)


@pytest.mark.engines
def test_the_manuals_tmux_entry_leaves_a_session_with_a_longer_name_alone(listing, spark):
    block = next(each for each in (ROOT / "docs/workloads.md").read_text().split("```") if "tmux has-session" in each)
    (workload,) = yaml.safe_load(block.removeprefix("yaml"))["gpufleet_workloads"]
    script(spark, "/opt/serve.sh", f"exec {MODEL}")
    run_until_it_holds(spark, f"runuser -u ops -- {' '.join(workload['start'])}")
    spark.run("runuser -u ops -- tmux new-session -d -s llama-download sleep infinity")
    entry = listing(workload).in_body()
    spark.run("sleep 2")  # The fence sweeps once a second.
    entry.succeeds()
    assert spark.run("runuser -u ops -- tmux list-sessions -F '#S'").split() == ["llama", "llama-download"]
