---
# For the playbooks hold, restart and maintain, which set __vacate_caller.
- name: Check before anything stops
  ansible.builtin.import_tasks: prepare.yml

- name: Vacate the pair
  any_errors_fatal: false
  block:
    - name: Stop the pair, and run the body
      ansible.builtin.import_tasks: go_down.yml

    - name: Reboot
      ansible.builtin.reboot:
        reboot_timeout: "{{ maintain_reboot_timeout | default(1200) }}"
        msg: Reboot by gpufleet.admission.maintain
      when: __vacate_plan.reboots | default(false)
  always:
    - name: Restore
      ansible.builtin.import_tasks: come_back.yml
