---
# What `make run` plays.
- name: Gate each host
  hosts: all
  gather_facts: false
  tasks:
    - name: Ask for admission
      gpufleet.admission.admit:
        subject: "{{ lookup('ansible.builtin.env', 'SUBJECT') or omit }}"
        need_memory: "{{ need_memory | default(omit) }}"
        on_refusal: report
      register: gate
      ignore_unreachable: true

    - name: Verdict
      ansible.builtin.debug:
        msg: "{{ gate.verdict | default('unreachable') }}: {{ gate.msg }}"

- name: Show the table
  ansible.builtin.import_playbook: gpufleet.admission.status
