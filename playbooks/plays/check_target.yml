---
# Ansible skips a play that matches no host, and a task that the tags leave out, and exits 0 as if the work were done.
# A playbook that needs a target defaults to no host, so that it passes a syntax check, and is refused here.
# These tasks are skipped where all is well, since the inventory's connection variables may have no value for localhost.
- name: Check the target
  hosts: localhost:all # So that --limit leaves one.
  gather_facts: false
  strategy: ansible.builtin.linear
  any_errors_fatal: true
  vars:
    __target: "{{ target | default(__default_target | default('')) }}"
    __matches: "{{ query('ansible.builtin.inventory_hostnames', __target) if __target else [] }}"
    __no_task: "{{ lookup('gpufleet.admission._selection') }}"
    __no_host: "{{ lookup('gpufleet.admission._selection', __target, __matches) }}"
  tasks:
    - name: Refuse tags that select nothing # noqa: run-once[task]
      ansible.builtin.fail:
        msg: "{{ __no_task }}"
      when: __no_task is truthy
      run_once: true
      tags: [always]

    - name: Refuse a target that matches no host # noqa: run-once[task]
      ansible.builtin.fail:
        msg: "{{ __no_host }}"
      when: __no_host is truthy
      run_once: true
