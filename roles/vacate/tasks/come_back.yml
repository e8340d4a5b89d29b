---
# With --start-at-task there is no plan, and so nothing to restore.
- name: Make room on the whole pair
  ansible.builtin.import_tasks: make_room.yml
  when: __vacate_plan.start_order | default([]) | length > 1

- name: Start every member
  ansible.builtin.import_tasks: step.yml
  vars:
    __vacate_state: started
    __vacate_title: Start every member
    __vacate_members: "{{ __vacate_plan.start_order | default([]) }}"

# A worker can fail to start for as long as its head is down.
- name: Note whether all have started
  ansible.builtin.set_fact: &all_started
    __vacate_all_started: "{{ __vacate_step | gpufleet.admission.step_report(failures=true) | length == 0 }}"
    __vacate_deferred: "{{ __vacate_step.results | default([]) | map(attribute='deferred', default=false) | list is any }}"

- name: Try once more
  ansible.builtin.import_tasks: step.yml
  vars:
    __vacate_state: started
    __vacate_title: Try once more
    __vacate_patience: 0
    __vacate_members: "{{ __vacate_plan.start_order | default([]) }}"
  when: not __vacate_all_started | bool

- name: Note it again
  ansible.builtin.set_fact: *all_started
  when: not __vacate_all_started | bool

# A member's probe may need a unit of its peer's that waits behind another's probe.
- name: Await the units that have probes of their own
  ansible.builtin.import_tasks: step.yml
  vars:
    __vacate_state: started
    __vacate_title: Await the units that have probes of their own
    __vacate_members: "{{ __vacate_plan.start_order | default([]) }}"
    __vacate_await_units: true
  when: __vacate_all_started | bool and __vacate_deferred | bool

- name: Await readiness and close
  ansible.builtin.import_tasks: step.yml
  vars:
    __vacate_state: restored
    __vacate_title: Await readiness and close
    __vacate_members: "{{ __vacate_plan.start_order | default([]) }}"
    # A head cannot come ready without its worker, so that wait is left to the host.
    __vacate_patience: "{{ omit if __vacate_all_started | bool else 0 }}"
