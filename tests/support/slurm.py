"""A real Slurm cluster on lab hosts. The last host has slurmctld and the network's switch, and is no node."""

import contextlib

from lab.host import wait_for
from lab.image import ROOT

CONF = """\
ClusterName=lab
SlurmctldHost={controller}
SlurmUser=slurm
StateSaveLocation=/var/lib/slurm/slurmctld
SlurmdSpoolDir=/var/lib/slurm/slurmd
SlurmctldPidFile=/run/slurmctld/slurmctld.pid
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=100
SchedulerParameters=sched_interval=1,batch_sched_delay=0
GresTypes=gpu
ReturnToService=2
MailProg=/usr/bin/true
NodeName={nodes} CPUs=4 RealMemory=100000 Gres=gpu:{gpus}
PartitionName=main Nodes=ALL Default=YES State=UP
"""
PROGRAM = "/usr/local/sbin/gpufleet-slurm-health"


class Cluster:
    """The hosts must be on a `Network`, in this order."""

    def __init__(self, hosts, gpus=1):
        self.hosts, (*self.nodes, self.head) = hosts, hosts
        names = {"controller": self.head.name, "nodes": ",".join(host.name for host in self.nodes)}
        addresses = "".join(f"192.0.2.{number} {host.name}\n" for number, host in enumerate(hosts, 1))
        for host in hosts:
            host.write("/etc/hosts", f"127.0.0.1 localhost\n{addresses}")
            host.write("/etc/slurm/slurm.conf", CONF.format(gpus=gpus, **names))
            host.write("/etc/slurm/cgroup.conf", "CgroupPlugin=disabled\n")
            host.write("/etc/slurm/gres.conf", f"Name=gpu File=/var/lib/gpulab/nvidia[0-{gpus - 1}]\n")
            host.run(f"cd /var/lib/gpulab; seq -f nvidia%g 0 {gpus - 1} | xargs -n1 ln -s /dev/null")
            host.run("systemctl enable --now munge")
        self.head.run("systemctl enable --now slurmctld")
        for host in self.nodes:
            host.run("systemctl enable --now slurmd")
        wait_for(lambda: set(self.head.run("sinfo -hN -o%T", check=False).split()) == {"idle"}, "the nodes")

    def install_health_check(self, direct):
        """As the role does."""
        for name, host in direct.hosts.items():
            if host in self.nodes:
                assert not direct.call(name, "cli_installed")["failed"]
                host.write(PROGRAM, (ROOT / "roles/slurm_node/files/gpufleet-slurm-health").read_text())
                host.run(f"chmod +x {PROGRAM}")
        self.configure(f"HealthCheckProgram={PROGRAM}", "HealthCheckInterval=2")

    def configure(self, *lines):
        for host in self.hosts:
            host.run("cat >>/etc/slurm/slurm.conf", "\n".join([*lines, ""]))
        self.head.run("scontrol reconfigure")

    def add_nodes_that_are_down(self, names):
        node = f"NodeName={names} CPUs=4 RealMemory=100000 State=CLOUD"
        for host in self.hosts:
            host.run(f"sed -i '/^PartitionName=main/i {node}' /etc/slurm/slurm.conf")
        self.head.run("systemctl restart slurmctld")
        wait_for(
            lambda: (
                self.head.run(f"scontrol update node={names} state=down reason=absent; echo $?", check=False) == "0"
            ),
            "slurmctld",
        )
        for host in self.nodes:
            host.run("systemctl restart slurmd")

    def await_reason(self, host, reason):
        with contextlib.suppress(TimeoutError):
            wait_for(lambda: self.reason(host) == reason, "the node's reason")
        assert self.reason(host) == reason

    def reason(self, host):
        """Why the node is drained, or None."""
        state, _bar, reason = self.head.run(f"sinfo -hN -n {host.name} '-OStateComplete:|,Reason:'").partition("|")
        return reason if "drain" in state else None

    def drain(self, host, reason):
        self.head.run(f"scontrol update node={host.name} state=drain 'reason={reason}'")

    def submit(self, flags="", command="sleep 600"):
        line = f"sbatch --parsable -D /tmp -o /dev/null {flags} --wrap '{command}'"
        return self.head.run(f"setpriv --reuid=svc --regid=svc --clear-groups {line}")

    def jobs(self):
        """The state and the nodes of each job that has not ended, by its id."""
        return {
            line.split()[0]: " ".join(line.split()[1:]) for line in self.head.run("squeue -h '-o%A %T %N'").splitlines()
        }

    def await_start(self, job):
        """Returns its nodes."""
        return wait_for(lambda: self.jobs()[job].partition("RUNNING ")[2], f"job {job} to start")
