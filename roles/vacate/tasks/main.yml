---
- name: Check before anything stops
  ansible.builtin.import_tasks: prepare.yml
  vars:
    __vacate_caller: vacate

- name: Check the pair
  ansible.builtin.import_tasks: check.yml

- name: Vacate the pair around the body
  any_errors_fatal: false
  block:
    - name: Claim and stop
      ansible.builtin.import_tasks: go_down.yml

    - name: Run the body
      ansible.builtin.import_tasks: body.yml
  always:
    - name: Restore
      ansible.builtin.import_tasks: come_back.yml
