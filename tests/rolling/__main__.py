"""python -m rolling: follow the runbook under load, and then once more without its drain."""

import collections
import json
import os
import re
import shlex
import shutil
import statistics
import subprocess
import sys
from pathlib import Path

import yaml

from lab import image as lab_image
from lab.host import rack, renew, wait_for
from lab.network import Network
from support.engines import script
from support.serving import WORKER, install

from . import image

PAGE = (lab_image.ROOT / "docs/runbook.md").read_text().partition("\n## A rolling upgrade\n")[2]
FILES = dict(re.findall(r"```\w+\n(?:#!.*?\n)?# (\S+)\n(.*?)```", PAGE, re.DOTALL))
COMMANDS = re.search(r"```sh\n(ansible.*?)```", PAGE, re.DOTALL)[1].replace("\\\n", "").splitlines()
FOLDER = lab_image.ROOT / ".build/rolling"
SPARKS, BALANCER = rack(0), rack(1)[0]
SERVER = "/opt/llama/bin/llama-server --model $MODEL --host 0.0.0.0 --port 8000 --metrics -t 1 -np 6 -c 16384"
HEAD = (
    f"Nice=10\nEnvironmentFile=/etc/default/llama\nExecStart=sh -c 'gpu-hold 99700 & exec {SERVER}'\nTimeoutStopSec=10"
)


def start_serving():
    for host, service in zip(SPARKS, (HEAD, WORKER) * 2):
        host.write("/etc/default/llama", "MODEL=/opt/models/v1.gguf\n")
        script(host, "/usr/local/bin/lb", FILES["/usr/local/bin/lb"])
        install(host, "llama", service)
        host.run("systemctl enable --no-reload --now llama")
    ask = "python3 -c 'import urllib.request as r; print(r.urlopen(\"http://localhost:8000/health\").status)'"
    wait_for(lambda: all(head.run(ask, check=False) for head in SPARKS[::2]), "the model servers")
    BALANCER.write("/etc/haproxy/haproxy.cfg", FILES["/etc/haproxy/haproxy.cfg"])
    BALANCER.write("/clients.py", Path(__file__).with_name("clients.py").read_text())
    BALANCER.run("systemctl start haproxy; systemd-run -qu clients -p StandardOutput=append:/sent python3 /clients.py")


def write_files(drains):
    shutil.rmtree(FOLDER, ignore_errors=True)
    (FOLDER / "host_vars").mkdir(parents=True)
    inventory = yaml.safe_load(FILES["hosts.yml"])
    if not drains:
        del inventory["serving"]["children"]["heads"]["vars"]["gpufleet_drain"]
    (FOLDER / "hosts.yml").write_text(yaml.safe_dump(inventory))
    (FOLDER / "patch.yml").write_text(FILES["patch.yml"])
    for number, host in enumerate(SPARKS, 1):
        (FOLDER / f"host_vars/spark-{number}.json").write_text(json.dumps(host.connection()))


def requests():
    return [json.loads(line) for line in BALANCER.run("cat /sent", check=False).splitlines()]


def upgrade(drains):
    """Returns what became of each request."""
    write_files(drains)
    renew([*SPARKS, BALANCER], image.IMAGE)
    with Network([*SPARKS, BALANCER]):
        start_serving()
        wait_for(lambda: any(each["long"] for each in requests()), "the first long completion", 300)
        boots = [host.pid for host in SPARKS]
        for command in COMMANDS:
            env = {**os.environ, "ANSIBLE_DISPLAY_SKIPPED_HOSTS": "false"}
            subprocess.run(shlex.split(command), cwd=FOLDER, env=env, stdin=subprocess.DEVNULL, check=True)
        assert not set(boots) & {host.pid for host in SPARKS}, "a host was not rebooted"
        BALANCER.run("touch /stop")
        wait_for(lambda: BALANCER.run("systemctl is-active clients", check=False) != "active", "the clients", 330)
    sent = requests()
    assert (sent[0]["model"], sent[-1]["model"]) == ("v1.gguf", "v2.gguf"), "the new weights do not serve"
    return sent


def report(title, sent):
    """Returns how many failed."""
    errors = collections.Counter(each["error"] for each in sent if each["error"])
    long = [each["seconds"] for each in sent if each["long"] and not each["error"]]
    print(
        f"{title}: {errors.total()} of {len(sent)} requests failed. "
        f"{len(long)} long ones were answered, in a median of {statistics.median(long):.0f} s."
    )
    for error, count in errors.most_common():
        print(f"    {count} x {error}")
    return errors.total()


def main():
    image.build()
    runs = {"With the drain": upgrade(drains=True), "Without it": upgrade(drains=False)}
    drained, control = (report(*run) for run in runs.items())
    return 0 if drained == 0 < control else "No request may fail with the drain, and some must without it."


sys.exit(main())
