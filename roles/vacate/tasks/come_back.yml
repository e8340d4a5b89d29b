---
- name: Bring the pair back
  ansible.builtin.import_tasks: turns.yml
  vars:
    __vacate_stage: start
    __vacate_title: Bring the pair back

- name: Await readiness and close
  ansible.builtin.import_tasks: turns.yml
  vars:
    __vacate_stage: close
    __vacate_title: Await readiness and close

- name: Outcome
  gpufleet.admission._outcome:
  ignore_errors: false
