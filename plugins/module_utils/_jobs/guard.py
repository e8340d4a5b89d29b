"""Running a command under a lease and the host's watcher, as its caller sees it."""

from __future__ import annotations

import contextlib
import glob
import json
import os
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from .._core.errors import OptionError, ReadError, Refused
from .._core.options import HOST_OPTIONS, with_defaults
from .._core.quantities import KIB
from .._core.spelling import is_at_the_shell, option
from .._leases.job_units import job_state, stop_jobs
from .._leases.leasing import Leasing
from .._leases.options import parse_booking
from .._leases.store import LOCK_WITHIN
from .._options.settings import parse_settings
from .._os.accounts import environment_of
from .._os.cgroups import read_cgroup
from .._os.interpreter import trusted_python
from .._os.machine import Machine
from .._os.proc import read_memory
from .._os.system import quoted
from .._state.job_names import JOB_SLICE, job_unit, job_unit_cgroup
from .._state.ledger import Lease
from .._watch.service import WatcherService
from .._workloads.systemd.systemctl import unit_word
from .._workloads.units import DOWN_STATES, UNKNOWN
from .advice import advise
from .files import STREAMS, JobFiles, JobSpec
from .job import GRANTED_DEVICES, KILLED, NOT_RUN, REFUSED, UNWATCHED, Ending, JobInfo, parse_command
from .program import why_it_cannot_run

_START_WITHIN = int(LOCK_WITHIN) + 60
_UNIT = (
    "Type=notify",
    "KillMode=mixed",
    "WatchdogSec=10",
    "WatchdogSignal=SIGKILL",
    f"TimeoutStartSec={_START_WITHIN}",
    f"TimeoutStopSec={_START_WITHIN}",
    f"Slice={JOB_SLICE[1:]}",
    "Delegate=pids",
    "TasksMax=infinity",
    "LimitMEMLOCK=infinity",  # RDMA pins far more than a service's 8 MiB.
    "IgnoreOnIsolate=yes",
    "OOMScoreAdjust=-1000",
)
_TO_ANSWER = 30.0
_CAPTURED = 64 * KIB
_SHORTEST_POLL, _LONGEST_POLL = 0.02, 0.25


class Code(NamedTuple):
    """What makes the two zipapps that a job needs."""

    supervisor: Callable[[], bytes]
    watcher: Callable[[], bytes]


