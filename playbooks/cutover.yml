---
# ansible-playbook gpufleet.admission.cutover -e target=PATTERN, with the variables of the role of the same name
- name: Check the target
  ansible.builtin.import_playbook: plays/check_target.yml

- name: Cut over one pair at a time
  hosts: "{{ target | default('!all') }}"
  gather_facts: false
  become: true
  strategy: ansible.builtin.linear
  vars:
    __vacate_caller: cutover
    __vacate_verb: Cut over
  tasks:
    - name: Take the pairs in turn
      ansible.builtin.import_tasks: tasks/in_turn.yml
