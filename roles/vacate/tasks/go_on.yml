---
# The caller's tasks, or refuse.yml if the stage has failed.
- name: "{{ __vacate_title }}"
  ansible.builtin.include_tasks:
    file: "{{ lookup('gpufleet.admission._pair', 'next', __vacate_stage) }}"
    apply:
      vars:
        __vacate_token: "{{ __vacate_plan.token }}"
      # By this mark a restore that cuts the body short finds what is left of its tasks.
      environment:
        GPUFLEET_VACATE: "{{ __vacate_plan.token }}"
  when: query('gpufleet.admission._pair', 'next', __vacate_stage) | length > 0
