---
# A caller's ignore_errors is inherited. It may apply to the body, but never to our steps.
- name: Check before anything is reserved
  ignore_errors: false
  block:
    # Before the plan, which would overwrite the outer lease's.
    - name: Refuse a lease inside another
      ansible.builtin.fail:
        msg: The lease role cannot run in the body of a lease or a placement. Ask for all of it in the outer one.
      when: __lease_lease is defined

    - name: Plan the lease
      gpufleet.admission.lease_plan:
      register: __lease_plan

# An earlier task's handler would otherwise run inside the body.
- name: Run pending handlers
  ansible.builtin.meta: flush_handlers

- name: Hold a lease around the body
  any_errors_fatal: false
  block:
    - name: Take the lease
      gpufleet.admission.lease:
        name: "{{ __lease_plan.options.name | default(omit) }}"
        label: "{{ __lease_plan.options.label | default(omit) }}"
        holder: "{{ __lease_plan.options.holder | default(omit) }}"
        subject: "{{ __lease_plan.options.subject | default(omit) }}"
        need_memory: "{{ __lease_plan.options.need_memory | default(omit) }}"
        need_gpu_memory: "{{ __lease_plan.options.need_gpu_memory | default(omit) }}"
        gpu_ids: "{{ __lease_plan.options.gpu_ids | default(omit) }}"
        exclusive: "{{ __lease_plan.options.exclusive | default(omit) }}"
        resources: "{{ __lease_plan.options.resources | default(omit) }}"
        priority: "{{ __lease_plan.options.priority | default(omit) }}"
        treaty: "{{ __lease_plan.options.treaty | default(omit) }}"
        max_concurrent: "{{ __lease_plan.options.max_concurrent | default(omit) }}"
        ttl: "{{ __lease_plan.options.ttl | default(omit) }}"
        wait: "{{ __lease_plan.options.wait | default(omit) }}"
        preempt: "{{ __lease_plan.options.preempt | default(omit) }}"
        partial: "{{ __lease_plan.options.partial | default(omit) }}"
        on_refusal: "{{ __lease_plan.options.on_refusal | default(omit) }}"
        entry: "{{ __lease_plan.options.entry | default(omit) }}"
      register: lease_result
      ignore_errors: false
      ignore_unreachable: false

    - name: Run the body
      ansible.builtin.include_tasks: body.yml
      vars:
        __lease_body: "{{ __lease_plan }}"
        __lease_name: "{{ __lease_plan.options.name }}"
      when: lease_result.admitted
  always:
    - name: Release the lease
      gpufleet.admission.lease:
        state: absent
        name: "{{ lease_result.name }}"
        holder: "{{ lease_result.holder }}"
        entry: "{{ __lease_plan.options.entry }}"
      when: lease_result.admitted | default(false)
