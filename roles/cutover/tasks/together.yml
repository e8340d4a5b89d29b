---
# Ansible lets the other hosts go on when one fails, but a member must not commit a pair whose peer has failed.
- name: Note that this member has passed {{ __cutover_stage }}
  ansible.builtin.set_fact:
    __cutover_passed: "{{ __vacate_plan.token }} {{ __cutover_stage }}"

- name: Fail unless its peers have passed {{ __cutover_stage }}
  ansible.builtin.fail:
    msg: "{{ __cutover_behind | join(', ') }} did not get past {{ __cutover_stage }}, so the pair rolls back."
  vars:
    __cutover_behind: >-
      {{ __vacate_plan.members | map('extract', hostvars)
         | selectattr('__vacate_plan.token', 'defined') | selectattr('__vacate_plan.token', 'eq', __vacate_plan.token)
         | map(attribute='inventory_hostname') | difference(__cutover_ahead) }}
    __cutover_ahead: >-
      {{ __vacate_plan.members | map('extract', hostvars)
         | selectattr('__cutover_passed', 'defined') | selectattr('__cutover_passed', 'eq', __cutover_passed)
         | map(attribute='inventory_hostname') | list }}
  when: __cutover_behind | length > 0
  ignore_errors: false
