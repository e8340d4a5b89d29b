---
argument_specs:
  main:
    short_description: Move a pair to new serving units, and roll back unless they prove themselves
    description:
      - It vacates the pair, runs an optional body, starts the new workloads, awaits their probe and runs your checks.
        Only then does it disable the old units and enable the new. It needs root on every member.
      - The first six options are taken from each member's own variables.
      - A member that gives no answer to its commit may have committed, so the role rolls the others forward
        too.
      - A second run changes nothing, and warns that it skipped the body. The role knows that it is done when, on
        every member, the new workloads run and are enabled, and no other serving unit runs or is enabled.
      - New units that declare more than MemTotal are refused before anything stops.
      - A unit that only stopped along with the old ones, through C(PartOf=), starts again with the new. A unit that
        C(Conflicts=) with a new one comes back only in a rollback, and the role warns of that.
      - It refuses, with nothing stopped, if a member has failed earlier in the play, if a new unit would pull in an
        old one or enable it through C(Also=), if a running unit that is not being replaced requires, wants or
        triggers an old one, or if an old unit is made by a generator.
      - A name that is in both the old list and the new must have the same commands and C(services) in both. To move
        between two services of one Compose project, list their containers with C(container).
      - If a project has set-up steps that have never run, the role runs those first.
      - In a cutover with no probe, the new workloads must have a GPU process if the old ones had one.
      - A commit gives a container whose restart policy was C(no) the policy C(unless-stopped), or C(always) under
        Podman, so that a boot starts it. The containers that it replaces keep C(no).
      - A remembered workload that has since given way to another in the inventory is not started again. The old
        units' files may be removed before the inventory is updated.
      - Where no workload runs, an upgrade in place tries those that a restart would start.
      - In an upgrade in place with Compose, the copy keeps the old image from a prune or a build. If a build before
        the cutover has made Docker forget it, the member first makes an image of the running container's files, which
        takes time and disk.
      - In an upgrade in place with Compose, a service keeps its number of containers. One that the new files make it
        depend on is started, and a rollback removes it.
      - In an upgrade in place with Compose, if other services of the project keep running, the host passes
        C(--no-deps). Your next C(docker compose up) may then recreate the upgraded service once more.
    options:
      cutover_units:
        description: The member's new workloads, whose files must be on the host. They replace all of the old workloads.
        type: raw
      cutover_workloads:
        description: The member's new workloads of any kind, given like C(gpufleet_workloads).
        type: raw
      cutover_ready:
        description: Their probe. By default the member's C(gpufleet_ready).
        type: raw
      cutover_rollback:
        description:
          - Commands, each a list of words, that undo the body in a rollback. They may run twice, or without the body.
          - They run as root, after the new workloads have stopped and before the old ones start.
          - One that fails blocks an upgrade in place, which later goes on from that command. In any other cutover it
            is only a warning.
        type: raw
      cutover_in_place:
        description: Start the same workloads again with changed files, in place of new ones. Off by default.
        type: bool
      cutover_files:
        description:
          - The full paths of the files that the body will change. A rollback puts them back.
          - It takes no folders or patterns, and also works without O(cutover_in_place).
        type: raw
      cutover_tasks:
        description: The optional body, as a file of tasks to run while the pair is vacant.
        type: str
      cutover_role:
        description: A role to run instead.
        type: str
      cutover_verify_tasks:
        description:
          - A file of checks on the new workloads. A failure on any member rolls the pair back.
          - Check mode skips it.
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
        description:
          - When a member that has not committed rolls back by itself. By default 4h.
          - It must cover the body, the start and the checks.
        type: raw
      cutover_holder:
        description: As in the role C(vacate).
        type: str
      cutover_wait:
        description: As in the role C(vacate).
        type: raw
      cutover_settle_timeout:
        description: As in the role C(vacate).
        type: raw
      cutover_start_timeout:
        description: As in the role C(vacate).
        type: raw
      cutover_stable_for:
        description: As in the role C(vacate).
        type: raw
      cutover_start_units:
        description: Units to start for the body. They are stopped before the new workloads start.
        type: raw
      cutover_cleanup:
        description: Commands that end the body's work, before the new workloads start or the old return.
        type: raw
      cutover_drop_caches:
        description: As in the role C(vacate).
        type: bool
      cutover_keep_copy:
        description: As in the role C(vacate).
        type: bool
      cutover_force:
        description: As in the role C(vacate).
        type: bool
      cutover_fence:
        description: As in the role C(vacate).
        type: bool
      cutover_reboot:
        description: As in the role C(vacate).
        type: bool
      cutover_reason:
        description: As in the role C(vacate).
        type: str
