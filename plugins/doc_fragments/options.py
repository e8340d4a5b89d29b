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
      - Patterns and bare templates are refused. Only root and its user can read a user's unit.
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
      - C(on_demand) says that it loads its model at the first request. C(optional) also lets its engine or its
        C(running) program be absent. C(chdir) is a full path, by default the home of C(user).
      - C(start_timeout) and C(stop_timeout) override the vacate's. For a container, C(stop_timeout) is the time
        between SIGTERM and SIGKILL. It replaces the container's own, which is usually 10 seconds.
      - For C(running), the codes with which C(curl), C(wget) and C(systemctl) say that nothing runs count as 1. Any
        other result makes the host C(not_read), unless a vacate is open. A caller who is neither root nor the entry's
        C(user) gets C(not_read).
      - A command gets the user's groups, C(HOME), a standard C(PATH) with C(~/.local/bin), and C(env). A vacate
        checks that the programs exist before it stops anything.
      - With Docker, C(user) selects that user's rootless daemon. If the user has none, it only says who runs the
        commands.
      - All running containers that match a pattern are one workload.
      - In an ad-hoc command or an INI inventory, write the list as one string of YAML, JSON or C(key=value) words.
        Among words, each C(unit=), C(container=), C(compose=) or C(name=) begins a new entry.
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
    description:
      - How the driver is asked.
      - NVML needs nvidia-ml-py 12.535.108 or later.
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
    description:
      - The memory that the work needs on each GPU. On unified memory it adds to O(need_memory).
      - A host with no GPU refuses it.
    type: raw
"""

    SHARING = r"""
options:
  gpu_ids:
    description:
      - Judge only these GPUs, by index or UUID. Serving units count wherever they run.
      - By default all. A workload that is starting has yet to show which GPU it takes.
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
      - C(network) is a size per second. A request for more than a whole budget is refused at once.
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
    description:
      - What the lease is for, as the status table shows it. All users of the host can read it.
      - Names and labels must be UTF-8.
    type: str
  preempt:
    description:
      - Stop guarded commands of a lower priority, if the request then fits. It takes as few as it can.
      - The lease is granted once a new reading shows their memory back, for which it waits up to two minutes.
    type: bool
    default: false
  partial:
    description:
      - Where not all fits, take as much of each resource as does. It never takes none of one.
      - The part can be tiny. This is tried before O(preempt).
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
      - A bare URL is a call too. A request must answer 2xx. A command runs as root, reads the message on its input,
        and must exit 0.
      - The C(format) C(json), which is the default, is an object with C(text), C(host), C(event), C(time) and
        C(count). C(text) is that text alone. C(body) adds keys to the JSON.
      - C(method) is POST by default, C(validate_certs) true, and C(timeout) 60s. No proxy is used; for one, call
        C(curl).
      - C(events) takes the history's events, C(rollback) or C(all). What a gate logs is never sent, nor is a start
        that the fence refuses at a boot. The first member tells of the watchdog's restart for its pair.
      - A call that fails is tried again for three days, also after a reboot. The history notes the first failure as
        C(not_notified). A power cut in the middle of a call can bring a message twice.
      - The first message of an event goes at once. Its repeats are folded into one, which goes after a minute, then
        after 5 and 25, and then hourly. One that says something new waits a minute at most.
      - A message has what the history has, and so no command, no URL's path and no program's output. C(<), C(>) and a
        leading C(@) are written as U+2039, U+203A and U+FF20, so that a chat takes no name for a command.
    type: raw
    version_added: 0.3.0
"""

    WATCH = r"""
options:
  watch:
    description:
      - What the host's watcher does when memory runs out. V(kill) ends the culprit, and V(report) only logs whom it
        would end. With V(off) it does neither. Guarded commands are ended under all three.
      - The latest vacate, lease or job passes its values on, unless the role has set them. Workloads and C(protect)
        are only ever added to while it runs.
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
      - It may not be above O(abort_below).
    type: raw
    version_added: 0.3.0
  protect:
    description:
      - Names of units, containers and programs that the watcher never ends, or globs on them.
      - That covers a container that has such a program, or that such a unit is attached to.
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
      - If you give C(begin), you must give C(end). A call also takes C(validate_certs), and C(idle) takes C(headers).
        A call must exit 0 or answer 2xx within a minute. To change that time, write the call as a mapping with C(url)
        or C(argv), and add C(timeout).
      - The member must be idle twice, a second apart. All gauges of C(metrics) must be on the page, and be 0. If the
        page has no known gauge, the vacate is refused before C(begin).
      - If the probe fails or nothing serves, a C(begin) that fails is only a warning.
      - If C(end) fails, the play fails, C(status) says C(out of service), and the host tries again. A restore also
        tries an C(end) that you have corrected in the inventory. If the controller dies before the stop, C(end) runs
        within a minute after C(timeout).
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
