"""What a job's caller and its supervisor hand each other. All of it is for root alone."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import shutil
from collections.abc import Mapping
from typing import Any, NamedTuple

from .._core.quantities import KIB
from .._os.machine import PRIVATE, PUBLIC, Machine
from .._state.codec import Codec, each, fields
from .._state.job_names import JOB_PREFIX
from .._state.ledger import Lease
from .._state.ledger_file import LEASE
from .._state.state_file import RUN_FOLDER
from .._workloads.units import UnitName
from .job import Command, Ending, JobInfo, Peak
from .log import Log

LOGS, _JOBS = "/var/log/gpufleet", f"{RUN_FOLDER}/jobs"
STREAMS = ("stdout", "stderr")
_KEPT_FOR = "7d"
_ENDING_SIZE = 16 * KIB
_SETUP_LOCK = f"{RUN_FOLDER}/setup.lock"
_TMPFILES, _NEEDRESTART = "/etc/tmpfiles.d/gpufleet.conf", "/etc/needrestart/conf.d"
_TMPFILES_TEXT = "".join(f"d {folder} 0700 root root {_KEPT_FOR}\n" for folder in (LOGS, _JOBS))
_NEEDRESTART_TEXT = f"# A restart would kill the job.\n$nrconf{{override_rc}}{{qr(^{JOB_PREFIX})}} = 0;\n"


class JobSpec(NamedTuple):
    command: Command
    floor: int  # The job is killed when MemAvailable falls under this.
    whole_host: bool  # Whatever the host loses meanwhile is the job's doing.
    gpu_options: Mapping[str, Any]
    info: JobInfo
    listed: tuple[UnitName, ...] = ()  # The host's workloads, whose containers are never a job's.
    slurm_options: Mapping[str, Any] | None = None  # The host's options, if the job has drained its Slurm node.
    at_the_shell: bool = False  # The supervisor words its messages for whoever started the job.


class Grant(NamedTuple):
    """The queue's answer to a command that waits for its job."""

    result: Mapping[str, Any]
    lease: Lease | None = None  # None if it was refused.
    is_in_outage: bool = False
    stopped: str | None = None  # What the stop for that outage has said.


_grant = fields(Grant, "result is_in_outage stopped", lease=LEASE)
_command = fields(
    Command,
    "env chdir user max_runtime abort_below max_log_size umask",
    terminal=each(),
    argv=each(),
    on_abort=each(),
    containers=each(),
)
_info = fields(JobInfo, "name entry holder who subject label need_memory since member")
_spec = fields(
    JobSpec,
    "floor whole_host gpu_options slurm_options at_the_shell",
    command=_command,
    info=_info,
    listed=each(fields(UnitName, "name user runtime")),
)
_peak = fields(Peak, "memory gpu_memory")
_ending = fields(Ending, "rc cause why runtime lowest_available on_abort_rc", peak=_peak, warnings=each())


