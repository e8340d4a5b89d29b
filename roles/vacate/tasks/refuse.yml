---
- name: Refuse to go on
  ansible.builtin.fail:
    msg: "{{ query('gpufleet.admission._pair', 'failure', __vacate_stage) | first }}"
  ignore_errors: false
