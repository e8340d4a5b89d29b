---
argument_specs:
  main:
    short_description: Choose hosts for a job, lease them all, run it, and release them
    description:
      - The candidates are the hosts of the play. The result is the fact C(placement), on all of them.
      - The body runs on the chosen hosts, and has C(place_rank), C(place_peers) and C(place_share). It needs root.
      - The class and the layout describe the whole job, so they must be the same on all hosts. C(gpufleet_exclusive)
        does not apply.
      - Besides C(state), the fact has C(lane), C(endpoint) in the cloud lane, the C(reason) why a job is not placed,
        C(warnings), and C(hosts) in rank order, each with C(name), C(rank), C(tasks), C(cpus), C(gpus), C(memory),
        C(gpu_ids) and C(cuda_visible_devices).
      - C(place_rank) is this host's number in the job, from 0. C(place_peers) has the names of the job's hosts in
        rank order, and C(place_share) is this host's entry of C(hosts).
      - A job is rejected if its class is unknown, if it asks for a GPU in another lane, or if it is too large for the
        hosts that make its offer. If one of those could not be read, it is only queued.
      - The controller sends a GET to an endpoint's C(probe), or to its C(url) if it has none. The endpoint answers if
        the status is 2xx within its C(timeout), by default 5s. An entry also takes C(validate_certs). In the cloud
        lane the body runs without C(become) and without a rank.
      - A job with fewer tasks than nodes shrinks to as many nodes as it has tasks, with a warning. With
        C(place_ntasks_per_node) it keeps all of its nodes, and a node without a task holds one CPU.
      - If a chosen host does not grant its lease, the role releases the others, and lays the job out again at once.
        It makes up to ten such tries.
      - If a host drops out, or the controller dies, before all have granted, the leases so far end after five
        minutes. Once all have granted, C(place_ttl) is the limit.
      - >-
        If the job is queued, and has C(place_wait), the role asks again after a fifth of the time that it has waited
        so far, and at least two seconds: after ten minutes, it pauses for two.
      - If a host is unreachable, the role passes over it. If the play gathers facts, Ansible drops that host earlier.
      - With Slurm, the candidates are the hosts of the play that have a C(gpufleet_slurm_node) and make the offer. A
        job that could never run is C(rejected) at once. A waiting job leaves Slurm's queue when its controller dies.
        Check mode lays the job out on what Slurm has free, and submits nothing.
      - >-
        With Slurm, load, energy cost, a class's first choice and C(gpufleet_gpu_ids) do not count. For an even layout
        every node is asked for the largest share: 5 GPUs on 2 nodes take 3 and 3 from Slurm, and use 3 and 2.
      - A lease that outlasts its allocation drains the node if it is exclusive, and a GPU process that does so drains
        it in any case.
      - Where the body loses a host, the allocation is given back by the play's first candidate outside it, and lasts
        until C(place_ttl) if there is none, or if a C(when) has left it out.
    options:
      place_tasks:
        description: The body, as a file of tasks. Without this or O(place_role) the job is placed and released at once.
        type: str
      place_role:
        description: The body, as a role.
        type: str
      place_engine:
        description: Who chooses the hosts. With V(slurm), Slurm queues the job and allocates them.
        type: str
        default: builtin
        choices: [builtin, slurm]
        version_added: 0.2.0
      place_partition:
        description: With Slurm, the job's partition. By default that is Slurm's own.
        type: str
        version_added: 0.2.0
      place_account:
        description: With Slurm, the account that the job is charged to.
        type: str
        version_added: 0.2.0
      place_submit_host:
        description:
          - With Slurm, the host on which its commands are run, without C(become). By default the controller.
          - The job is that login's.
        type: str
        version_added: 0.2.0
      place_class:
        description: The class of the work, which chooses its lane. Without one every host of the play is a candidate.
        type: str
      place_nodes:
        description: How many hosts. By default as few as will do.
        type: raw
      place_ntasks:
        description: How many tasks in all. By default one on each host.
        type: raw
      place_cpus_per_task:
        description: The CPUs of each task. By default 1.
        type: raw
      place_ntasks_per_node:
        description: The tasks on each host, or with O(place_ntasks) the most.
        type: raw
      place_gpus:
        description: GPUs in all, with at least one on each host.
        type: raw
      place_gpus_per_node:
        description: GPUs on each host. By default 1 for a GPU job that neither counts nor shares its GPUs.
        type: raw
      place_mem:
        description: Memory on each host. It is another name for O(place_need_memory).
        type: raw
      place_exclusive:
        description:
          - With V(true) the job has whole hosts, and with V(false) it shares a GPU. By default a GPU job has its GPUs
            to itself.
          - A job that shares must state a need, and gets the GPU with the most room on each host. If it counts its
            GPUs, it still gets unleased ones.
          - Unless this is V(true), a CPU job has only its CPUs.
        type: raw
      place_nodelist:
        description:
          - Hosts that the job must have, or, if it needs fewer, must choose from.
          - Give whole names, and not ranges.
        type: raw
      place_exclude:
        description: Hosts that it must not have.
        type: raw
      place_mpi:
        description: V(none), the default, V(pmi2), or V(pmix), which needs a single host.
        type: str
      place_distribution:
        description: V(even), the default, or V(pack), which fills each host in turn.
        type: str
      place_min_nodes:
        description: The fewest hosts that a job may have.
        type: raw
      place_max_nodes:
        description: The most hosts that a job may have.
        type: raw
      place_subject:
        description: Who asks. Only hosts that it owns are usable.
        type: str
      place_need_memory:
        description: Host memory on each host.
        type: raw
      place_need_gpu_memory:
        description: Memory on each GPU.
        type: raw
      place_gpu_ids:
        description: The GPUs to choose from on each host. It cannot go with O(place_exclusive=true).
        type: raw
      place_resources:
        description: What the job needs on each host besides CPUs and GPUs.
        type: raw
      place_name:
        description: The name of its leases. By default a new one.
        type: str
      place_label:
        description: What they are for, as the status table shows it.
        type: str
      place_holder:
        description: Whose they are. By default the subject, or else who runs Ansible.
        type: str
      place_priority:
        description: It passes the waiters of a host whose priority is lower.
        type: raw
      place_treaty:
        description: The entry of C(gpufleet_treaties) whose terms apply.
        type: str
      place_max_concurrent:
        description:
          - How many leases a host may have at once. By default C(gpufleet_max_concurrent), or else no limit, even on
            a Spark.
        type: raw
      place_ttl:
        description:
          - When the leases end if nothing releases them. It must outlast the body. By default 4h.
          - With Slurm it is also the job's time limit, rounded up to a minute.
        type: raw
      place_wait:
        description:
          - How long to keep trying while the job is queued. By default it does not wait.
          - The role gives up at once if waiting can help on no host. With Slurm and 0, the scheduler has five
            seconds.
        type: raw
      place_on_refusal:
        description: With V(report) a job that is not placed skips the body instead of failing the play.
        type: str
        choices: [fail, report]
