"""A host's processes, sorted into pieces of work: jobs, containers, services and sessions."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from .choice import JOB, PROTECTED, STRANGER
from .options import WatchOptions
from .trends import Use

# Kinds of cgroup. A session is any whose processes are ended one by one.
SERVICE, CONTAINER, SESSION, VITAL = "service", "container", "session", "vital"
BODY = "body"  # A task of the open vacate. It is a stranger that can never pass for a workload.

# By the kernel's names for them. A service that has one of these runs other people's work, as a session does.
_VITAL_PROGRAM = (
    r"systemd|\(sd-pam\)|sshd(-.*)?|dockerd|containerd.*|"
    r"crond?|atd|agetty|login|tailscaled|slurmd|slurmstepd|kubelet"
)
_VITAL_IN_A_SESSION = ("podman", "conmon", "dbus-daemon")  # In a service they are its own, and end with it.


class Member(NamedTuple):
    """A process."""

    pid: int
    parent: int
    name: str
    private: int = 0
    shared: int = 0
    switches: int = 0  # How often it has left the processor.
    is_package_manager: bool = False


class Cgroup(NamedTuple):
    path: str
    kind: str
    unit: str
    cpu_time: int | None
    members: tuple[Member, ...]
    charged: Use | None = None  # Where there is a memory controller, which also sees what is written to a tmpfs.
    job: str | None = None  # Whose own it is.
    freezes: str | None = None  # What is frozen and killed in its place: a job's command, without its supervisor.


class Work(NamedTuple):
    key: str
    role: str
    cgroups: tuple[Cgroup, ...]
    members: Mapping[int, Member]
    sizes: Mapping[int, int]  # Of each process, with its GPU memory.
    use: Use
    on_gpu: frozenset[int]
    awake: frozenset[int]  # Those whose main thread has run since the last look.
    is_whole: bool  # It is ended through its cgroups, and not process by process.
    job: str | None = None

    @property
    def paths(self) -> list[str]:
        return [each.freezes or each.path for each in self.cgroups]


class Evidence(NamedTuple):
    """What is known of the processes, besides their cgroups."""

    gpu: Mapping[int, int]  # Each that has the GPU open, with its figure or 0.
    tasks: Mapping[int, str]  # BODY or LEFTOVER.
    killed: Collection[int]  # They may take long to die, and are not ended twice.


def sort_into_work(
    cgroups: Mapping[str, Cgroup], before: Mapping[str, Cgroup], evidence: Evidence, options: WatchOptions
) -> dict[str, Work]:
    parts: dict[tuple[str, str], list[tuple[Cgroup, list[Member], bool]]] = {}
    role_of = _Roles(cgroups, evidence, options)
    for cgroup in cgroups.values():
        own: dict[tuple[str, str], list[Member]] = {}
        for member in (each for each in cgroup.members if each.pid not in evidence.killed):
            own.setdefault(role_of(cgroup, member), []).append(member)
        for name, members in own.items():
            parts.setdefault(name, []).append((cgroup, members, len(own) == 1 and cgroup.kind != SESSION))
    works = (_work(role, whose, own, before, evidence) for (role, whose), own in parts.items())
    return {work.key: work for work in works}


class _Roles:
    """Tells whose a process is: its role, and the job or the cgroup."""

    def __init__(self, cgroups: Mapping[str, Cgroup], evidence: Evidence, options: WatchOptions) -> None:
        self._evidence, self._options = evidence, options
        self._found = {member.pid: (member, cgroup) for cgroup in cgroups.values() for member in cgroup.members}
        self._is_vital: dict[str, bool] = {}  # By a program's name, or a container's cgroup.

    def __call__(self, cgroup: Cgroup, member: Member) -> tuple[str, str]:
        if cgroup.job:
            return JOB, cgroup.job
        if cgroup.kind == CONTAINER:  # Its init, its sshd and its package manager are not the host's.
            return PROTECTED if self._has_a_protected_program(cgroup) else STRANGER, cgroup.path
        if cgroup.kind == VITAL or self._options.protects_unit(cgroup.unit):
            return PROTECTED, cgroup.path
        line = list(self._ancestry(member))
        # A login inside a job, as by `su -`, moves to a session.
        if job := next((own.job for _each, own in line if own.job), None):
            return JOB, job
        is_vital = cgroup.kind == SESSION and member.name in _VITAL_IN_A_SESSION
        if is_vital or self._is_protected(member.name) or any(each.is_package_manager for each, _own in line):
            return PROTECTED, cgroup.path
        return self._evidence.tasks.get(member.pid, STRANGER) if cgroup.kind == SESSION else STRANGER, cgroup.path

    def _ancestry(self, member: Member) -> Iterator[tuple[Member, Cgroup]]:
        found, seen = self._found.get(member.pid), set()
        while found and found[0].pid not in seen:  # A PID can be reused while the host is read.
            yield found
            seen.add(found[0].pid)
            found = self._found.get(found[0].parent)

    def _has_a_protected_program(self, cgroup: Cgroup) -> bool:
        if cgroup.path not in self._is_vital:
            self._is_vital[cgroup.path] = any(self._options.protects_program(each.name) for each in cgroup.members)
        return self._is_vital[cgroup.path]

    def _is_protected(self, name: str) -> bool:
        if name not in self._is_vital:
            self._is_vital[name] = bool(re.fullmatch(_VITAL_PROGRAM, name)) or self._options.protects_program(name)
        return self._is_vital[name]


def _work(
    role: str,
    whose: str,
    parts: Sequence[tuple[Cgroup, Sequence[Member], bool]],
    before: Mapping[str, Cgroup],
    evidence: Evidence,
) -> Work:
    members = {member.pid: member for _cgroup, own, _is_whole in parts for member in own}

    def total(figure: Callable[[Use | Member], int]) -> int:
        return sum(
            figure(it.charged) if it.charged and is_whole else sum(map(figure, own)) for it, own, is_whole in parts
        )

    cgroups = tuple(cgroup for cgroup, _own, _is_whole in parts)
    earlier = (member for cgroup in cgroups if cgroup.path in before for member in before[cgroup.path].members)
    use = Use(
        private=total(lambda each: each.private),
        shared=total(lambda each: each.shared),
        gpu=sum(evidence.gpu.get(pid, 0) for pid in members),
        has_run=any(has_run(cgroup.cpu_time, before.get(cgroup.path)) for cgroup in cgroups),
    )
    return Work(
        key=f"{role} {whose}",
        role=role,
        cgroups=cgroups,
        members=members,
        sizes={pid: each.private + each.shared + evidence.gpu.get(pid, 0) for pid, each in members.items()},
        use=use,
        on_gpu=frozenset(pid for pid in members if pid in evidence.gpu),
        awake=frozenset(members.keys() - {it.pid for it in earlier if it.switches == members.get(it.pid, it).switches}),
        is_whole=all(is_whole for _cgroup, _own, is_whole in parts),
        job=whose if role == JOB else None,
    )


def has_run(cpu_time: int | None, before: Cgroup | None) -> bool:
    """Whether a cgroup has used the processor since it was last read. One that has not cannot have grown."""
    return cpu_time is None or before is None or cpu_time != before.cpu_time
