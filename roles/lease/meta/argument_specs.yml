---
argument_specs:
  main:
    short_description: Reserve a host, run some work, and release it
    description:
      - Each host of the play takes a lease of its own. The body finds the grant in C(lease_result),
        and its gates and guarded commands run under the lease.
      - A failed body fails the play, after the release. It needs root.
    options:
      lease_tasks:
        description: The body, as a file of tasks. Give this or O(lease_role).
        type: str
      lease_role:
        description: The body, as a role.
        type: str
      lease_name:
        description: The lease's name. By default a new one. While another run holds that name, this one is queued.
        type: str
      lease_label:
        description: What it is for, as the status table shows it.
        type: str
      lease_holder:
        description: Whose lease it is. By default the subject, or else who runs Ansible.
        type: str
      lease_subject:
        description: Who asks. It must own the host.
        type: str
      lease_need_memory:
        description: The host memory that the body needs.
        type: raw
      lease_need_gpu_memory:
        description: The memory that it needs on each GPU.
        type: raw
      lease_gpu_ids:
        description: The GPUs that it needs, by index or UUID. By default all.
        type: raw
      lease_exclusive:
        description: By default it is exclusive. With V(false) it shares the host, and must state a need.
        type: bool
      lease_resources:
        description: What else it needs, such as a count of C(gpus) or C(cpus).
        type: raw
      lease_priority:
        description: The higher goes first. By default 0.
        type: raw
      lease_treaty:
        description: The entry of C(gpufleet_treaties) whose terms apply.
        type: str
      lease_max_concurrent:
        description:
          - How many leases the host may have at once, where 0 is no limit. By default 1 on a Spark.
          - That default holds on unified memory and where the GPUs are not read. Other hosts have no limit.
        type: raw
      lease_ttl:
        description: When the lease ends if nothing releases it. It must outlast the body. By default 4h.
        type: raw
      lease_wait:
        description: How long to queue for it. By default it does not wait.
        type: raw
      lease_preempt:
        description: Stop guarded commands of a lower priority, if it then fits. Off by default.
        type: bool
      lease_partial:
        description: Where not all fits, take what does. Off by default.
        type: bool
      lease_on_refusal:
        description: With V(report) a refusal skips the body instead of failing the host.
        type: str
        choices: [fail, report]
