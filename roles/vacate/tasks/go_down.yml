---
- name: Take the pair down
  ansible.builtin.import_tasks: turns.yml
  vars: {__vacate_stage: down, __vacate_title: Take the pair down}

- name: Run the body
  ansible.builtin.import_tasks: go_on.yml
  vars: {__vacate_stage: down, __vacate_title: Run the body}

# They would otherwise run after the restore.
- name: Run the body's handlers
  ansible.builtin.meta: flush_handlers
