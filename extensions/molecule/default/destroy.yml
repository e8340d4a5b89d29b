---
- name: Destroy the lab
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Destroy the lab's hosts
      ansible.builtin.command:
        argv: ["{{ ansible_playbook_python }}", -m, lab, destroy]
        chdir: "{{ playbook_dir }}/../../../tests"
      changed_when: true
