---
- name: Claim every member
  ansible.builtin.import_tasks: step.yml
  vars:
    __vacate_state: claimed
    __vacate_title: Claim every member
    __vacate_members: "{{ __vacate_plan.members }}"

- name: Stop every member
  ansible.builtin.import_tasks: step.yml
  vars:
    __vacate_state: stopped
    __vacate_title: Stop every member
    __vacate_members: "{{ __vacate_plan.members }}"

- name: Start the body's units
  ansible.builtin.import_tasks: step.yml
  vars:
    __vacate_state: working
    __vacate_title: Prepare for the body
    __vacate_members: "{{ [inventory_hostname] if __vacate_plan.has_work else [] }}"
  when: __vacate_plan.has_work
