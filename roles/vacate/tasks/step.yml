---
# One step on each of __vacate_members in turn. Every host of the play takes it for its whole pair, so a pair is
# handled under --limit and serial, and while one member is out of reach. The module makes the repeats harmless.
- name: "{{ __vacate_title }}"
  gpufleet.admission.pair_vacated:
    state: "{{ __vacate_state }}"
    members: "{{ __vacate_plan.members }}"
    token: "{{ __vacate_plan.token | default(omit) }}"
    any_token: "{{ __vacate_plan.token is not defined }}"
    holder: "{{ __vacate_plan.holder | default(omit) }}"
    patience: "{{ __vacate_patience | default(omit) }}"
    await_units: "{{ __vacate_await_units | default(false) }}"
    subject: "{{ __vacate_plan.options.subject | default(omit) }}"
    need_memory: "{{ __vacate_plan.options.need_memory | default(omit) }}"
    need_gpu_memory: "{{ __vacate_plan.options.need_gpu_memory | default(omit) }}"
    wait: "{{ __vacate_plan.options.wait | default(omit) }}"
    deadline: "{{ __vacate_plan.options.deadline | default(omit) }}"
    settle_timeout: "{{ __vacate_plan.options.settle_timeout | default(omit) }}"
    start_timeout: "{{ __vacate_plan.options.start_timeout | default(omit) }}"
    stable_for: "{{ __vacate_plan.options.stable_for | default(omit) }}"
    drop_caches: "{{ __vacate_plan.options.drop_caches | default(omit) }}"
    force: "{{ __vacate_plan.options.force | default(omit) }}"
    # These belong to the body, and so to the host that runs it.
    start_units: "{{ __vacate_plan.options.start_units | default(omit) if __vacate_own | bool else omit }}"
    cleanup: >-
      {{ lookup('ansible.builtin.vars', __vacate_plan.cleanup_variable)
         if __vacate_own | bool and __vacate_plan.cleanup_variable | default(none) else omit }}
    peers_reach: "{{ 0 if __vacate_member == __vacate_members[0] else __vacate_step.reach | default(0) }}"
    cutover: "{{ __vacate_plan.cutover | default(false) }}"
    roll_forward: "{{ __vacate_roll_forward | default([]) }}"
  vars:
    __vacate_own: "{{ __vacate_member == inventory_hostname }}"
  delegate_to: "{{ __vacate_member }}"
  loop: "{{ __vacate_members }}"
  loop_control:
    loop_var: __vacate_member
  # On the way down the first failure ends the step. On the way back every member is tried.
  when: >-
    __vacate_state in ('prepared', 'started', 'restored')
    or __vacate_member == __vacate_members[0]
    or __vacate_step.done | default(false)
  register: __vacate_step
  failed_when: false
  ignore_unreachable: true

- name: "Outcome: {{ __vacate_title }}"
  ansible.builtin.assert:
    that: __vacate_step | gpufleet.admission.step_report(failures=true) | length == 0
    success_msg: "{{ __vacate_step | gpufleet.admission.step_report }}"
    fail_msg: "{{ __vacate_step | gpufleet.admission.step_report }}"
  # After these the role tries again, and reports then.
  when: __vacate_state not in ('prepared', 'started')
  ignore_errors: false
