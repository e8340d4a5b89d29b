---
# Ansible skips a play that matches no host, and a task that the tags leave out, and exits 0 as if the work were done.
- name: Check the target
  hosts: localhost:all # So that --limit leaves one.
  gather_facts: false
  strategy: ansible.builtin.linear
  any_errors_fatal: true
  vars:
    __target: "{{ target | default(__default_target | default('')) }}"
  tasks:
    - name: Refuse tags that select nothing # noqa: run-once[task]
      gpufleet.admission._selection:
      run_once: true
      tags: [always]

    - name: Refuse a target that matches no host # noqa: run-once[task]
      gpufleet.admission._selection:
        target: "{{ __target }}"
        matches: "{{ query('ansible.builtin.inventory_hostnames', __target) if __target else [] }}"
      run_once: true
