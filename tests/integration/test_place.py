import http.server
import threading

import pytest

from lab import gpu
from support.placing import TELL, job, jobs, ledger, names, placements, two_jobs
from support.serving import serve, stray

GIB = 1 << 30


@pytest.fixture
def four(controller, boot):
    controller.variables["gpufleet_budgets"] = {"cpus": 4}
    return boot("n1", "n2", "n3", "n4")


# A request; the CPUs that are then held on each host; and how many of the two jobs run.
TWICE = [
    ({"nodes": 4}, [2, 2, 2, 2], 2),
    ({"nodes": 4, "ntasks": 1}, [2], 2),
    ({"nodes": 4, "ntasks": 1, "cpus_per_task": 1}, [2], 2),
    ({"nodes": 2, "ntasks": 1}, [2], 2),
    ({"nodes": 4, "ntasks_per_node": 1}, [2, 2, 2, 2], 2),
    ({"nodes": 4, "cpus_per_task": 4}, [4, 4, 4, 4], 1),
    ({"nodes": 4, "exclusive": True}, [4, 4, 4, 4], 1),
]


@pytest.mark.long
def test_two_identical_jobs_at_once(controller, four):
    for case in TWICE:
        run_twice(controller, four, *case)
        for path in (controller.folder / "go", *controller.folder.glob("in.*")):
            path.unlink()


def run_twice(controller, four, request_, cpus, running):
    runs = two_jobs(controller, request_)
    held = [sum(lease["amounts"]["cpus"] for lease in ledger(host)) for host in four]
    (controller.folder / "go").touch()
    states = sorted(placements(run.ends(0))[0]["state"] for run in runs)
    assert (states, list(filter(None, held))) == (["placed"] * running + ["queued"] * (2 - running), cpus), request_
    assert [ledger(host) for host in four] == [[]] * 4
    warning = f"[WARNING]: requested {request_['nodes']} nodes but only 1 task; using 1 node"
    assert (warning in runs[0].output) == ("ntasks" in request_)


@pytest.mark.long
def test_two_racing_jobs_that_wait_both_finish_and_never_overlap(controller, four):
    body = "- {name: body, ansible.builtin.raw: 'mkdir /alone && sleep 2 && rmdir /alone'}"
    runs = [
        job(controller, body=body, cpus_per_task=4, nodelist=hosts, wait="5m") for hosts in ("n1,n2,n3", "n4,n3,n2")
    ]
    assert [sorted(run.ends(0).results("body")) for run in runs] == [["n1", "n2", "n3"], ["n2", "n3", "n4"]]
    assert [ledger(host) for host in four] == [[]] * 4


@pytest.mark.long
def test_a_host_that_drops_out_or_cannot_book_leaves_no_lease_on_the_others(controller, four):
    # n3's second module run is its lease: the connection dies at that moment, and stays dead.
    four[2].write("/opt/python", '#!/bin/sh\n[ ! -e /seen ] || exit 255\ntouch /seen\nexec python3 "$@"\n')
    four[2].run("chmod +x /opt/python")
    controller.hosts["n3"]["ansible_python_interpreter"] = "/opt/python"
    run = job(controller, nodes=4).ends(2)
    assert run.failure.startswith("The job is queued. Too few hosts are usable. n3 is unreachable")
    assert (run.results("body"), run.results("Give back a part of a placement")["n1"]["changed"]) == ({}, True)
    assert [ledger(host) for host in four] == [[]] * 4

    four[0].run("mount -t tmpfs -o ro,mode=755 none /var/lib/gpufleet")
    run = job(controller, nodes=2, body="- {name: body, ansible.builtin.fail: , when: place_rank | int == 0}").ends(2)
    assert (list(run.results("body")), placements(run)) == (["n2"], [])
    assert run.failures["n1"] == "The job did not finish on n2."
    assert sorted(run.results("Release the leases")) == ["n2", "n4"]
    assert [ledger(host) for host in four] == [[]] * 4


def test_the_body_knows_its_rank_its_peers_and_its_cpus_and_gpus(controller, boot):
    hosts = boot("n1", "n2")
    for host in hosts:
        host.write("/var/lib/gpulab/devices", gpu.discrete(4))
    stray(hosts[1], "70000@0")
    body = TELL + "    - {name: job, gpufleet.admission.guarded_command: {cmd: printenv CUDA_VISIBLE_DEVICES}}"
    request = {"nodes": 2, "ntasks": 7, "gpus": 5, "mem": "8GiB", "nodelist": ["n2", "n1"]}
    shared = {"exclusive": False, "need_gpu_memory": "20GiB", "nodelist": "n2", "gpu_ids": [0, 3]}
    run = jobs(controller, [shared, request], body=body).ends(0)
    assert placements(run)[0]["hosts"][0]["gpu_ids"] == [3]
    told = {name: result["msg"] for name, result in run.results("body").items()}
    assert [(int(told[name]["rank"]), told[name]["peers"]) for name in ("n1", "n2")] == [
        (1, ["n2", "n1"]),
        (0, ["n2", "n1"]),
    ]
    assert told["n2"]["share"] == {
        **{"name": "n2", "rank": 0, "tasks": 4, "cpus": 4, "memory": 8 * GIB},
        **{"gpus": 3, "gpu_ids": [1, 2, 3], "cuda_visible_devices": "1,2,3"},
    }
    assert {name: result["stdout"] for name, result in run.results("job").items()} == {"n1": "0,1", "n2": "1,2,3"}
    before = hosts[0].run("cat /run/gpufleet/leases.json")
    assert placements(job(controller, "--check", body=body, **request).ends(0))[0]["state"] == "placed"
    assert job(controller, nodes="two").ends(2).failure == "place_nodes: 'two' is not a whole number"
    assert hosts[0].run("cat /run/gpufleet/leases.json") == before


