---
argument_specs:
  main:
    short_description: Stop a serving pair, run some work, and bring back exactly what was stopped
    description:
      - Each host of the play vacates its whole pair, which C(gpufleet_pair) lists in stop order.
        Units and probes come from each member's own variables.
      - A failed body fails the play, after the restore. It needs root on every member.
    options:
      vacate_tasks:
        description: The body, as a file of tasks. Give this or O(vacate_role).
        type: str
      vacate_role:
        description: The body, as a role.
        type: str
      vacate_subject:
        description: Who asks. It must own every member.
        type: str
      vacate_need_memory:
        description: The memory that every member must have available before the body runs.
        type: raw
      vacate_need_gpu_memory:
        description: The same, on each GPU.
        type: raw
      vacate_deadline:
        description: When the hosts restore themselves. By default 4h.
        type: raw
      vacate_holder:
        description: Whose vacate it is. By default C(gpufleet_holder), or else who runs Ansible.
        type: str
      vacate_wait:
        description: How long to wait, with nothing stopped, for leases, other vacates and stray GPU processes.
        type: raw
      vacate_settle_timeout:
        description: How long a stop may take, a member has to come vacant, and a restore waits for room. By default 2m.
        type: raw
      vacate_start_timeout:
        description: How long a unit may take to become active. By default 20m, or its own timeout if that is longer.
        type: raw
      vacate_stable_for:
        description: How long a unit must stay active to count as back. By default 3s.
        type: raw
      vacate_start_units:
        description: Units to start for the body, on the hosts that run it. The restore stops them.
        type: raw
      vacate_cleanup:
        description: Commands, each a list of words, that the restore runs first on the hosts that ran the body.
        type: raw
      vacate_drop_caches:
        description: Drop the page cache after the stop and before the start. Off by default.
        type: bool
      vacate_keep_copy:
        description: Keep a copy of each container, from which a removed one is made again. On by default.
        type: bool
      vacate_force:
        description: Start the units even where they do not fit. Off by default.
        type: bool
      vacate_fence:
        description:
          - Keep everything else from starting what was stopped.
          - On by default. Turn it off only if the body itself starts a workload.
        type: bool
      vacate_reboot:
        description: The body may reboot the hosts, and the workloads then stay down. Off by default.
        type: bool
      vacate_reason:
        description: Why the pair is down, for the status and for whoever is refused meanwhile.
        type: str
