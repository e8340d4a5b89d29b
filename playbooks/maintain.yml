---
# ansible-playbook gpufleet.admission.maintain -e target=PATTERN -e maintain_tasks=FILE [-e reboot=true]
#   [-e min_serving=1] [-e subject=TEAM] [-e reason=TEXT]
- name: Check the target
  ansible.builtin.import_playbook: plays/check_target.yml

- name: Maintain one pair at a time
  hosts: "{{ target | default('!all') }}"
  gather_facts: false
  become: true
  strategy: ansible.builtin.linear
  # They outrank the inventory, which may have its own use for these words. -e outranks them.
  vars:
    subject: ""
    reason: ""
    reboot: false
    min_serving: 0
    __vacate_verb: Maintain
    __vacate_caller: maintain
  tasks:
    - name: Take the pairs in turn
      ansible.builtin.import_tasks: tasks/in_turn.yml
