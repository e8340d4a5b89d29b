---
- name: Include the body's tasks
  ansible.builtin.include_tasks:
    file: "{{ __lease_body.tasks }}"
    apply: &body
      vars:
        __lease_lease: "{{ __lease_name }}"
  when: __lease_body.tasks is not none

- name: Include the body's role
  ansible.builtin.include_role:
    name: "{{ __lease_body.role }}"
    apply: *body
  when: __lease_body.role is not none

# They would otherwise run after the release.
- name: Run the body's handlers
  ansible.builtin.meta: flush_handlers
