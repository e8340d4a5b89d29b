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
        role: vacate
      register: __vacate_plan

    # Ansible skips `always` when an include does not parse.
    - name: Parse the body
      ansible.builtin.import_tasks: body.yml
      vars:
        __vacate_for_real: false

- name: Vacate the pair around the body
  any_errors_fatal: false
  block:
    - name: Claim and stop
      ansible.builtin.import_tasks: go_down.yml

    - name: Run the body
      ansible.builtin.import_tasks: body.yml
      vars:
        __vacate_for_real: true
  always:
    - name: Restore
      ansible.builtin.import_tasks: come_back.yml
