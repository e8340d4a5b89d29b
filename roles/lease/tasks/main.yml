---
# A caller's ignore_errors is inherited. It may apply to the body, but never to our steps.
- name: Check before anything is reserved
  gpufleet.admission._plan:
    role: lease
  register: __lease_plan
  ignore_errors: false

# An earlier task's handler would otherwise run inside the body.
- name: Run pending handlers
  ansible.builtin.meta: flush_handlers

- name: Hold a lease around the body
  any_errors_fatal: false
  block:
    - name: Take the lease
      gpufleet.admission.lease: # noqa: args[module]
        _options: "{{ __lease_plan.options }}"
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

    - name: Publish the outcome
      ansible.builtin.set_stats:
        data:
          gpufleet_outcomes: "{{ {inventory_hostname: {'lease': {'outcome': __lease_outcome}}} }}"
      vars:
        __lease_outcome: "{{ 'granted' if lease_result.admitted | default(false) else 'refused' }}"
