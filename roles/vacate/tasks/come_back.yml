---
# With --start-at-task there is no plan, and so nothing to restore.
- name: Start every member
  ansible.builtin.import_tasks: step.yml
  vars:
    __vacate_state: started
    __vacate_title: Start every member
    __vacate_members: "{{ __vacate_plan.start_order | default([]) }}"

- name: Note whether all have started
  ansible.builtin.set_fact:
    __vacate_all_started: "{{ __vacate_step | gpufleet.admission.step_report(failures=true) | length == 0 }}"

- name: Await readiness and close
  ansible.builtin.import_tasks: step.yml
  vars:
    __vacate_state: restored
    __vacate_title: Await readiness and close
    __vacate_members: "{{ __vacate_plan.start_order | default([]) }}"
    # A head cannot come ready without its worker, so that wait is left to the host.
    __vacate_patience: "{{ omit if __vacate_all_started | bool else 0 }}"
