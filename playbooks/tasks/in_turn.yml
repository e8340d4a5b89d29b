---
- name: Find each host's pair
  gpufleet.admission._plan:
  register: __vacate_own
  any_errors_fatal: true

- name: Take the pairs in turn
  ansible.builtin.include_tasks: one_pair.yml
  loop: "{{ __vacate_pairs }}"
  loop_control:
    loop_var: __vacate_pair
  vars:
    __vacate_pairs: "{{ ansible_play_hosts_all | map('extract', hostvars, ['__vacate_own', 'members']) | unique | list }}"
