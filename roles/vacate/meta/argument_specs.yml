---
argument_specs:
  main:
    short_description: Stop a serving pair, run some work, and bring back exactly what was stopped
    description:
      - Each host of the play vacates its whole pair, which C(gpufleet_pair) lists in stop order.
        Units and probes come from each member's own variables.
      - A failed body fails the play, after the restore. It needs root on every member.
      - With C(serial), each batch vacates its pairs anew. Several pairs in one play go down side by side, as far as
        C(forks) allows.
      - A play's C(timeout) applies to each step on each member, and C(-v) shows what each said. A wait of more than
        ten seconds shows on stderr, and again about every half minute.
      - A member's downtime runs from its stop until its units are back and its probe has passed.
      - The wait for a vacant member does not judge load. It covers any C(OnFailure=) or C(OnSuccess=) unit that the
        stop set off.
      - In check mode the model still runs, so an C(admit) in the body reports its refusal without failing.
      - Every variable but the body, C(vacate_start_units), C(vacate_cleanup) and C(vacate_force) takes a default from
        the inventory, as C(vacate_deadline) does from C(gpufleet_deadline).
    options:
      vacate_tasks:
        description:
          - The body, as a file of tasks. Give this or O(vacate_role).
          - A relative file is looked for beside the file that calls the role, then in the calling role's C(tasks/),
            then beside the playbook and in its C(tasks/).
        type: str
      vacate_role:
        description: The body, as a role.
        type: str
      vacate_subject:
        description: Who asks. It must own every member.
        type: str
      vacate_need_memory:
        description: The memory that every member must have available before the body runs, besides the headroom.
        type: raw
      vacate_need_gpu_memory:
        description: The same, on each GPU. On unified memory it adds to O(vacate_need_memory).
        type: raw
      vacate_deadline:
        description: When the hosts end the body and restore themselves. By default 4h after each member's stop.
        type: raw
      vacate_holder:
        description: Whose vacate it is. By default C(gpufleet_holder), or else who runs Ansible.
        type: str
      vacate_wait:
        description:
          - How long to wait, with nothing stopped, for leases, other vacates and stray GPU processes.
          - By default it waits O(vacate_settle_timeout) for a process, and not at all for the others.
        type: raw
      vacate_settle_timeout:
        description:
          - The limit on a stop, a cleanup command, and each wait for a vacant host or for room. By default 2m.
          - Unless it is set, a stop may also take the unit's own C(TimeoutStopSec=).
        type: raw
      vacate_start_timeout:
        description: How long a workload may take to start. By default 20m, or its own timeout if that is longer.
        type: raw
      vacate_stable_for:
        description: How long a workload must stay up to count as back. By default 3s.
        type: raw
      vacate_start_units:
        description:
          - Units to start for the body, on the hosts that run it. The restore stops those that the role started.
        type: raw
      vacate_cleanup:
        description:
          - Commands, each a list of words, that the restore first runs as root on the hosts that ran the body.
          - One that fails is only a warning. After a crash, one may run twice.
        type: raw
      vacate_drop_caches:
        description: Drop the page cache after the stop and before the start. Off by default.
        type: bool
      vacate_keep_copy:
        description: Keep a copy of each container, from which a removed one is made again. On by default.
        type: bool
      vacate_force:
        description:
          - Start the workloads even where they do not fit, which can wedge the host. Off by default.
          - A host that restores itself ignores this.
        type: bool
      vacate_fence:
        description:
          - Keep everything else from starting what was stopped. On by default.
          - Turn it off only if the body itself starts a workload.
        type: bool
      vacate_reboot:
        description: The body may reboot the hosts, and the workloads then stay down. Off by default.
        type: bool
      vacate_reason:
        description: Why the pair is down, for the status and for whoever is refused meanwhile.
        type: str