@pytest.mark.long
def test_routing_on_real_hosts(controller, boot):
    image, video, liar, plain = boot("image", "video", "liar", "plain")
    offers = {"image": "gpu-image,cpu", "video": "gpu-video", "liar": "gpu-image", "plain": "cpu"}
    for name, offer in offers.items():
        controller.hosts[name]["gpufleet_offers"] = offer
    for host in (liar, plain):
        host.run("rm /usr/local/bin/nvidia-smi /usr/lib/libnvidia-ml.so.1 /usr/local/lib/libnvidia-ml.so.1")
    controller.hosts["a-lost"] = {**controller.hosts["image"], "ansible_user": "no-such-user"}
    controller.variables.update(gpufleet_optional_units="vllm", place_on_refusal="report")
    run = jobs(controller, [{"class": name} for name in ("render", "tile", "painting")]).ends(0)
    found = [(each["state"], each["lane"], names(each)) for each in placements(run)]
    assert found == [("placed", "gpu", ["image"]), ("placed", "cpu", ["plain"]), ("rejected", None, [])]

    serve(image, "vllm")
    assert list(job(controller, **{"class": "render"}).ends(0).results("body")) == ["video"]
    video.write("/var/lib/gpulab/fault", "mismatch")
    run = job(controller, wait=1, **{"class": "render"}).ends(0)
    assert (placements(run)[0]["state"], run.results("body")) == ("queued", {})
    for words in ("image is occupied: Occupied by unit vllm.service", "liar has no GPU.", "a-lost is unreachable"):
        assert words in placements(run)[0]["reason"]


@pytest.mark.long
def test_conditions_inventory_defaults_and_variables_that_differ(controller, boot):
    boot("n1", "n2")[1].write("/var/lib/gpulab/devices", gpu.discrete(4))
    controller.env["ANSIBLE_DUPLICATE_YAML_DICT_KEY"] = "error"
    controller.hosts["n2"].update(gpufleet_gpu_ids="2,3", gpufleet_need_gpu_memory="1GiB")
    play = """
        - hosts: all
          tasks:
            - {ansible.builtin.include_role: {name: gpufleet.admission.place}, vars: {place_nodes: 2}}
            - {ansible.builtin.include_role: {name: gpufleet.admission.place}, vars: {place_gpus: 1},
               when: inventory_hostname != 'n1'}
            - {name: result, ansible.builtin.debug: {msg: "{{ placement }}"}, when: inventory_hostname != 'n1'}
            - {ansible.builtin.import_role: {name: gpufleet.admission.place}, when: inventory_hostname != 'n1'}
            - {name: result, ansible.builtin.debug: {msg: "{{ placement }}"}, when: inventory_hostname != 'n1'}
    """
    run = controller.play(play).ends(0)
    assert [(host["name"], host["gpu_ids"]) for host in placements(run)[0]["hosts"]] == [("n2", [2])]
    assert names(placements(run)[1]) == ["n2"]
    assert "is not_owner" in job(controller, subject="nobody", wait="1h").ends(2).failure
    controller.hosts["n2"]["place_class"] = "train"
    assert job(controller).ends(2).failure == "place_class: differs between n1 and n2, but describes the whole job"


def test_the_cloud_lane_against_a_real_server(controller):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if self.path == "/up" and self.headers["X-Key"] == "s3cret" else 503)
            self.end_headers()

    for name in ("a", "b"):
        controller.hosts[name] = {"ansible_connection": "local"}
    controller.env["no_proxy"] = "127.0.0.1"
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        good = {"url": f"{url}/v1", "probe": f"{url}/up", "headers": {"X-Key": "s3cret"}}
        controller.variables["gpufleet_cloud_endpoints"] = [f"{url}/busy?key=s3cret", good]
        body = "- {name: body, ansible.builtin.debug: {msg: '{{ placement.endpoint }}'}}"
        run = job(controller, "-v", body=body, **{"class": "llm"}).ends(0)
        controller.variables["gpufleet_cloud_endpoints"][1] = {**good, "url": f"{url}/v1?key=s3cret"}
        check = "- ansible.builtin.assert:\n    that: placement.endpoint is search('[?]key=.{6}$')"
        by_the_role = job(controller, "-v", body=check, **{"class": "llm"}).ends(0).output.partition("TASK [result]")[0]
        assert "s3cret" not in by_the_role
        server.shutdown()
    assert ([each["msg"] for each in run.results("body").values()], "s3cret" in run.output) == ([f"{url}/v1"], False)
    assert job(controller, body=body, **{"class": "llm"}).ends(2).failure == (
        f"The job is queued. No cloud endpoint answers: {url}/busy (Connection refused); {url}/v1 (Connection refused)."
    )