class JobFiles:
    """A job's files. They are in memory, so a full disk can cost a job its log but never its guard."""

    def __init__(self, machine: Machine, job_id: str) -> None:
        self._machine, self._id = machine, job_id
        self._folder, self.logs = f"{_JOBS}/{job_id}", f"{LOGS}/{job_id}"
        self.code = f"{self._folder}/supervisor.pyz"
        self._spec, self._ending, self._done = (f"{self._folder}/{name}" for name in ("orders", "ending", "done"))

    def prepare(self, info: JobInfo) -> None:
        self._set_up(_TMPFILES, _TMPFILES_TEXT)
        if self._machine.exists(_NEEDRESTART):
            self._set_up(f"{_NEEDRESTART}/gpufleet.conf", _NEEDRESTART_TEXT)
        for folder in (_JOBS, self._folder, LOGS, self.logs):
            os.makedirs(folder, 0o700, exist_ok=True)
        self._keep("job.json", _info.write(info))

    def create(self, spec: JobSpec, code: bytes) -> None:
        self.prepare(spec.info)
        self._machine.write(self.code, code, PRIVATE)
        self._machine.write(self._spec, json.dumps(_spec.write(spec)).encode(), PRIVATE)
        self._machine.write(self._ending, b" " * _ENDING_SIZE, PRIVATE)  # Now, since /run may be full by then.

    def _set_up(self, path: str, text: str) -> None:
        """Write the file only if it is missing, so that an operator's own changes stay."""
        if not self._machine.exists(path):
            with self._machine.lock(_SETUP_LOCK, tuple):
                self._machine.write(path, text.encode(), PUBLIC)

    def spec(self) -> JobSpec:
        spec: JobSpec = _spec.read(json.loads(self._machine.read(self._spec)))
        return spec

    def tell(self, grant: Grant) -> None:
        with contextlib.suppress(OSError):  # The command finds out that it is no longer queued.
            os.makedirs(self._folder, 0o700, exist_ok=True)
            self._machine.write(f"{self._folder}/grant", json.dumps(_grant.write(grant)).encode(), PRIVATE)

    def told(self) -> Grant | None:
        grant: Grant | None = _grant.read(json.loads(self._machine.read_optional(f"{self._folder}/grant") or "null"))
        return grant

    def keep_from_ageing(self) -> None:
        """Lock the folders for as long as this process lives, since systemd-tmpfiles leaves a locked folder alone."""
        for folder in (self._folder, self.logs):
            with contextlib.suppress(OSError):
                fcntl.flock(os.open(folder, os.O_RDONLY), fcntl.LOCK_SH | fcntl.LOCK_NB)

    def note_escaped(self, processes: Mapping[int, str]) -> None:
        self._machine.write(f"{self._folder}/escaped", json.dumps(list(processes.items())).encode(), PRIVATE)

    def escaped(self) -> dict[int, str]:
        """The job's processes that have left its cgroup, with their start times."""
        return dict(json.loads(self._machine.read_optional(f"{self._folder}/escaped") or "[]"))

    def record(self, ending: Ending) -> None:
        self._machine.overwrite(self._ending, json.dumps(_ending.write(ending)).encode().ljust(_ENDING_SIZE))

    def ending(self) -> Ending | None:
        text = self._machine.read_optional(self._ending).strip()
        ending: Ending | None = _ending.read(json.loads(text)) if text else None
        return ending

    def close(self, ending: Ending) -> None:
        """Leave nothing of the command, and the result beside the log for a caller that has gone."""
        self.keep_result(ending)
        for path in (self._spec, self.code):
            self._machine.remove(path)
        self.record(ending)
        with contextlib.suppress(OSError):  # The caller also sees that the unit has ended.
            self._machine.write(self._done, b"", PRIVATE)

    def keep_result(self, ending: Ending) -> None:
        self._keep("result.json", _ending.write(ending))

    def kept_info(self) -> JobInfo | None:
        info: JobInfo | None = self._kept("job.json", _info)
        return info

    def kept_result(self) -> Ending | None:
        ending: Ending | None = self._kept("result.json", _ending)
        return ending

    def _keep(self, name: str, data: object) -> None:
        with contextlib.suppress(OSError):
            self._machine.write(f"{self.logs}/{name}", json.dumps(data, indent=1).encode(), PRIVATE)

    def _kept(self, name: str, codec: Codec) -> Any:
        try:
            return codec.read(json.loads(self._machine.read(f"{self.logs}/{name}")))
        except (AttributeError, OSError, TypeError, ValueError):
            return None

    def is_closed(self) -> bool:
        return self._machine.exists(self._done)

    def discard(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def forget(self) -> None:
        """Leave nothing of a job that has never run, and whose caller knows that."""
        self.discard()
        shutil.rmtree(self.logs, ignore_errors=True)

    def log(self, stream: str) -> Log:
        return Log(f"{self.logs}/{stream}", self._id)
