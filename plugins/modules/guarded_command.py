#!/usr/bin/python
# Copyright (c) gpufleet maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: guarded_command
short_description: Run a command under a lease, and kill it before it exhausts the host
version_added: 0.1.0
description:
  - Takes a lease, runs the command in a transient systemd unit with C(CUDA_VISIBLE_DEVICES) set to its grant,
    and releases. Under O(lease) it takes none, and must fit in that one.
  - The host's watcher kills all of the job's processes if it makes C(MemAvailable) fall under O(abort_below).
    The job outlives the connection, and stays guarded.
  - No shell is involved, and nothing in the command is expanded. Its standard input is empty.
  - It needs root and systemd.
notes:
  - The job gets C(GPUFLEET_JOB), its id, and C(GPUFLEET_GRANTED), the amounts of its whole lease as JSON.
  - It gets C(CUDA_VISIBLE_DEVICES) with C(CUDA_DEVICE_ORDER=PCI_BUS_ID), unless O(gpu_check=none). Setting the first
    in O(env) or C(environment) is an error.
  - O(env) is a mapping or a list of C(NAME=VALUE). A user with no home runs in C(/). O(max_log_size) is at least
    1MiB. Under C(async), O(max_runtime) is by default never less than half of that limit.
  - RV(abort_reason) is V(restore) if the job's vacate ended, V(stopped) if somebody cancelled it, and V(watcher) if
    the watcher or the supervisor failed.
  - If the memory is still gone after the kill, the result names who holds it.
  - >-
    While the job runs, the host's headroom is at least its C(abort_below). With C(abort_below: 20GiB), another
    request for 30 GiB needs 50 GiB, so that admitting it does not get the job killed.
  - The job may lock any amount of memory, as RDMA needs. C(systemctl isolate) and needrestart leave it alone.
  - A user who is logged in at any time while their job runs stays so until it ends, for the sake of its shared memory.
  - An attached container is found by the name in the command line of its client, or else by its image and start time.
    If a client outside the job matches equally well, it is ended only as a culprit. So is a builder in a container
    that started before the job.
  - A container of the job that has a restart policy is also stopped, and a warning names it.
  - Under O(lease), a job that needs more than the whole lease is refused at once, and a job with a count of C(gpus)
    gets GPUs that no other job has counted.
  - >-
    RV(suggested_memory) is the peak plus a fifth, rounded up to a whole GiB. The peak is sampled five times a second
    at first, and later every few seconds. So it can miss a spike, and it misses containers that are not the job's.
    For a job that has the whole host, the peak is at least the host's largest drop in MemAvailable, which misses
    neither: a drop from 113 to 53 GiB is a peak of 60. The drop does not count if others still hold most of it when
    the job has ended.
  - systemd-tmpfiles removes a log seven days after its job; the age is in C(/etc/tmpfiles.d/gpufleet.conf). A log
    that was cut says so in its first line.
author: gpufleet maintainers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.admission.options
  - gpufleet.admission.options.policy
  - gpufleet.admission.options.watch
  - gpufleet.admission.options.notify
  - gpufleet.admission.options.subject
  - gpufleet.admission.options.token
  - gpufleet.admission.options.within
  - gpufleet.admission.options.need
  - gpufleet.admission.options.sharing
  - gpufleet.admission.options.claim
  - gpufleet.admission.options.booking
  - gpufleet.admission.options.gate
attributes:
  check_mode:
    description: Can run in check mode.
    support: full
    details: It reads and judges for real, and runs nothing.
  diff_mode:
    description: Shows what it changes in diff mode.
    support: none
  async:
    description: Can run with the keyword C(async).
    support: full
    details: O(max_runtime) then defaults to 15 seconds less than that time, so that there is a result.
options:
  argv:
    description: The command, as a list of words. Give this or O(cmd).
    type: raw
  cmd:
    description: The command as one line, which is split as a shell would split it.
    type: str
  chdir:
    description: The full path of the folder to run it in. By default the home of O(user).
    type: str
  env:
    description: Its environment variables, beside those of the keyword C(environment). They reach no log.
    type: raw
  user:
    description: Who to run it as. By default root.
    type: str
  creates:
    description: A path or a glob, either full or relative to O(chdir). If it matches anything, nothing is done.
    type: str
  max_runtime:
    description: After this long the job gets C(SIGTERM), and ten seconds later C(SIGKILL).
    type: raw
  max_log_size:
    description: When a job's stdout or stderr reaches this size, its older half is cut from the log. V(0) is no limit.
    type: raw
    default: 1GiB
    version_added: 0.2.0
  on_abort:
    description:
      - A command, as a list of words, that runs on every end but the job's own exit.
      - It is for what the job started outside its cgroup and O(containers). It runs as O(user), and has a minute.
    type: raw
  containers:
    description:
      - Names of Docker or Podman containers, or globs. Those that start after the job did count as its memory,
        and are killed when it ends, even if their engine hangs. A listed workload never is.
      - A container that the job's own C(docker run), C(start -a) or C(build) is attached to needs no name here.
      - The steps of C(docker build) go by the name V(buildkit), and are killed only if the job does not end by itself.
    type: raw
  name:
    description: The name of the job's lease. While one job has it, another that asks for it is queued.
    type: str
"""

EXAMPLES = r"""
- name: Build with the host to itself
  gpufleet.admission.guarded_command:
    subject: group-a
    need_memory: 48GiB
    argv: [make, -C, /srv/image]
    env:
      MAX_JOBS: 8
    max_runtime: 3h
  become: true

