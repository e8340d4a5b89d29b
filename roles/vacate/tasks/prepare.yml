---
# A caller's ignore_errors and ignore_unreachable are inherited. They may apply to the body, but never to our steps.
- name: Check before anything stops
  ignore_errors: false
  block:
    # Before the plan, which would overwrite the outer vacate's.
    - name: Refuse a vacate inside another
      ansible.builtin.fail:
        msg: A vacate cannot run in the body of another.
      when: __vacate_token is defined

    - name: Plan the vacate
      gpufleet.admission.pair_plan:
        role: "{{ __vacate_caller }}"
      register: __vacate_plan

# An earlier task's handler, such as a restart of the model, would otherwise run inside the body.
- name: Run pending handlers
  ansible.builtin.meta: flush_handlers
