---
# ansible-playbook gpufleet.admission.restore -e target=PATTERN [-e steal=true] [-e force=true]
- name: Finish open vacates
  hosts: "{{ target }}"
  gather_facts: false
  become: true
  strategy: ansible.builtin.linear
  tasks:
    - name: Find the pair in the inventory
      gpufleet.admission.pair_plan:
      register: __restore_pair

    - name: Read the open record
      gpufleet.admission.host_occupancy:
        gpu_check: none
      register: __restore_reading
      failed_when: false
      ignore_unreachable: true

    - name: Restore the pair
      ansible.builtin.import_role:
        name: gpufleet.admission.vacate
        tasks_from: come_back
      vars:
        vacate_force: "{{ force | default(false) }}"
        __vacate_plan:
          members: "{{ __restore_pair.members }}"
          # The record knows the pair even where it was a variable of the play that died.
          start_order: >-
            {{ __restore_reading.ansible_facts.host_occupancy.vacate.start_order
               | default(__restore_pair.start_order, true) }}
          holder: "{{ '' if steal | default(false) | bool else __restore_pair.holder }}"
