---
# ansible-playbook gpufleet.admission.cutover -e target=PATTERN, with the variables of the role of the same name
- name: Check the target
  ansible.builtin.import_playbook: plays/check_target.yml

- name: Cut over one pair at a time
  hosts: "{{ target }}"
  gather_facts: false
  become: true
  strategy: ansible.builtin.linear
  tasks:
    - name: Find each host's pair
      gpufleet.admission._plan:
      register: __cutover_own
      any_errors_fatal: true

    - name: Take the pairs in turn
      ansible.builtin.include_tasks: tasks/cutover_pair.yml
      loop: "{{ __cutover_pairs }}"
      loop_control:
        loop_var: __cutover_pair
      vars:
        __cutover_pairs: >-
          {{ ansible_play_hosts_all | map('extract', hostvars, ['__cutover_own', 'members']) | unique | list }}
