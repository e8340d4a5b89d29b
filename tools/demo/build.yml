---
- name: Ask again
  ansible.builtin.import_tasks: gate.yml

- name: Build, holding 48 GiB for two seconds
  ansible.builtin.command: timeout --preserve-status 2 gpu-hold -x 0 49152
  when: gate.admitted
  changed_when: true
