---
- name: Create the lab
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Create the lab's hosts
      ansible.builtin.command:
        argv: ["{{ ansible_playbook_python }}", -m, lab, create]
        chdir: "{{ playbook_dir }}/../../../tests"
      changed_when: true