class Guard:
    """Runs one guarded command. Making one checks every option, and changes nothing."""

    def __init__(self, machine: Machine, options: Mapping[str, Any], code: Code, job_id: str | None = None) -> None:
        self._machine, self._code = machine, code
        self.id = job_id or os.urandom(6).hex()
        self.files = JobFiles(machine, self.id)
        self.warnings: list[str] = []
        self._settings, command = parse_settings(options), parse_command(options)
        account = machine.account(command.user or "0")
        if account is None:
            raise OptionError("user", f"there is no user {command.user}")
        self._account, self._member = account, account.uid if options.get("is_member") else None
        self._command = command._replace(chdir=command.chdir or (account.home if os.path.isdir(account.home) else "/"))
        headroom = 0
        with contextlib.suppress(ReadError):  # The reading meets it again, and refuses.
            headroom = self._settings.headroom_of(read_memory(machine).total)
        self._floor = headroom if command.abort_below is None else command.abort_below
        self.request = parse_booking(options, self.id, self._floor)
        self._watcher = WatcherService(machine, options, code.watcher)
        self.leasing = Leasing(machine, self._settings, self.request)
        self._slurm_options = with_defaults(options, HOST_OPTIONS) if self.leasing.drains_slurm else None

    def info(self) -> JobInfo:
        request, booking = self.request, self.leasing.booking
        who, need = request.caller or request.holder, request.need_memory + request.need_gpu_memory
        whose = request.holder, who, request.subject
        return JobInfo(booking.name, booking.entry, *whose, booking.label, need, self._machine.clock(), self._member)

    def why_needless(self, creates: str | None) -> str | None:
        is_done = creates and glob.glob(os.path.join(glob.escape(self._command.chdir or "/"), creates))
        return f"Nothing was run, since {creates} exists." if is_done else None

    def check_folder(self) -> None:
        folder = self._command.chdir or "/"
        if not (os.path.isabs(folder) and os.path.isdir(folder)):
            raise OptionError("chdir", f"{folder!r} is not the full path of a folder on this host")

    def why_it_cannot_run(self) -> str | None:
        program, env = self._command.argv[0], environment_of(self._account, self._command.env)
        problem = why_it_cannot_run(program, self._command.chdir or "/", env)
        return problem and f"{program!r}: {problem}."

    def start(self, lease: Lease) -> None:
        """Start the job's unit. From here on the job needs no caller."""
        grant = {"GPUFLEET_JOB": self.id, "GPUFLEET_GRANTED": json.dumps(lease.amounts)}
        if lease.visible_devices is not None:
            # CUDA's own order puts the fastest first, and so differs from the driver's indexes.
            grant.update({GRANTED_DEVICES: lease.visible_devices, "CUDA_DEVICE_ORDER": "PCI_BUS_ID"})
        command = self._command._replace(env={**self._command.env, **grant})
        reading = {name: getattr(self._settings, name) for name in ("gpu_check", "gpu_source")}
        listed = tuple(entry.unit for entry in self._settings.units)
        try:
            self._watcher.watch_over_job(self.leasing.is_unified)
            spec = JobSpec(command, self._floor, lease.whole_host, reading, self.info(), listed, self._slurm_options)
            self.files.create(spec._replace(at_the_shell=is_at_the_shell()), self._code.supervisor())
            done = self._machine.run(self._systemd_run(), _START_WITHIN + 10)
            # systemd-run also fails when it only loses systemd for a moment, as at a daemon-reexec.
            if done.code and not self._has_started():
                raise ReadError(f"systemd-run exited {done.code}: {quoted(done.stderr)}")
        except (OSError, ReadError) as error:
            stop_jobs(self._machine, [self.id], block=True)
            ending = Ending(REFUSED, NOT_RUN, f"The job could not be started: {error}")
            self.files.keep_result(ending)
            self.leasing.withdraw()
            self.files.discard()
            raise Refused(ending.msg) from None

    def stop(self) -> None:
        stop_jobs(self._machine, [self.id], block=False)

    def wait(self, spend: Callable[[float], object] | None = None) -> Ending:
        """Wait for its end. `spend` passes the time between two looks."""
        pause = _SHORTEST_POLL
        while not self.files.is_closed() and self._is_running():
            (spend or self._machine.sleep)(pause)
            pause = min(1.2 * pause, _LONGEST_POLL)
        ending = self.files.ending() or Ending(
            KILLED, UNWATCHED, "The job has ended, and its supervisor left no result."
        )
        self.files.discard()
        return ending

    def report(self, lease: Lease, ending: Ending) -> dict[str, Any]:
        own = next(job for job in lease.jobs if job.id == self.id)
        on_host, on_gpu = own.amounts.get("memory", 0), own.need_gpu_memory
        # A container's memory is outside the job's cgroup, and `on_abort` is the sign of one that goes unseen.
        no_container = bool(self._command.containers) or not self._command.on_abort
        for_host, for_gpu = option("need_memory"), option("need_gpu_memory")
        both = f"{for_host} and {for_gpu} together" if on_gpu and lease.unified else None
        saw_all = no_container or lease.whole_host
        memory = advise(both or for_host, on_host, ending.peak.memory, ending, saw_all, self._floor)
        gpu = None if both else advise(for_gpu, on_gpu, ending.peak.gpu_memory, ending, no_container)
        return {
            "msg": ending.msg,
            "job": self.id,
            "log": self.files.logs,
            "rc": ending.rc,
            "aborted": ending.aborted,
            "abort_reason": ending.cause,
            "on_abort_rc": ending.on_abort_rc,
            "runtime": ending.runtime,
            "lowest_available": ending.lowest_available,
            "declared_memory": on_host,
            "peak_memory": ending.peak.memory,
            "suggested_memory": memory and memory.suggested,
            "declared_gpu_memory": on_gpu,
            "peak_gpu_memory": ending.peak.gpu_memory,
            "suggested_gpu_memory": gpu and gpu.suggested,
            "warnings": [*self.warnings, *ending.warnings, *(advice.warning for advice in (memory, gpu) if advice)],
        }

    def captured(self) -> dict[str, Any]:
        """The end of each stream, which is where the errors are."""
        result: dict[str, Any] = {"truncated": False}
        for stream in STREAMS:
            log = self.files.log(stream)
            start, data = log.read(max(0, log.size() - _CAPTURED), _CAPTURED)
            result[stream] = data.decode(errors="replace").rstrip("\r\n")
            result["truncated"] |= start > 0
        return result

    def _systemd_run(self) -> list[str]:
        """Make the command line that starts the unit.

        The job's own command is not in it, since systemd would expand its `$` and `%` and show it to all.
        """
        python, arguments = trusted_python(self._machine, self.warnings), ["-I", self.files.code]
        finish = f"ExecStopPost={' '.join((unit_word(python), *arguments, 'finish', self.id))}"
        properties = [f"--property={each}" for each in (*_UNIT, finish)]
        naming = [f"--unit={job_unit(self.id)}", "--description=A guarded command of gpufleet.admission"]
        return [
            "systemd-run",
            "--quiet",
            "--collect",
            *naming,
            *properties,
            "--",
            python,
            *arguments,
            "supervise",
            self.id,
        ]

    def _has_started(self) -> bool:
        end = self._machine.uptime() + _TO_ANSWER
        while (state := job_state(self._machine, self.id)) == UNKNOWN and self._machine.uptime() < end:
            self._machine.sleep(_LONGEST_POLL)
        return state not in DOWN_STATES or self.files.is_closed()

    def _is_running(self) -> bool:
        """Tell whether it runs. The cgroup is cheap to read, but briefly empty between the supervisor and `finish`."""
        if read_cgroup(self._machine, job_unit_cgroup(self.id)):
            return True
        return job_state(self._machine, self.id) not in DOWN_STATES
