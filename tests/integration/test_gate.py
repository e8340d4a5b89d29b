"""admit and host_occupancy, through Ansible and SSH, on hosts with real systemd."""

import pytest

from lab import gpu
from lab.host import wait_for
from support.serving import IDLE, as_user, install, serve, stray

MIB = 1 << 20
CONTAINER = "0123456789ab" + "c" * 52


def gates(controller, *arguments, flags=()):
    """The result of admit with each of these arguments, from one play."""
    tasks = "".join(
        f"\n  - {{gpufleet.admission.admit: {{on_refusal: report, {each}}}, ignore_errors: true}}" for each in arguments
    )
    run = controller.play(f"- hosts: spark\n  tasks:{tasks}", *flags).ends(0)
    return [record["result"] for record in run.records]


def test_serving_worker_refuses_a_build_until_it_is_stopped(controller, spark):
    pid = serve(spark, "vllm-worker")
    controller.variables.update(gpufleet_owned_by="group-a", gpufleet_units=["vllm-worker"])
    build = """
        - hosts: spark
          tasks:
            - gpufleet.admission.admit: {subject: group-a, need_memory: 48GiB}
            - ansible.builtin.command: touch /built
    """
    result = controller.adhoc("spark", "admit", "subject=group-a need_memory=48GiB").ends(2).result
    assert result["msg"] == (
        "Occupied by unit vllm-worker.service (active), which holds 97.4 GiB of GPU memory; "
        "15.7 GiB of host memory is available. Run the work inside the vacate role, or use another host."
    )
    assert (result["admitted"], result["reasons"], result["gpu_used"]) == (
        False,
        ["occupied", "memory_short"],
        99700 * MIB,
    )
    assert result["occupant"] == {
        "kind": "unit", "name": "vllm-worker.service", "state": "active", "pid": pid, "user": "root",
        "unit": "vllm-worker.service", "container": None, "container_name": None, "gpu_memory": 99700 * MIB,
    }  # fmt: skip
    controller.play(build).ends(2)
    assert spark.run("ls /built", check=False) == ""

    spark.run("systemctl stop vllm-worker")
    assert (
        controller.adhoc("spark", "admit", "subject=group-a need_memory=48GiB").ends(0).result["verdict"]
        == "unoccupied"
    )
    controller.play(build).ends(0)
    assert spark.run("ls /built") == "/built"


def test_user_units(controller, spark):
    entry, misspelt = "units: [{name: model, user: svc}]", "units: [{name: modle, user: svc}]"
    install(spark, "model", user="svc")
    without_manager = gates(controller, entry, misspelt, "units: [{name: model, user: nobody-here}]")
    assert [result["verdict"] for result in without_manager] == ["unoccupied", "not_read", "not_read"]

    serve(spark, "model", user="svc")
    for flags in ([], ["-e", "ansible_user=svc"], ["-e", "ansible_user=ops", "--become"]):
        (result,) = gates(controller, entry, flags=flags)
        assert [result["occupant"][key] for key in ("name", "user", "gpu_memory")] == [
            "model.service",
            "svc",
            99700 * MIB,
        ]
    (result,) = gates(controller, entry, flags=["-e", "ansible_user=ops"])
    assert result["cause"] == "only root and svc can ask about that user's units; use become"
    spark.run(as_user("svc", "systemctl --user stop model"))
    assert [result["verdict"] for result in gates(controller, entry, misspelt)] == ["unoccupied", "not_read"]


