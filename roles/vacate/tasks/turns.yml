---
# The first host to get here takes the stage's turns on every member of its pair, and the others wait for it. So a pair
# is handled once, also under --limit and serial, and while one member is out of reach.
- name: "{{ __vacate_title }}"
  gpufleet.admission._vacate_step: # noqa: args[module]
    _turn: "{{ __vacate_turn }}"
  delegate_to: "{{ __vacate_turn.member }}"
  loop: "{{ query('gpufleet.admission._pair', 'turns', __vacate_stage) }}"
  loop_control:
    loop_var: __vacate_turn
    label: "{{ __vacate_turn.label }}{{ query('gpufleet.admission._pair', 'remark', __vacate_stage) | join }}"
  # The play's timeout is for one turn, and a host that waits does so for all of them.
  timeout: "{{ omit if __vacate_turn.state else 0 }}"
  # The next task fails every host for a turn that has failed. To fail here would cut the way back short.
  ignore_errors: true # noqa: ignore-errors
