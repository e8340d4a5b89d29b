---
# The first host to get here takes the stage's turns on every member of its pair, and the others wait for it. So a pair
# is handled once, also under --limit and serial, and while one member is out of reach.
- name: "{{ __vacate_title }}"
  gpufleet.admission.pair_vacated: # noqa: args[module]
    _turn: "{{ __vacate_turn }}"
  delegate_to: "{{ __vacate_turn.member }}"
  loop: "{{ query('gpufleet.admission._pair', 'turns', __vacate_stage) }}"
  loop_control:
    loop_var: __vacate_turn
    label: "{{ __vacate_turn.label }}"
  ignore_errors: false
