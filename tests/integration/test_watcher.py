"""The watcher through real Ansible: its role, what the fleet's reports say of it, and a body's plain task."""

import json

from support.serving import serve
from support.watching import FAST, leaving

ROLE = json.dumps([{"hosts": "all", "roles": ["gpufleet.admission.watcher"]}])


def test_the_role_has_the_host_watched_and_the_reports_say_so(controller, shell, watched):
    serve(watched.host, "vllm", f"ExecStart=/usr/local/bin/gpu-hold {leaving(2.4)}")
    controller.variables.update(gpufleet_units="vllm", gpufleet_watch="loud")
    assert controller.play(ROLE).ends(2).failure == (
        "watch: 'loud' is not one of kill, report and off (from the variable gpufleet_watch)"
    )
    assert ('gpufleet_watched{mode="kill"} 0' in shell.run("metrics").stdout, shell.json("status")["watcher"]) == (
        True,
        None,
    )
    del controller.variables["gpufleet_watch"]
    runs = [controller.play(ROLE, *flags).ends(0) for flags in (["--check"], [], [])]
    assert [run.result["changed"] for run in runs] == [True, True, False]

    watched.service("leak", "gpu-hold -g 500 1")
    msg = watched.ended()["msg"]
    assert 'gpufleet_watched{mode="kill"} 1' in shell.run("metrics").stdout
    table = " ".join(shell.run("status", user="svc").stdout.split())
    assert (" watched " in table, table.endswith(msg)) == (True, True)
    assert [entry["msg"] for entry in shell.json("history")["entries"] if entry["event"] == "ended"] == [msg]
    assert "watcher ok The watcher is on always, and ends the culprit." in " ".join(shell.run("doctor").stdout.split())
    watched.host.run("systemctl stop gpufleet-watcher")
    assert "watcher warning The watcher should be on, and is not." in " ".join(shell.run("doctor").stdout.split())


def test_a_plain_task_of_the_body_that_grows_without_end_dies_and_the_play_is_told(alone, watched):
    serve(watched.host, "vllm")
    run = alone.run(f"- {{name: body, ansible.builtin.command: gpu-hold -g {FAST} {leaving(30)}}}").ends(2)
    assert run.results("body")["spark"]["rc"] == -9
    assert watched.ended()["msg"] in " ".join(run.output.split())
    alone.assert_as_before()
