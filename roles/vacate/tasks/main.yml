---
- name: Check before anything stops
  ansible.builtin.import_tasks: prepare.yml
  vars:
    __vacate_caller: vacate

- name: Vacate the pair around the body
  any_errors_fatal: false
  block:
    - name: Stop the pair, and run the body
      ansible.builtin.import_tasks: go_down.yml
  always:
    - name: Restore
      ansible.builtin.import_tasks: come_back.yml
