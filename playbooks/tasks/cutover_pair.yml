---
# The role does not begin if a pair before this one in __cutover_pairs has failed.
- name: Cut over {{ __cutover_pair | join(', ') }}
  ansible.builtin.include_role:
    name: gpufleet.admission.cutover
  when: inventory_hostname in __cutover_pair
