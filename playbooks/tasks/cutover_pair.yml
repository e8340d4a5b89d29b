---
# A host that failed or was lost has begun and never finished.
- name: Stop at the first failure
  ansible.builtin.fail:
    msg: "Not attempted, because {{ __cutover_unfinished | join(', ') }} failed."
  vars:
    __cutover_unfinished: >-
      {{ ansible_play_hosts_all | map('extract', hostvars) | selectattr('__cutover_begun', 'defined')
         | selectattr('__cutover_begun') | map(attribute='inventory_hostname') | list }}
  when: inventory_hostname in __cutover_pair and __cutover_unfinished | length > 0

- name: Note the beginning
  ansible.builtin.set_fact:
    __cutover_begun: true
  when: inventory_hostname in __cutover_pair

- name: Cut over {{ __cutover_pair | join(', ') }}
  ansible.builtin.include_role:
    name: gpufleet.admission.cutover
  when: inventory_hostname in __cutover_pair

- name: Note the end
  ansible.builtin.set_fact:
    __cutover_begun: false
  when: inventory_hostname in __cutover_pair
