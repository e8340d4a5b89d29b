"""Documentation of the options that several modules share."""

from __future__ import annotations


class ModuleDocFragment:
    DOCUMENTATION = r"""
options:
  units:
    description:
      - The serving units. One that runs, or has processes left in its cgroup, occupies the host.
        One that does not exist makes the verdict V(not_read).
      - A list, or one string of names parted by commas or spaces. A name without a type is a C(.service).
      - An entry can be a mapping with C(name), C(user) for a unit of that user's manager,
        C(memory) for the unit's full size, and C(ready) for a probe that a restore awaits before the next unit.
    type: raw
    default: []
  optional_units:
    description: Like O(units), but these may be absent.
    type: raw
    default: []
  workloads:
    description:
      - What serves on the host, of any kind, in start order. It comes after O(units) and O(optional_units).
      - "An entry is one of C({unit: NAME}), C({container: NAME}), C({compose: PROJECT}), and C({name: NAME}) with
        the commands C(running), C(stop) and C(start). C(running) exits 0 for running and 1 for stopped."
      - A container and a project take C(engine), which is V(docker) or V(podman). A project takes C(services).
        A container that was made with C(--rm), or whose server came from C(exec), needs C(start), and may have C(stop).
        With C(start) its name may be a pattern, such as C(sparkrun_*).
      - Every entry takes C(user), C(memory), C(optional), C(ready), C(start_timeout), C(stop_timeout), C(on_demand),
        C(keep_copy) and C(model). Entries with different values of C(model) are alternatives, of which one serves.
        One with commands takes C(chdir) and C(env).
      - Words such as C(container=vllm memory=100GiB) work too.
    type: raw
    default: []
  sealed:
    description: Set by the action. It carries the workloads, the probes and the commands, so that they reach no log.
    type: str
  owned_by:
    description: The subject, such as a team or a deployment, that owns the host, or V(anyone).
    type: str
  tolerate:
    description:
      - GPU processes that do not occupy the host while they hold no more than a cap.
      - Each entry has C(name), a glob on the program's base name, and the size C(max_memory).
      - A process whose figure the driver withholds is never under a cap.
    type: raw
    default: []
  gpu_check:
    description: Whether the host must have a GPU that can be read.
    type: str
    default: auto
    choices:
      auto: Having no GPU is fine only where there is no NVIDIA device, driver or tool at all.
      required: Having no GPU is V(not_read).
      none: The GPUs are not read.
  gpu_source:
    description: How the driver is asked.
    type: str
    default: auto
    choices:
      auto: NVML where pynvml works, and nvidia-smi otherwise.
      nvml: NVML, through pynvml from the package nvidia-ml-py.
      nvidia-smi: The nvidia-smi command.
  gpu_count:
    description: How many GPUs the host has. If the driver lists fewer, the verdict is V(not_read).
    type: raw
  reclaim_pool:
    description:
      - Where the NVIDIA driver keeps freed memory in a pool, let a vacate, a restore and a lease empty that pool.
      - They write V(2) to C(/proc/sys/vm/drop_caches). A gate never does.
    type: bool
    default: true
  trust_pid_namespace:
    description:
      - In a container or under WSL the driver hides other processes, so finding none is V(not_read).
        Set this where nothing outside can use the GPU.
    type: bool
    default: false
  headroom:
    description: Memory kept free above every need. By default 2 GiB or 5% of C(MemTotal), whichever is more.
    type: raw
  max_load:
    description: The one-minute load per CPU at which the host is overloaded. V(0) turns the check off.
    type: raw
    default: 1.0
  read_timeout:
    description: The time allowed for the whole reading. It holds even when the driver hangs.
    type: raw
    default: 15s
  slurm_node:
    description:
      - The host's name as a node of Slurm. Its jobs then occupy the host, and a vacate or an exclusive lease drains it.
      - Without it Slurm is never asked.
    type: str
    version_added: 0.2.0
notes:
  - The options that describe the host or the request take their defaults from the variables C(gpufleet_<option>)
    of the host that the task runs on, which under delegation is the delegate. Task arguments win.
  - Sizes are binary however they are spelt, as in V(48GiB), V(48G) or V(48 GB). A bare number is bytes,
    and one below 1 MiB is refused as ambiguous. Durations are seconds, or as in V(90s) and V(1h30m).
requirements:
  - Linux with Python 3.9 or later
  - systemd, if any unit is named
  - nvidia-smi or pynvml, if the host has a GPU
"""

    SUBJECT = r"""
options:
  subject:
    description: Who asks. It must equal O(owned_by), unless that is V(anyone) or neither is set.
    type: str
"""

    TOKEN = r"""
options:
  token:
    description:
      - The token of a vacate. A vacated host is occupied to every request without it.
      - Inside the role C(gpufleet.admission.vacate) it is passed for you.
    type: str
"""

    NEED = r"""
options:
  need_memory:
    description: The host memory that the work needs.
    type: raw
  need_gpu_memory:
    description: The memory that the work needs on each GPU. On unified memory it adds to O(need_memory).
    type: raw
"""

    SHARING = r"""
options:
  gpu_ids:
    description: Judge only these GPUs, by index or UUID. Serving units count wherever they run.
    type: raw
  exclusive:
    description:
      - With V(false) the work shares the host and must state a need. GPU processes then do not occupy it.
      - Nor do serving units, except on unified memory, where one occupies unless its entry declares C(memory).
    type: bool
    default: true
"""

    POLICY = r"""
options:
  max_concurrent:
    description:
      - How many leases the host grants at once. V(0) is unlimited.
      - By default 1 on unified memory and where the GPUs are not read, and otherwise unlimited.
    type: raw
  budgets:
    description:
      - How much of each kind of resource the host has to lease, as a mapping.
      - The kinds are the sizes C(memory), C(gpu_memory), C(disk) and C(network), the durations C(cpu_time) and
        C(gpu_time), and the counts C(cpus), C(gpus) and C(file_handles).
      - Memory, CPUs and GPUs default to what the host has. Any other kind has no budget until it is given one.
    type: raw
  max_share:
    description:
      - The part of each budget that one holder's shared leases may have, by default V(70%).
      - One figure leaves C(cpus) and C(gpus) uncapped. A mapping sets a figure for each kind that it names.
    type: raw
  treaties:
    description:
      - Terms by name, for the leases that ask for them.
      - Each can have its own C(max_share), and a C(floor) of resources that preemption leaves to its leases.
    type: raw
"""

    CLAIM = r"""
options:
  holder:
    description: Whose lease it is, and whose share it counts against. By default O(subject), or else who runs Ansible.
    type: str
  priority:
    description: A whole number. The higher goes first, and each minute of waiting adds one.
    type: raw
    default: 0
  treaty:
    description: The entry of O(treaties) whose terms apply.
    type: str
  resources:
    description:
      - What the work needs besides memory, as a mapping from the kinds of O(budgets) to amounts.
      - A count of C(gpus) picks that many GPUs with no lease and no untolerated process, and judges only those.
    type: raw
"""

    WITHIN = r"""
options:
  lease:
    description:
      - The name of a lease that this task is part of, and that therefore is not in its way.
      - Inside the roles C(gpufleet.admission.lease) and C(gpufleet.admission.place) it is passed for you.
    type: str
"""

    GATE = r"""
options:
  caller:
    description:
      - Set by the action, to O(holder) or else the user who runs Ansible.
      - A hold of theirs, from the playbook C(gpufleet.admission.hold), is not in the way.
    type: str
  last_wait:
    description: Set by the action. It stands for the last answer of a wait, so that only a change is logged.
    type: str
  on_refusal:
    description: What a refusal does. Bad input fails the task either way.
    type: str
    default: fail
    choices:
      fail: Fail the host.
      report: Return the verdict, with RV(admitted=false).
  wait:
    description: Keep asking for this long. A refusal that waiting cannot mend ends it at once.
    type: raw
    default: 0
"""

    BOOKING = r"""
options:
  name:
    description: The lease's name, which is unique on the host.
    type: str
  label:
    description: What the lease is for, as the status table shows it. All users of the host can read it.
    type: str
  preempt:
    description:
      - Stop guarded commands of a lower priority, if the request then fits. It takes as few as it can.
      - The lease is granted once a new reading shows their memory back, for which it waits up to two minutes.
    type: bool
    default: false
  partial:
    description: Where not all fits, take as much of each resource as does. It never takes none of one.
    type: bool
    default: false
  entry:
    description: For the collection's own use. It keeps two runs of a role from mistaking one lease for their own.
    type: str
  polled:
    description: For the collection's own use. The controller does the waiting, and the host keeps its place.
    type: bool
    default: false
"""

    NOTIFY = r"""
options:
  notify:
    description:
      - Whom the host itself tells of the events that need a person. It is a list of calls, each a command as a list
        of words, or a mapping with C(url) or C(argv), and with C(headers), C(method), C(body), C(validate_certs),
        C(timeout), C(format) and C(events).
      - The host keeps the list. If the option is not given it keeps the one that it has, and V([]) removes that.
    type: raw
    version_added: 0.3.0
"""

    WATCH = r"""
options:
  watch:
    description:
      - What the host's watcher does when memory runs out. V(kill) ends the culprit, and V(report) only logs whom it
        would end. With V(off) it does neither. Guarded commands are ended under all three.
    type: raw
    default: kill
    version_added: 0.3.0
  abort_below:
    description:
      - The available memory under which the watcher ends a runaway, or a guarded command. By default O(headroom).
    type: raw
  last_resort:
    description:
      - The available memory under which the watcher ends any culprit, even a model.
      - By default 1GiB, or half of O(abort_below) if that is less.
    type: raw
    version_added: 0.3.0
  protect:
    description: Names of units, containers and programs that the watcher never ends, or globs on them.
    type: raw
    default: []
    version_added: 0.3.0
"""

    PAIR = r"""
options:
  pair:
    description: The members of the host's pair in stop order, head first. Without it the host stands alone.
    type: raw
  start_order:
    description: The members in start order. By default the reverse of O(pair).
    type: raw
"""

    READ_ONLY = r"""
options: {}
attributes:
  check_mode:
    description: Can run in check mode.
    support: full
    details: It changes nothing, and reads the host for real in check mode too.
  diff_mode:
    description: Shows what it changes in diff mode.
    support: N/A
    details: It changes nothing.
"""

    MEMBER = r"""
options:
  deadline:
    description: When the host restores itself. Members later in the start order follow up to 30 seconds apart.
    type: raw
    default: 4h
  settle_timeout:
    description:
      - How long a stop or a cleanup command may take, the host has to come vacant, and a restore waits for room.
      - By default two minutes. A stop then also gets the unit's own C(TimeoutStopSec=), if that is longer.
    type: raw
  start_timeout:
    description: How long a unit may take to become active. By default 20 minutes, or its own timeout if that is longer.
    type: raw
  stable_for:
    description: How long a unit must stay active to count as back.
    type: raw
    default: 3s
  ready:
    description: The probe that says when this member serves again. It has O(ready.url) or O(ready.argv).
    type: dict
    suboptions:
      url:
        description: Asked from the host itself. A whole answer with a status of 2xx means ready.
        type: str
      body:
        description: Posted to the URL. A mapping or a list goes as JSON.
        type: raw
      headers:
        description: Sent along. They are kept from logs, and on the host only root can read them.
        type: dict
      validate_certs:
        description: Whether an https URL's certificate is checked.
        type: bool
        default: true
      argv:
        description: A command as a list of words, run as root. Exit code 0 means ready.
        type: raw
      expect:
        description:
          - A regular expression that the completion, or else the whole answer or output, must have.
          - Without it, a completion of several tokens fails if it only repeats one character.
        type: str
        version_added: 0.3.0
      timeout:
        description: How long to keep trying.
        type: raw
        default: 20m
  keep_copy:
    description:
      - Keep a copy of each container that is stopped, and make the container again if a clean-up removes it.
      - An entry of O(workloads) can have its own C(keep_copy).
    type: bool
    default: true
  drop_caches:
    description: Drop the page cache after the stop and before the start, each time before memory is judged.
    type: bool
    default: false
  fence:
    description:
      - Keep everything else from starting what was stopped. A unit's start is refused, a container is killed, and a
        command workload is stopped again.
      - Turn it off only if the body itself starts a workload.
    type: bool
    default: true
  drain:
    description:
      - How the member is taken out of service before the stop, and put back once O(ready) passes.
      - C(begin) and C(end) are lists, each of a command's words or of a mapping with C(url), C(method), C(body) and
        C(headers). C(idle) has the C(url) of a metrics page, with C(metrics) for gauges that are not known, or
        C(argv), where exit code 0 is idle. C(timeout) is V(10m) by default, and C(on_timeout) is V(refuse) or V(stop).
    type: raw
"""

    VACATE = r"""
options:
  any_token:
    description: Without O(token), end whichever vacate is open.
    type: bool
    default: false
  holder:
    description:
      - Who holds the vacate. It is recorded at the claim, by default as C(gpufleet_holder) or else
        the user who runs Ansible.
      - With O(any_token), another holder's record is refused until its deadline.
    type: str
  alone:
    description: Allow a member of a pair to be handled without the others.
    type: bool
    default: false
  wait:
    description:
      - How long to wait, with nothing claimed, for a lease, another vacate, or a GPU process that no stop would end.
      - Without it, it waits O(settle_timeout) for such a process, and not at all for the others.
    type: raw
  patience:
    description: How long this call waits for the probe before it fails and leaves the rest to the host.
    type: raw
  reboot:
    description: A vacated host may reboot. Its record then stays open, and its workloads down, until the deadline.
    type: bool
    default: false
  reason:
    description: Why the host is vacated. It is recorded, and all can read it.
    type: str
  force:
    description: Start the units even where they do not fit.
    type: bool
    default: false
  start_units:
    description: Units to start once the host is vacant. The restore stops those that were not already running.
    type: raw
  cleanup:
    description: Commands, each a list of words, that the restore runs as root before it starts anything.
    type: raw
"""
