"""The cutover of docs/runbook.md, as written. With no Docker here, a drop-in replaces the unit's commands."""

import json
import re
import shlex

import pytest

from lab.image import ROOT
from support.serving import IDLE, WORKER, http_server, serve
from support.vacating import outcomes, running

PAGE = (ROOT / "docs/runbook.md").read_text().partition("\n## A rolling upgrade\n")[0]


@pytest.mark.long
def test_runbooks_files_and_commands_cut_the_pair_over(controller, boot):
    hosts = boot("spark-1", "spark-2")
    for name, text in re.findall(r"```\w+\n# (\S+)\n(.*?)```", PAGE, re.DOTALL):
        controller.write(name, text)
    for name, host in zip(controller.hosts, hosts):
        controller.write(f"host_vars/{name}.json", json.dumps(host.connection()))
        serve(host, "docker", IDLE)
        serve(host, "vllm-v1", unit="Requires=docker.service")
        host.run("systemctl enable --no-reload vllm-v1")
        http_server(host)
        start = "ExecStart=sh -c 'python3 /opt/server.py & exec gpu-hold 99700'" if name == "spark-1" else WORKER
        emptied = "ExecStartPre=\nExecStart=\nExecStop=\nExecStopPost="
        host.write("/etc/systemd/system/vllm-v2.service.d/lab.conf", f"[Service]\n{emptied}\n{start}\n")

    commands = [line for block in re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL) for line in block.splitlines()]
    before, cutover, after, restore = (controller.start(*shlex.split(command)).ends(0) for command in commands)

    assert "vllm-v1.service 97.4 GiB" in before.result["msg"][1]
    assert "spark-1: Cut over to vllm-v2.service." in cutover.output
    assert json.loads(hosts[0].run("cat /posted"))[0] == {"model": "chat", "prompt": "Hi", "max_tokens": 1}
    assert cutover.results("Ask the head for a longer answer")["spark-1"]["status"] == 200
    assert "--node-rank 1 --headless" in hosts[1].run("cat /etc/systemd/system/vllm-v2.service")
    assert "vllm-v2.service 97.4 GiB" in after.result["msg"][1]
    assert "last vacate cut over" in after.result["msg"][2]
    assert re.findall(r"(spark-\d) +: ok=\d+ +changed=(\d+)", restore.output) == [("spark-1", "0"), ("spark-2", "0")]
    for host in hosts:
        assert {unit for unit in running(host) if "vllm" in unit} == {"vllm-v2.service"}
        assert host.run("systemctl is-enabled vllm-v1 vllm-v2") == "disabled\nenabled"
        assert outcomes(host) == [("cut_over", "bracket")]
