---
# Ansible skips a play that matches no host, and exits 0 as if the work were done.
- name: Check the target
  hosts: localhost
  gather_facts: false
  strategy: ansible.builtin.linear
  tasks:
    - name: Refuse a target that matches no host
      ansible.builtin.fail:
        msg: "target: {{ target ~ ' matches no host' if target is defined else 'is needed, as in -e target=spark-1' }}"
      when: target is not defined or query('ansible.builtin.inventory_hostnames', target) | length == 0
