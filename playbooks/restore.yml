---
# ansible-playbook gpufleet.admission.restore -e target=PATTERN [-e steal=true] [-e force=true]
- name: Check the target
  ansible.builtin.import_playbook: plays/check_target.yml

- name: Finish open vacates
  hosts: "{{ target | default('!all') }}"
  gather_facts: false
  become: true
  strategy: ansible.builtin.linear
  # They outrank the inventory, which may have its own use for these words. -e outranks them.
  vars:
    force: false
    steal: false
  tasks:
    - name: Read the open record
      gpufleet.admission.host_occupancy:
        gpu_check: none
        exclusive: true
      vars:
        gpufleet_slurm_node: "" # A slurmctld that hangs must not keep the model down.
      register: __restore_reading
      failed_when: false
      ignore_unreachable: true

    - name: Plan the restore
      gpufleet.admission._plan:
        role: restore
        recorded_order: "{{ __restore_reading.ansible_facts.host_occupancy.vacate.start_order | default([]) }}"
        steal: "{{ steal }}"
        force: "{{ force }}"
      register: __vacate_plan

    - name: Restore the pair
      ansible.builtin.import_role: {name: gpufleet.admission.vacate, tasks_from: come_back}
