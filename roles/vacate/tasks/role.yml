---
- name: Run the body's role
  ansible.builtin.include_role:
    name: "{{ __vacate_plan.role }}"
