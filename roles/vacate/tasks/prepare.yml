---
# A caller's ignore_errors is inherited. It may apply to the body, but never to our steps.
- name: Check before anything stops
  gpufleet.admission._plan:
    role: "{{ __vacate_caller }}"
  register: __vacate_plan
  ignore_errors: false

# An earlier task's handler, such as a restart of the model, would otherwise run inside the body.
- name: Run pending handlers
  ansible.builtin.meta: flush_handlers
