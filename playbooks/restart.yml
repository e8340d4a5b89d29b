---
# ansible-playbook gpufleet.admission.restart -e target=PATTERN [-e only_unready=true] [-e subject=TEAM] [-e reason=TEXT]
- name: Check the target
  ansible.builtin.import_playbook: plays/check_target.yml

- name: Restart one pair at a time
  hosts: "{{ target | default('!all') }}"
  gather_facts: false
  become: true
  strategy: ansible.builtin.linear
  # They outrank the inventory, which may have its own use for these words. -e outranks them.
  vars:
    subject: ""
    reason: ""
    only_unready: false
    __vacate_verb: Restart
    __vacate_caller: restart
  tasks:
    - name: Take the pairs in turn
      ansible.builtin.import_tasks: tasks/in_turn.yml
