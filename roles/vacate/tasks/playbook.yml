---
# For the playbooks hold, restart and maintain, which set __vacate_caller.
- name: Check before anything stops
  ansible.builtin.import_tasks: prepare.yml

# A host that gives none is left to the vacate's own checks, which see to its peer too.
- name: Gather facts for the body
  ansible.builtin.setup:
  when: __vacate_plan.needs_facts | default(false)
  failed_when: false
  ignore_unreachable: true

- name: Vacate the pair
  any_errors_fatal: false
  block:
    - name: Stop the pair, and run the body
      ansible.builtin.import_tasks: go_down.yml

    - name: Reboot
      ansible.builtin.reboot:
        reboot_timeout: "{{ __vacate_plan.reboot_timeout }}"
        msg: Reboot by gpufleet.admission.maintain
      when: __vacate_plan.reboots | default(false)
  always:
    - name: Restore
      ansible.builtin.import_tasks: come_back.yml
