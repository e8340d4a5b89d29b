---
- name: Include the body's tasks
  ansible.builtin.include_tasks:
    file: "{{ __vacate_plan.tasks }}"
    apply: &body
      vars:
        __vacate_token: "{{ __vacate_plan.token }}"
  when: __vacate_plan.tasks is not none

- name: Include the body's role
  ansible.builtin.include_role:
    name: "{{ __vacate_plan.role }}"
    apply: *body
  when: __vacate_plan.role is not none

# They would otherwise run after the restore.
- name: Run the body's handlers
  ansible.builtin.meta: flush_handlers
