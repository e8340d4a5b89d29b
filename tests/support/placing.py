"""Plays that place jobs."""

import json

from lab.host import wait_for

TELL = """
    - name: body
      ansible.builtin.debug: {msg: {rank: "{{ place_rank }}", peers: "{{ place_peers }}", share: "{{ place_share }}"}}
"""


def job(controller, *flags, body=TELL, **options):
    return jobs(controller, [options], *flags, body=body)


def jobs(controller, requests, *flags, body=TELL):
    """One play that places each in turn."""
    file = controller.write(f"body-{len(controller.runs)}.yml", body).name
    tasks = []
    for options in requests:
        variables = {f"place_{name}": value for name, value in {"tasks": file, **options}.items()}
        tasks += [
            {"ansible.builtin.include_role": {"name": "gpufleet.admission.place"}, "vars": variables},
            {"name": "result", "ansible.builtin.debug": {"msg": "{{ placement }}"}, "run_once": True},
        ]
    return controller.play(json.dumps([{"hosts": "all", "tasks": tasks}]), *flags)


def placements(run):
    return [record["result"]["msg"] for record in run.records if record["task"] == "result"]


def names(placement):
    return [host["name"] for host in placement["hosts"]]


def ledger(host):
    text = host.run("cat /run/gpufleet/leases.json", check=False)
    return json.loads(text)["state"]["leases"] if text else []


def until(controller, name):
    """Tasks that say that they run, and wait for a file."""
    script = f"cd {controller.folder}; touch in.$$; timeout 300 sh -c 'until [ -e {name} ]; do sleep 0.1; done'"
    return f"- {{name: body, ansible.builtin.raw: {json.dumps(script)}, delegate_to: localhost, run_once: true}}"


def two_jobs(controller, request_):
    """Start both, and wait until each is in its body, which lasts until there is a file `go`, or has ended."""
    runs = [job(controller, body=until(controller, "go"), on_refusal="report", **request_) for _job in range(2)]
    wait_for(
        lambda: len(list(controller.folder.glob("in.*"))) + sum(r.process.poll() is not None for r in runs) == 2,
        "both",
        200,
    )
    return runs
