---
# ansible-playbook gpufleet.admission.hold -e target=PATTERN -e duration=4h [-e subject=TEAM] [-e reason=TEXT]
#   [-e open=true]
- name: Check the target
  ansible.builtin.import_playbook: plays/check_target.yml

- name: Take pairs out until they are restored
  hosts: "{{ target | default('!all') }}"
  gather_facts: false
  become: true
  strategy: ansible.builtin.linear
  # They outrank the inventory, which may have its own use for these words. -e outranks them.
  vars:
    subject: ""
    reason: ""
    duration: ""
    open: false
    __vacate_caller: hold
  tasks:
    - name: Hold the pair
      ansible.builtin.import_role: {name: gpufleet.admission.vacate, tasks_from: playbook}
