"""From `discover` to a vacate and a restart, with no more than the blanks filled in."""

from lab.host import wait_for
from support.serving import gpu_pids
from support.vacating import RoleRunner, state

ON_THE_GPU = "- {name: body, ansible.builtin.command: 'nvidia-smi --query-compute-apps=pid --format=csv,noheader'}"


def discover(controller, *blanks):
    """Write the hosts' variables, and give them as they were printed. There must be exactly these blanks."""
    printed = controller.playbook("discover", "-e", "dest=host_vars").ends(0).result["host_vars"]
    assert sum(text.count("FILL_IN") for text in printed.values()) == len(blanks), printed
    waiting = list(blanks)
    for file in sorted((controller.folder / "host_vars").iterdir()):
        while "FILL_IN" in (text := file.read_text()):
            file.write_text(text.replace("FILL_IN", waiting.pop(0), 1))
    return printed


def vacate_and_restart(controller, hosts, on_gpu=1):
    """Each leaves as many GPU processes on every host as are given, and none of the old ones."""
    vacate = RoleRunner(controller, hosts)
    del controller.variables["gpufleet_units"]

    def with_empty_hosts():
        results = vacate.run(ON_THE_GPU).ends(0).results("body")
        assert [each["stdout"] for each in results.values()] == [""] * len(hosts)

    for action in (with_empty_hosts, lambda: controller.playbook("restart", "-e", "target=all").ends(0)):
        before = [gpu_pids(host) for host in hosts]
        action()
        for host, old in zip(hosts, before):
            wait_for(lambda host=host: len(gpu_pids(host)) == on_gpu, "the GPU processes")
            assert (gpu_pids(host) & old, state(host)["record"]) == (set(), None)