- name: Run a container on any free GPU, and take it along if the job is killed
  gpufleet.admission.guarded_command:
    subject: group-a
    resources:
      gpus: 1
    argv: [sh, -c, 'docker run --rm --name eval --gpus "device=$CUDA_VISIBLE_DEVICES" eval:latest']
    on_abort: [docker, rm, -f, eval]
    wait: 30m
  become: true
"""

RETURN = r"""
verdict:
  description: The verdict, as M(gpufleet.admission.admit) gives it.
  type: str
  returned: when the host was judged
admitted:
  description: Whether the job was let on. The other keys of M(gpufleet.admission.lease) are returned too.
  type: bool
  returned: always
cannot_run:
  description: Why the program could not be run as the host is now, or null. That fails nothing,
    since an earlier task may install it.
  type: str
  returned: in check mode, when the host was judged
  version_added: 0.3.0
aborted:
  description: Whether the job was ended for it.
  type: bool
  returned: always
abort_reason:
  description:
    - Why it did not reach its own exit, or null. RV(msg) says it in words.
    - One of V(memory), V(max_runtime), V(preempted), V(restore), V(stopped) and V(watcher),
      or V(signal) for a job that died of one without being aborted.
  type: str
  returned: if it ran
rc:
  description: Its exit code. That is 137 if it was aborted, and 128 plus the number of a signal that it died of.
  type: int
  returned: if it ran, or O(creates) matched
stdout:
  description: The last 64 KiB of its output.
  type: str
  returned: if it ran, or O(creates) matched
stderr:
  description: The last 64 KiB of its errors.
  type: str
  returned: if it ran, or O(creates) matched
truncated:
  description: Whether the log has more than those.
  type: bool
  returned: if it ran
log:
  description: The folder on the host that has its output and its result for seven days. Only root can read it.
  type: str
  returned: if it ran
job:
  description: Its id. Its unit is C(gpufleet-job-ID.service).
  type: str
  returned: if it ran
runtime:
  description: Seconds that it ran, or null.
  type: float
  returned: if it ran
on_abort_rc:
  description: The exit code of O(on_abort), or null if that did not run.
  type: int
  returned: if it ran
lowest_available:
  description: The least C(MemAvailable) while it ran, in bytes.
  type: int
  returned: if it ran
declared_memory:
  description: Bytes of host memory that it was granted, with its GPU need on unified memory.
  type: int
  returned: if it ran
peak_memory:
  description: The most of that memory that it was seen to hold, or null.
  type: int
  returned: if it ran
suggested_memory:
  description: What to declare instead, if the need was too low or more than twice too high. Otherwise null.
  type: int
  returned: if it ran
declared_gpu_memory:
  description: Bytes that it was granted on each GPU.
  type: int
  returned: if it ran
peak_gpu_memory:
  description: The most that it was seen to hold on one GPU, or null.
  type: int
  returned: if it ran
suggested_gpu_memory:
  description: What to declare instead on a GPU with memory of its own, or null.
  type: int
  returned: if it ran
msg:
  description: How the job ended, or why it did not start.
  type: str
  returned: always
"""

from collections.abc import Mapping
from typing import Any

from ansible_collections.gpufleet.admission.plugins.module_utils._ansible import Result, run_module

from ..module_utils._cli.job_code import JOB_CODE
from ..module_utils._cli.notifying import with_notifications
from ..module_utils._core.options import (
    CALLER_OPTIONS,
    GATE_OPTIONS,
    GUARD_OPTIONS,
    HOST_OPTIONS,
    NOTIFY_OPTIONS,
    POLICY_OPTIONS,
    REQUEST_OPTIONS,
)
from ..module_utils._core.quantities import parse_duration
from ..module_utils._jobs.guard import Guard
from ..module_utils._jobs.job import COMMAND_OPTIONS
from ..module_utils._leases.options import BOOKING_OPTIONS
from ..module_utils._os.machine import Machine


def guarded_command(options: Mapping[str, Any], check_mode: bool) -> Result:
    guard, wait = Guard(Machine(), options, JOB_CODE), parse_duration("wait", options["wait"])
    if done := guard.why_needless(options["creates"]):
        return {"rc": 0, "stdout": "", "stderr": "", "msg": done}
    guard.check_folder()
    decision = guard.leasing.preview() if check_mode else guard.leasing.acquire(wait, options["polled"])
    result = {"aborted": False, **guard.leasing.result(decision)}
    if check_mode:
        result["cannot_run"] = guard.why_it_cannot_run()
    if decision.lease is None:
        return {**result, "changed": bool(result["preempted"]), "failed": options["on_refusal"] == "fail"}
    if check_mode:
        return {**result, "changed": True, "msg": "The command would run."}
    guard.start(decision.lease)
    report = guard.report(decision.lease, guard.wait())
    warnings = [*result["warnings"], *report["warnings"]]
    return {**result, **report, **guard.captured(), "warnings": warnings, "changed": True, "failed": report["rc"] != 0}


def main() -> None:
    asking = (HOST_OPTIONS, POLICY_OPTIONS, REQUEST_OPTIONS, CALLER_OPTIONS, BOOKING_OPTIONS, GATE_OPTIONS)
    run_module(with_notifications(guarded_command), NOTIFY_OPTIONS, *asking, COMMAND_OPTIONS, GUARD_OPTIONS)


if __name__ == "__main__":
    main()