def test_unprivileged_user_gets_the_same_fact_from_both_sources(controller, spark):
    spark.write("/var/lib/gpulab/devices", gpu.discrete(2))
    worker = serve(spark, "vllm", "ExecStart=/usr/local/bin/gpu-hold 100@0 200@1")
    guest = stray(spark, "-w 5@1", f"docker-{CONTAINER}.scope", user="svc")
    controller.hosts["spark"].update(ansible_user="ops", gpufleet_units="vllm", gpufleet_owned_by="group-a")
    nvml, smi = (
        controller.adhoc("spark", "host_occupancy", f"gpu_source={source}")
        .ends(0)
        .result["ansible_facts"]["host_occupancy"]
        for source in ("nvml", "nvidia-smi")
    )
    assert (nvml["gpu_source"], smi["gpu_source"]) == ("nvml", "nvidia-smi")
    assert {key for key in nvml if nvml[key] != smi[key]} <= {"gpu_source", "read_at"}
    assert [
        [each[key] for key in ("pid", "user", "unit", "container", "gpu_memory")] for each in smi["gpu_processes"]
    ] == [
        [worker, "root", "vllm.service", None, 300 * MIB],
        [guest, "svc", f"docker-{CONTAINER}.scope", "0123456789ab", None],
    ]
    assert [smi[key] for key in ("verdict", "vacant", "owned_by", "load", "cpus", "leases", "vacate")] == [
        "occupied", False, "group-a", 0.42, 20, [], None,
    ]  # fmt: skip
    assert "admitted" not in smi


def test_defaults_are_the_delegates_and_arguments_win(controller, boot):
    _idle, busy = boot("idle", "busy")
    serve(busy, "model-busy", IDLE)
    controller.variables.update(gpufleet_units="model-{{ suffix }}", gpufleet_owned_by="team-{{ inventory_hostname }}")
    controller.hosts["busy"]["suffix"] = "busy"
    controller.hosts["idle"]["suffix"] = "idle"
    run = controller.play("""
        - hosts: idle
          tasks:
            - gpufleet.admission.admit:
                subject: "{{ item.subject }}"
                units: "{{ item.units | default(omit) }}"
                owned_by: "{{ item.owned_by | default(omit) }}"
              delegate_to: busy
              ignore_errors: true
              loop: [{subject: team-busy}, {subject: team-busy, units: ""}, {subject: x, owned_by: x, units: []}]
    """).ends(0)
    assert [(each["verdict"], each["owned_by"]) for each in run.result["results"]] == [
        ("occupied", "team-busy"), ("occupied", "team-busy"), ("unoccupied", "x"),
    ]  # fmt: skip


def test_bad_input_fails_even_when_reporting_and_names_its_source(controller, spark):
    controller.variables.update(gpufleet_headroom=4, gpufleet_tolerate="{{ nowhere }}", gpufleet_units="{{ omit }}")
    good = "headroom: 1G, tolerate: []"
    results = gates(controller, f"{good}, need_memory: 48", f"{good}, wait: soon", "tolerate: []", "headroom: 1G", good)
    assert [result["msg"] for result in results[:3]] == [
        "need_memory: 48 is ambiguous: a bare number is bytes; add a unit, as in 48GiB",
        "wait: 'soon' is not a duration such as 90s, 30m or 1h30m",
        "headroom: 4 is ambiguous: a bare number is bytes; add a unit, as in 4GiB "
        "(from the variable gpufleet_headroom)",
    ]
    assert results[3]["msg"].startswith("tolerate: could not be evaluated: ")
    assert "'nowhere' is undefined" in results[3]["msg"]
    assert [record["status"] for record in controller.runs[-1].records] == ["failed"] * 4 + ["ok"]


def test_gate_reads_afresh_in_one_module_run_and_for_real_in_check_mode(controller, spark):
    install(spark, "model")
    run = controller.play(
        """
        - hosts: spark
          vars: {gpufleet_units: model}
          tasks:
            - gpufleet.admission.host_occupancy:
            - {ansible.builtin.raw: systemctl start model, check_mode: false}
            - gpufleet.admission.admit:
    """,
        "--check",
        "-vvv",
    ).ends(2)
    assert run.records[0]["result"]["ansible_facts"]["host_occupancy"]["vacant"] is True
    assert run.result["verdict"] == "occupied"
    assert run.output.split("TASK [gpufleet.admission.admit]")[1].count("SSH: EXEC") == 1


