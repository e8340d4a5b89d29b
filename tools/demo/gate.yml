---
- name: Ask for 48 GiB
  gpufleet.admission.admit:
    subject: group-a
    need_memory: 48GiB
    on_refusal: report
  register: gate

- name: The gate's answer
  ansible.builtin.debug:
    msg: "{{ gate.msg }}"
