"""Running the vacate role on lab hosts, and checking that they end as they began."""

import json
import re
import textwrap

from lab.host import wait_for
from support.serving import as_user

BY_AN_OPERATOR = [("restored", "operator")]
RESTORED = [("restored", "bracket")]
LIST = "list-units --plain --no-legend --state=active,activating,deactivating --type=service,socket,timer,path,target"
# A login brings these, and so does each SSH connection.
LOGINS = ("user@", "user-runtime-dir@")
WATCHER = "gpufleet-watcher."  # It stays on while a restored model may load.
FIRST_BOOT = ("ldconfig.", "systemd-journal-catalog-update.", "systemd-update-done.")

NEED = "The workloads stay down: they need 97.4 GiB plus 6.1 GiB of headroom, and the host has"
NOTHING = "- {name: body, ansible.builtin.debug: {msg: ran}}"


def running(host):
    of_svc = as_user("svc", f"systemctl --user {LIST}")
    lines = host.run(f"systemctl {LIST}; [ ! -e /var/lib/systemd/linger/svc ] || {of_svc} | sed s,^,svc/,")
    return {line.split()[0] for line in lines.splitlines() if not line.startswith((*LOGINS, *FIRST_BOOT, WATCHER))}


def snapshot(host):
    """What runs, every unit file and link, and how often systemd has reloaded."""
    folders = "/etc/systemd /run/systemd/system /home/svc"
    files = host.run(f"find {folders} -path '*systemd*' ! -type d ! -name '{WATCHER}*' -printf '%p %l\n'")
    # Less those before the first snapshot. A reboot empties both the journal and /run, so after one all count.
    count = "journalctl --quiet _COMM=systemd | grep -c Reloading || true"
    host.run(f"[ -e /snapshot-taken ] || {{ touch /snapshot-taken; ({count}) >/run/reloads; }}")
    reloads = int(host.run(count)) - int(host.run("cat /run/reloads", check=False) or 0)
    return {"running": running(host), "files": set(files.splitlines()), "reloads": reloads}


def state(host):
    text = host.run("cat /run/gpufleet/vacate.json || cat /var/lib/gpufleet/vacate.json", check=False)
    return json.loads(text)["state"] if text else {"record": None, "outcomes": []}


def outcomes(host):
    return [(outcome["result"], outcome["by"]) for outcome in state(host)["outcomes"]]


def wait_until_closed(host):
    """Until the host has closed its record by itself, and its restore unit has gone, which takes a moment more."""
    wait_for(lambda: not state(host)["record"], f"{host.name} to close its record", 150)
    ours = "gpufleet-(?!cli|queue)"  # Those two are there for members, and for jobs that wait.
    wait_for(
        lambda: not any(re.search(ours, unit) for unit in running(host)), f"the restore unit of {host.name} to end"
    )


def started_at(host, unit):
    return int(host.run(f"systemctl show --value -p ActiveEnterTimestampMonotonic {unit}"))


def stopped_at(host, unit):
    """From the journal, since systemd forgets a stopped unit that nothing refers to."""
    lines = host.run(f"journalctl --quiet -o json --unit={unit} JOB_TYPE=stop JOB_RESULT=done UNIT={unit}.service")
    return int(json.loads(lines.splitlines()[-1])["__MONOTONIC_TIMESTAMP"]) if lines else None


class Snapshots:
    def __init__(self, hosts):
        self.hosts, self._before = hosts, None

    def remember(self):
        self._before = self._before or [snapshot(host) for host in self.hosts]

    def assert_as_before(self, in_time=False):
        """With `in_time` the hosts may first finish by themselves."""
        for host, before in zip(self.hosts, self._before):
            if in_time:
                wait_until_closed(host)
            now = snapshot(host)
            assert now == before, now["running"] ^ before["running"]
            assert state(host)["record"] is None

    def assert_never_stopped(self):
        assert [stopped_at(host, "vllm") for host in self.hosts] == [None] * len(self.hosts)
        self.assert_as_before()


class RoleRunner(Snapshots):
    def __init__(self, controller, hosts, role="vacate"):
        super().__init__(hosts)
        self.controller, self.role = controller, role
        controller.variables.update(gpufleet_units="vllm", gpufleet_stable_for=0.2, gpufleet_settle_timeout=60)

    def run(self, body=NOTHING, *flags, play=None, **options):
        self.remember()
        file = self.controller.write(f"body-{len(self.controller.runs)}.yml", body)
        variables = {f"{self.role}_{name}": value for name, value in {"tasks": file.name, **options}.items()}
        task = {"ansible.builtin.include_role": {"name": f"gpufleet.admission.{self.role}"}, "vars": variables}
        return self.controller.play(json.dumps([{"hosts": "all", **(play or {}), "tasks": [task]}]), *flags)

    def module(self, arguments, code=0):
        return self.controller.adhoc("all", "pair_vacated", arguments).ends(code).result

    def pause(self, name="body"):
        """A task that waits for `resume`."""
        return textwrap.dedent(f"""
            - name: pause
              ansible.builtin.raw: >-
                cd {self.controller.folder}; touch {name}.reached;
                timeout 300 sh -c 'until [ -e {name}.resume ]; do sleep 0.1; done'
              delegate_to: localhost
        """)

    def reached(self, name="body"):
        mark, runs = self.controller.folder / f"{name}.reached", self.controller.runs
        wait_for(lambda: mark.exists() or all(run.process.poll() is not None for run in runs), f"the pause {name}", 200)
        assert mark.exists(), runs[-1].output

    def resume(self, name="body"):
        (self.controller.folder / f"{name}.resume").touch()

    def in_body(self, **options):
        run = self.run(self.pause(), **options)
        self.reached()
        return run

    def assert_nothing_stopped(self, run):
        assert run.results("body") == {}
        self.assert_never_stopped()


def problem_of(host, seconds=90):
    """Wait until the open record has a problem."""
    return wait_for(lambda: state(host)["record"]["problem"], "a problem on the record", seconds)


def messages_of(host, event):
    lines = host.run(f"journalctl --sync; journalctl --quiet -o json -t gpufleet GPUFLEET_EVENT={event}").splitlines()
    return [json.loads(line)["GPUFLEET_MSG"] for line in lines]
