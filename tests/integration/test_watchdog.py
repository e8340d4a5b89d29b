"""One round of the watchdog at a time: whom it restarts, and when it gives up."""

import pytest

from lab import programs
from lab.host import wait_for
from lab.image import PROGRAMS
from lab.network import Network
from support.healing import COMPLETION, Receiver, answers, history, serve_alone, serve_paired
from support.serving import gpu_pids, serve, stray
from support.vacating import started_at, state

GIVEN_UP = "The watchdog has given up on {}, after 3 restarts, until somebody runs gpufleet.admission.restart."

STREAMING_CLIENT = """
import json, os, sys, urllib.request
body = json.dumps({"prompt": "a", "max_tokens": int(sys.argv[1]), "stream": True}).encode()
for line in urllib.request.urlopen("http://localhost:8000/v1/completions", body):
    if b"[DONE]" in line or (b"choices" in line and os.path.exists("/enough")):
        print("served")
        break
"""


def a_round(controller, *flags):
    return controller.playbook("restart", "-e", "target=all only_unready=true", *flags)


@pytest.fixture
def served(controller, spark):
    serve_alone(spark)
    ready = {**COMPLETION, "timeout": 4}
    controller.variables.update(gpufleet_units="vllm", gpufleet_stable_for=0.2, gpufleet_ready=ready)
    return spark


def test_a_busy_model_is_left_alone_and_a_hung_one_is_restarted_beside_a_notebook(controller, served):
    notebook, since = stray(served, "2048", user="ops"), started_at(served, "vllm")
    served.write("/slow", "600")
    assert a_round(controller).ends(0).result["msg"] == "spark: Busy: its probe has no answer yet, but its tokens move."
    assert started_at(served, "vllm") == since
    served.run("rm /slow; pkill -STOP -f '^python3 /opt/paired'")
    run = a_round(controller).ends(0)
    assert f"The GPU process gpu-hold (pid {notebook}) was left running." in run.output
    assert (started_at(served, "vllm") > since, answers(served)) == (True, True)
    assert (notebook in gpu_pids(served), len(gpu_pids(served)), state(served)["record"]) == (True, 2, None)
    assert [text for _event, text in history(served, "watchdog")] == [
        "The watchdog restarts this host (try 1 of 3). "
        "spark: Not ready: http://localhost:8000 gave no answer within 4s."
    ]


def test_a_model_that_cannot_start_is_given_up_after_three_tries_with_one_notification(controller, served):
    receiver = Receiver(served)
    controller.variables["gpufleet_notify"] = [{"url": receiver.url, "events": "watchdog_gave_up"}]
    served.run("touch /broken; systemctl kill --signal=KILL vllm")
    for _try in range(3):
        assert "Not restored: vllm.service is failed." in a_round(controller).ends(2).failure[0]
    why = "spark: Not restored: vllm.service is failed."
    for _round in range(2):
        assert a_round(controller).ends(2).failure == f"{GIVEN_UP.format('spark')} {why}"
    assert [event for event, _text in history(served, "watchdog")] == ["watchdog_restart"] * 3 + ["watchdog_gave_up"]
    receiver.await_text("watchdog_gave_up")
    assert receiver.texts() == [f"{GIVEN_UP.format('this host')} {why}"]
    assert "THE WATCHDOG HAS GIVEN UP" in controller.playbook("status").ends(0).output

    served.run("rm /broken")
    controller.playbook("restart", "-e", "target=all").ends(0)
    assert (answers(served), state(served)["watchdog"]["has_given_up"]) == (True, False)
    assert state(served)["watchdog"]["restarts"] == []


@pytest.mark.long
def test_two_watchdogs_restart_a_pair_once_and_a_lost_member_is_told_of_once(controller, boot):
    head, worker, outside = hosts = boot("head", "worker", "outside")
    del controller.hosts["outside"]
    with Network(hosts):
        serve_paired(head, worker)
        receiver = Receiver(outside, "192.0.2.3")
        controller.variables.update(gpufleet_units="vllm", gpufleet_stable_for=0.2, gpufleet_pair=["head", "worker"])
        controller.variables["gpufleet_notify"] = receiver.url
        controller.hosts["head"]["gpufleet_ready"] = {**COMPLETION, "timeout": 5}
        assert a_round(controller).ends(0).result["msg"] == "worker: Ready. head: Ready."
        worker.run("systemctl restart vllm")
        for run in [a_round(controller) for _watchdog in range(2)]:
            run.ends(0)
        assert [[event for event, _text in history(host)] for host in (head, worker)] == [
            ["watchdog_restart", "vacate", "restore"]
        ] * 2
        assert answers(head)

        worker.cut_power()
        for _round in range(2):
            a_round(controller).ends(2)
        told = "The watchdog cannot help the pair head, worker. worker cannot be reached."
        assert (receiver.await_text("watchdog_stuck"), history(head, "watchdog_stuck")) == (
            told,
            [("watchdog_stuck", told)],
        )


@pytest.mark.long
def test_a_real_llama_server_is_left_alone_while_saturated_and_restarted_once_stopped(controller, spark):
    """With the probe's own 20 minutes, so that only the two minutes without progress can end the wait."""
    import numpy
    from rolling.image import write_model

    server = programs.llama_server()
    write_model(PROGRAMS / "llama/model.gguf", numpy.random.default_rng(1))
    flags = "--model /opt/programs/llama/model.gguf --port 8000 --metrics --parallel 1 --threads 1 --ctx-size 32768"
    serve(spark, "vllm", f"TimeoutStopSec=2\nExecStart={server} {flags}")
    ready = {"url": "http://localhost:8000/v1/completions", "body": {"prompt": "a", "max_tokens": 1}}
    controller.variables.update(gpufleet_units="vllm", gpufleet_ready=ready)
    spark.write("/opt/ask.py", STREAMING_CLIENT)
    wait_for(lambda: spark.run("python3 /opt/ask.py 1", check=False), "the server")
    since = started_at(spark, "vllm")
    for number in range(3):
        spark.run(f"systemd-run --quiet --unit=client-{number} sh -c 'python3 /opt/ask.py 30000 >>/fates 2>&1'")
    assert a_round(controller).ends(0).result["msg"] == "spark: Busy: its probe has no answer yet, but its tokens move."
    assert spark.run("cat /fates; touch /enough") == ""
    wait_for(lambda: not spark.run("systemctl list-units --plain --no-legend 'client-*'"), "the completions")
    assert (spark.run("cat /fates").split(), started_at(spark, "vllm")) == (["served"] * 3, since)

    spark.run("systemctl kill --signal=STOP vllm")
    a_round(controller).ends(0)
    assert history(spark, "watchdog")[0][1].endswith("gave no answer, and made no progress, for 2m.")
    assert (started_at(spark, "vllm") > since, spark.run("python3 /opt/ask.py 1")) == (True, "served")
