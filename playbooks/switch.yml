---
# ansible-playbook gpufleet.admission.switch -e target=PATTERN -e to=MODEL [-e subject=TEAM] [-e reason=TEXT]
- name: Check the target
  ansible.builtin.import_playbook: plays/check_target.yml

- name: Switch one pair at a time
  hosts: "{{ target | default('!all') }}"
  gather_facts: false
  become: true
  strategy: ansible.builtin.linear
  # They outrank the inventory, which may have its own use for these words. -e outranks them.
  vars:
    subject: ""
    reason: ""
    to: ""
    __vacate_verb: Switch
    __vacate_switches: true
    __vacate_caller: cutover
  tasks:
    - name: Take the pairs in turn
      ansible.builtin.import_tasks: tasks/in_turn.yml
