---
# A pair is checked as a whole before any member is claimed, so that it holds no claim while it waits.
# The claim of a lone host makes the same check.
- name: Check every member
  ansible.builtin.import_tasks: step.yml
  vars:
    __vacate_state: checked
    __vacate_title: Check every member
    __vacate_members: "{{ __vacate_plan.members }}"
  when: __vacate_plan.members | length > 1
