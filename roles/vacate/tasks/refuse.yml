---
- name: Refuse to go on
  ansible.builtin.fail:
    msg: "{{ query('gpufleet.admission._pair', 'failure', __vacate_stage) }}"
  ignore_errors: false
