"""A pair that needs both of its halves, a receiver of notifications, and a watchdog on the pair's own head."""

import json
import shlex
import subprocess

from lab import programs
from lab.host import wait_for
from lab.image import ROOT
from support.manual import STANDINS
from support.serving import gpu_pids, install, serve

COMPLETION = {"url": "http://localhost:8000/v1/completions", "body": {"max_tokens": 8}}
_ASK = "import urllib.request as r; print(r.urlopen('http://{}:8000/v1/completions', b'{{}}', 2).read())"


def install_half(host, words, name="vllm", more=""):
    """It fails to start while there is a file /broken."""
    host.write("/opt/paired.py", (STANDINS / "paired.py").read_text())
    command = f"test ! -e /broken; python3 /opt/paired.py {words} & exec gpu-hold 99700"
    install(host, name, f"ExecStart=sh -ec '{command}'\n{more}")


def serve_alone(host):
    install_half(host, "head")
    host.run("systemctl start vllm")
    wait_for(lambda: answers(host), "the server")


def serve_paired(head, worker):
    """The hosts must be the first two of a `Network`."""
    for host, words in ((worker, "worker"), (head, "head 192.0.2.2")):
        install_half(host, words)
        host.run("systemctl start vllm")
    wait_for(lambda: answers(head), "the pair")


def answers(host, address="localhost"):
    return bool(host.run(f"python3 -c {shlex.quote(_ASK.format(address))}", check=False))


def history(host, prefix=""):
    """The events whose names begin so, each with its message."""
    lines = host.run("journalctl --quiet --output=json SYSLOG_IDENTIFIER=gpufleet").splitlines()
    events = [(each["GPUFLEET_EVENT"], each["GPUFLEET_MSG"]) for each in map(json.loads, lines)]
    return [each for each in events if each[0].startswith(prefix)]


class Receiver:
    def __init__(self, host, address="localhost"):
        self.host, self.url = host, f"http://{address}:9999"
        host.write("/opt/receiver.py", (STANDINS / "receiver.py").read_text())
        serve(host, "receiver", "ExecStart=python3 /opt/receiver.py")
        host.run("systemctl enable --quiet --no-reload receiver")

    def requests(self):
        return list(map(json.loads, self.host.run("cat /received", check=False).splitlines()))

    def messages(self, event=None):
        found = [json.loads(each["body"]) for each in self.requests()]
        return [each for each in found if event in (None, each["event"])]

    def texts(self, event=None):
        """Without the name of the host."""
        return [each["text"].partition(": ")[2] for each in self.messages(event)]

    def await_text(self, event):
        return wait_for(lambda: self.texts(event), f"a notification of {event}", 200)[0]


class UnattendedPair:
    """The head has Ansible and the inventory, and the third host stands for its owner's phone and its clients."""

    def __init__(self, head, worker, outside, **variables):
        self.head, self.worker, self.outside = head, worker, outside
        self.receiver = Receiver(outside, "192.0.2.3")
        serve_paired(head, worker)
        self._give_the_head_ansible()
        common = {"gpufleet_pair": ["head", "worker"], "gpufleet_units": "vllm", "gpufleet_stable_for": 0.5}
        common.update(gpufleet_trust_pid_namespace=True, ansible_python_interpreter="/usr/bin/python3")
        hosts = {
            "head": {"ansible_connection": "local", "gpufleet_ready": {**COMPLETION, "timeout": 15}},
            "worker": {"ansible_host": "192.0.2.2", "ansible_ssh_common_args": "-o ConnectTimeout=3"},
        }
        inventory = {"hosts": hosts, "vars": {**common, "gpufleet_notify": self.receiver.url, **variables}}
        head.write("/root/hosts.json", json.dumps({"all": inventory}))

    def ansible(self, words, check=True):
        variables = "HOME=/root LC_ALL=C.UTF-8 PYTHONPATH=/opt/ansible ANSIBLE_PIPELINING=true"
        return self.head.run(
            f"cd /root; {variables} python3 -m ansible playbook -i hosts.json {words} | cat", check=check
        )

    def apply(self, role, hosts="head", **variables):
        play = {"hosts": hosts, "gather_facts": False, "roles": [{"role": f"gpufleet.admission.{role}", **variables}]}
        self.head.write("/root/play.json", json.dumps([play]))
        return self.ansible("play.json")

    def install_watchdog(self):
        output = self.apply("watchdog", watchdog_target="all", watchdog_interval="5s")
        assert "failed=0" in output, output

    def await_serving(self):
        def serves():
            is_closed = all('"record": {' not in self._state(host) for host in (self.head, self.worker))
            return is_closed and answers(self.outside, "192.0.2.1")

        wait_for(serves, "the pair to serve", 400)
        assert [len(gpu_pids(host)) for host in (self.head, self.worker)] == [1, 1]

    def _state(self, host):
        return host.run("cat /var/lib/gpufleet/vacate.json", check=False)

    def _give_the_head_ansible(self):
        head, collection = self.head, "/root/.ansible/collections/ansible_collections/gpufleet/admission"
        head.run(f"cp -r {programs.from_pypi('run')} /opt/ansible; mkdir -p {collection} /root/.ssh")
        files = subprocess.check_output(["tar", "-cC", ROOT, "meta", "playbooks", "plugins", "roles"])
        subprocess.run(head.command(f"tar -xC {collection}"), input=files, check=True)
        head.run("ssh-keygen -qt ed25519 -N '' -f /root/.ssh/id_ed25519; ssh-keyscan 192.0.2.2 >/root/.ssh/known_hosts")
        self.worker.run("cat >>/etc/ssh/lab_key.pub", head.run("cat /root/.ssh/id_ed25519.pub"))
