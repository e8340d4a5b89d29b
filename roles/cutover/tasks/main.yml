---
- name: Check before anything stops
  ansible.builtin.import_role: {name: gpufleet.admission.vacate, tasks_from: prepare}
  vars:
    __vacate_caller: cutover

- name: Compare with what serves
  ansible.builtin.import_role: {name: gpufleet.admission.vacate, tasks_from: step}
  vars:
    __vacate_state: compared
    __vacate_title: Compare with what serves
    __vacate_members: "{{ __vacate_plan.members }}"

- name: Note whether there is anything to do
  ansible.builtin.set_fact:
    __cutover_needed: "{{ __vacate_step.results | rejectattr('current') | list | length > 0 }}"

- name: Check the pair
  ansible.builtin.import_role: {name: gpufleet.admission.vacate, tasks_from: check}
  when: __cutover_needed | bool

- name: Cut over, or roll back
  when: __cutover_needed | bool
  any_errors_fatal: false
  block:
    - name: Claim and stop
      ansible.builtin.import_role: {name: gpufleet.admission.vacate, tasks_from: go_down}

    - name: Run the body
      ansible.builtin.import_role: {name: gpufleet.admission.vacate, tasks_from: body}

    - name: Go on only together
      ansible.builtin.import_tasks: together.yml
      vars:
        __cutover_stage: the body

    - name: See that every member has room
      ansible.builtin.import_role: {name: gpufleet.admission.vacate, tasks_from: step}
      vars:
        __vacate_state: cleared
        __vacate_title: See that every member has room
        __vacate_members: "{{ __vacate_plan.start_order }}"
      when: __vacate_plan.members | length > 1

    - name: Start the new units
      ansible.builtin.import_role: {name: gpufleet.admission.vacate, tasks_from: step}
      vars:
        __vacate_state: tried
        __vacate_title: Start the new units
        __vacate_members: "{{ __vacate_plan.start_order }}"

    - name: Note whether a unit has a probe of its own
      ansible.builtin.set_fact:
        __cutover_deferred: "{{ __vacate_step.results | map(attribute='deferred', default=false) | list is any }}"

    - name: Await the units that have probes of their own
      ansible.builtin.import_role: {name: gpufleet.admission.vacate, tasks_from: step}
      vars:
        __vacate_state: tried
        __vacate_title: Await the units that have probes of their own
        __vacate_members: "{{ __vacate_plan.start_order }}"
        __vacate_await_units: true
      when: __cutover_deferred | bool

    - name: Await the new units
      ansible.builtin.import_role: {name: gpufleet.admission.vacate, tasks_from: step}
      vars:
        __vacate_state: proven
        __vacate_title: Await the new units
        __vacate_members: "{{ __vacate_plan.start_order }}"

    - name: Run the checks
      ansible.builtin.include_tasks:
        file: "{{ __vacate_plan.verify_tasks }}"
        apply:
          vars:
            __vacate_token: "{{ __vacate_plan.token }}"
      when: __vacate_plan.verify_tasks is not none and not ansible_check_mode

    - name: See that they still serve
      ansible.builtin.import_role: {name: gpufleet.admission.vacate, tasks_from: step}
      vars:
        __vacate_state: proven
        __vacate_title: See that they still serve
        __vacate_members: "{{ __vacate_plan.start_order }}"
      when: __vacate_plan.verify_tasks is not none

    - name: Go on only together
      ansible.builtin.import_tasks: together.yml
      vars:
        __cutover_stage: the checks

    - name: Note that the pair is to commit
      ansible.builtin.set_fact:
        __cutover_decided: "{{ __vacate_plan.token }}"

    - name: Commit every member
      ansible.builtin.import_role: {name: gpufleet.admission.vacate, tasks_from: step}
      vars:
        __vacate_state: committed
        __vacate_title: Commit every member
        __vacate_members: "{{ __vacate_plan.members }}"
  always:
    # A member that was asked to commit and gave no answer may have, and would then roll forward by itself.
    - name: Note whether any member has committed
      ansible.builtin.set_fact:
        __cutover_committed: >-
          {{ __vacate_step.results | default([]) | reject('skipped')
             | map(attribute='committed', default=__cutover_decided | default(''))
             | select('eq', __vacate_plan.token) | first | default('') }}

    - name: Roll forward if one has, and otherwise back
      ansible.builtin.import_role: {name: gpufleet.admission.vacate, tasks_from: come_back}
      vars:
        __vacate_roll_forward: >-
          {{ __vacate_plan.members | map('extract', hostvars) | map(attribute='__cutover_committed', default='')
             | select('eq', __vacate_plan.token) | list }}
