---
- name: Gate a serving host and an idle one
  hosts: spark-a1,spark-a2
  gather_facts: false
  vars:
    gpufleet_owned_by: group-a
    gpufleet_optional_units: vllm-worker
  tasks:
    - name: Ask for 48 GiB
      gpufleet.admission.admit:
        subject: group-a
        need_memory: 48GiB
        on_refusal: report
      register: gate

    - name: Check that only the idle host admits
      ansible.builtin.assert:
        that: gate.verdict == ('occupied' if inventory_hostname == 'spark-a1' else 'unoccupied')
        quiet: true
