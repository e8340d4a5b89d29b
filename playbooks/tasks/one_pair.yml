---
# The role does not begin if a pair before this one in __vacate_pairs has failed.
- name: "{{ __vacate_verb }} {{ __vacate_pair | join(', ') }}" # noqa: name[template]
  ansible.builtin.include_role:
    name: "gpufleet.admission.{{ 'cutover' if __vacate_caller == 'cutover' else 'vacate' }}"
    tasks_from: "{{ 'main' if __vacate_caller == 'cutover' else 'playbook' }}"
  when: inventory_hostname in __vacate_pair
