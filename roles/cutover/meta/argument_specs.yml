---
argument_specs:
  main:
    short_description: Move a pair to new serving units, and roll back unless they prove themselves
    description:
      - It vacates the pair, runs an optional body, starts the new units, awaits their probe and runs your checks.
        Only then does it disable the old units and enable the new. It needs root on every member.
      - The first six options are taken from each member's own variables.
    options:
      cutover_units:
        description: The member's new serving units. They replace all of the old; list one here too to keep it.
        type: raw
      cutover_workloads:
        description: The member's new workloads of any kind, given like C(gpufleet_workloads).
        type: raw
      cutover_ready:
        description: Their probe. By default the member's C(gpufleet_ready).
        type: raw
      cutover_rollback:
        description: Commands, each a list of words, that a rollback runs before the old units start.
        type: raw
      cutover_in_place:
        description: The workloads are their own successors, as for a new image tag or flag. Off by default.
        type: bool
      cutover_files:
        description: The full paths of the files that the body will change. A rollback puts them back.
        type: raw
      cutover_tasks:
        description: A file of tasks to run while the pair is vacant.
        type: str
      cutover_role:
        description: A role to run instead.
        type: str
      cutover_verify_tasks:
        description: A file of tasks to run against the new units. A failure on any member rolls the pair back.
        type: str
      cutover_subject:
        description: Who asks. It must own every member.
        type: str
      cutover_need_memory:
        description: The memory that every member must have available once it is vacant.
        type: raw
      cutover_need_gpu_memory:
        description: The same, on each GPU.
        type: raw
      cutover_deadline:
        description: When hosts that have not committed roll back by themselves. By default 4h.
        type: raw
      cutover_holder:
        description: As in the role C(gpufleet.admission.vacate).
        type: str
      cutover_wait:
        description: As in the role C(gpufleet.admission.vacate).
        type: raw
      cutover_settle_timeout:
        description: As in the role C(gpufleet.admission.vacate).
        type: raw
      cutover_start_timeout:
        description: As in the role C(gpufleet.admission.vacate).
        type: raw
      cutover_stable_for:
        description: As in the role C(gpufleet.admission.vacate).
        type: raw
      cutover_start_units:
        description: Units to start for the body. They are stopped before the new units start.
        type: raw
      cutover_cleanup:
        description: Commands that end the body's work, before the new units start or the old return.
        type: raw
      cutover_drop_caches:
        description: As in the role C(gpufleet.admission.vacate).
        type: bool
      cutover_keep_copy:
        description: Keep a copy of each container, from which a removed one is made again. On by default.
        type: bool
      cutover_force:
        description: As in the role C(gpufleet.admission.vacate).
        type: bool
      cutover_fence:
        description: As in the role C(gpufleet.admission.vacate).
        type: bool
      cutover_reboot:
        description: As in the role C(gpufleet.admission.vacate).
        type: bool
      cutover_reason:
        description: As in the role C(gpufleet.admission.vacate).
        type: str