def test_wait_shows_what_it_waits_for_and_admits_once_it_is_gone(controller, spark):
    pid = stray(spark, "19135")
    run = controller.adhoc("spark", "admit", "wait=5m")
    wait_for(
        lambda: f"Occupied by GPU process gpu-hold (pid {pid}, user root, unit stray.scope)" in run.output, "progress"
    )
    assert run.output.startswith("waiting: [spark] ")
    spark.run(f"kill {pid}")
    assert run.ends(0).result["waited"] > 0


def test_wait_ends_at_its_limit_and_at_once_on_what_it_cannot_mend(controller, spark):
    stray(spark, "19135")
    timed_out, *hopeless = gates(
        controller, "wait: 4s", *(f"wait: 1h, {each}" for each in ("subject: b", "units: typo", "need_memory: 1T"))
    )
    assert (timed_out["verdict"], timed_out["waited"] >= 4) == ("occupied", True)
    assert [(each["reasons"], each["waited"]) for each in hopeless] == [
        (["not_owner", "occupied"], 0), (["not_read", "occupied"], 0), (["occupied", "memory_short"], 0),
    ]  # fmt: skip


@pytest.mark.parametrize("source", ["nvml", "nvidia-smi"])
def test_task_ends_while_the_driver_still_hangs(controller, spark, source):
    spark.write("/var/lib/gpulab/fault", "hang")
    result = controller.adhoc("spark", "admit", f"read_timeout=2s gpu_source={source}").ends(2).result
    assert result["cause"] == "reading the GPUs took longer than read_timeout"
    assert spark.run("pgrep -c 'python3|nvidia-smi'", check=False) != "0"


def test_page_cache_warning_reaches_the_operator(controller, spark):
    spark.write("/var/lib/gpulab/idle", "127600748 121320243 43515904")
    assert (
        "[WARNING]: Only 41.5 GiB of the 115.7 GiB"
        in controller.adhoc("spark", "admit", "need_memory=48G").ends(0).output
    )


def test_status_is_one_table_of_every_host(controller, boot):
    serving, _idle, broken, off = boot("serving", "idle", "broken", "off")
    serve(serving, "vllm")
    pid = stray(serving, "176", user="svc")
    broken.write("/var/lib/gpulab/fault", "no-driver")
    off.cut_power()
    controller.variables.update(gpufleet_optional_units="vllm", gpufleet_owned_by="group-a")
    controller.add("typo", serving, gpufleet_max_load="high")
    lines = [line.rstrip() for line in controller.playbook("status", "-e", "need_memory=48GiB").ends(0).result["msg"]]
    assert lines[:6] == [
        "HOST     OWNER    SERVING  VERDICT      MEMORY IN USE      AVAILABLE  FITS  DETAIL",
        "serving  group-a  up       occupied     [#########.]  87%   15.5 GiB  no    vllm.service 97.4 GiB",
        f"{'':76}gpu-hold (pid {pid}, svc) 0.2 GiB",
        "idle     group-a  -        unoccupied   [#.........]   7%  113.1 GiB  yes",
        "broken   group-a  -        not_read     [#.........]   7%  113.1 GiB  no    "
        "nvidia-smi exited 9: Failed to initialize NVML: Driver Not",
        f"{'':78}Loaded",
    ]
    assert lines[6].startswith("off      -        unknown  unreachable  -                  -          no    ")
    assert lines[-4].startswith(
        "typo     -        unknown  error        -                  -          no    max_load: 'high' is not"
    )
    assert lines[-1] == "1 occupied, 1 unoccupied, 1 not_read, 1 unreachable, 1 error; 48.0 GiB fits on 1 of 5"
    shared = controller.playbook("status", "-e", "target=serving gpufleet_exclusive=false gpufleet_gpu_ids=7")
    assert shared.ends(0).result["msg"][-1].rstrip() == "1 occupied"
    row = controller.playbook("status", "-e", "target=idle gpufleet_pair=idle,ghost").ends(0).result["msg"][1]
    assert row.split(maxsplit=8)[3::5] == ["unoccupied", "gpufleet_pair: ghost is not in the inventory"]
