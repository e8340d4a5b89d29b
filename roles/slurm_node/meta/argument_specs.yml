---
argument_specs:
  main:
    short_description: Keep Slurm's jobs off a host that anything else has
    version_added: 0.2.0
    description:
      - It installs the C(gpufleet) command, and a C(HealthCheckProgram) that runs C(gpufleet slurm-health).
      - It prints the lines for slurm.conf, and does not edit that file.
      - Each host needs C(gpufleet_slurm_node). Its C(gpufleet_*) variables are saved on it, so run the role again when
        they change.
      - It needs root.
      - >-
        A node that is drained as C(gpufleet: occupied by unit vllm.service) is resumed when that workload has
        been stopped, or that GPU process has ended.
      - >-
        A node that is drained as C(gpufleet: kept for unit vllm.service, which has crashed) is resumed when that
        workload has been started and stopped, or its failure is cleared with C(systemctl reset-failed).
      - >-
        A node that is drained as C(gpufleet: vacated by ops) or C(held by ops) is resumed when the vacate or the hold
        ends, unless the model then serves again.
      - >-
        A node that is drained as C(gpufleet: taken by the lease build of ci) is resumed when the exclusive lease is
        released or expires.
      - >-
        A node that is drained as C(gpufleet: wanted by ops for a vacate) is resumed when the vacate or lease ends, or
        stops waiting. If its caller dies, that takes about 75 seconds; a pair's takes its C(vacate_wait) more.
      - >-
        A node that is drained as C(gpufleet: not read: ...) is resumed when the host can be read again. Lost settings
        count too.
      - A drain lets running jobs finish. Load and free memory never drain a node, since Slurm's own jobs drive them.
      - A node that is down only has our drain taken off. Set C(ReturnToService=2), so that Slurm takes it back after
        a reboot.
      - A vacate and an exclusive lease warn where no health check is set, since a lease that expires runs no code.
      - Slurm's commands must be on the PATH, in C(/usr/local/bin) or, for root on a node, installed with its
        C(slurmd). With C(PrivateData=jobs), reading a node needs root.
    options:
      slurm_node_state:
        description: With V(absent) the health check is removed. The command and any drain stay.
        type: str
        default: present
        choices: [present, absent]
