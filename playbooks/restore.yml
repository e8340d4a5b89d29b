---
# ansible-playbook gpufleet.admission.restore -e target=PATTERN [-e steal=true] [-e force=true]
- name: Check the target
  ansible.builtin.import_playbook: plays/check_target.yml

- name: Finish open vacates
  hosts: "{{ target }}"
  gather_facts: false
  become: true
  strategy: ansible.builtin.linear
  # They outrank the inventory, which may have its own use for these words. -e outranks them.
  vars:
    force: false
    steal: false
  tasks:
    - name: Find the pair in the inventory
      gpufleet.admission.pair_plan:
      register: __restore_pair

    - name: Read the open record
      gpufleet.admission.host_occupancy: &reading
        gpu_check: none
        exclusive: true
      register: __restore_reading
      failed_when: false
      ignore_unreachable: true

    # The record knows the pair even where that was a variable of the play that died.
    - name: Take the order from the record
      ansible.builtin.set_fact:
        __restore_order: >-
          {{ __restore_reading.ansible_facts.host_occupancy.vacate.start_order
             | default(__restore_pair.start_order, true) }}

    - name: Look for a cutover that a member has committed
      gpufleet.admission.host_occupancy: *reading
      delegate_to: "{{ item }}"
      loop: "{{ __restore_order }}"
      register: __restore_members
      failed_when: false
      ignore_unreachable: true

    # As a fact, since the plan of an earlier vacate in the same run would outrank a variable.
    - name: Plan the restore
      ansible.builtin.set_fact:
        __vacate_plan:
          members: "{{ __restore_pair.members }}"
          start_order: "{{ __restore_order }}"
          holder: "{{ '' if steal | bool else __restore_pair.holder }}"
          options:
            force: "{{ force }}"

    - name: Restore the pair
      ansible.builtin.import_role:
        name: gpufleet.admission.vacate
        tasks_from: come_back
      vars:
        __vacate_roll_forward: >-
          {{ __restore_members.results | map(attribute='ansible_facts.host_occupancy.cutovers', default=[])
             | flatten | selectattr('committed') | map(attribute='id') | list }}
