---
- name: Install the command with the host's settings
  gpufleet.admission.cli_installed:
    state: "{{ cli_state }}"
    group: "{{ cli_group }}"
    group_may_vacate: "{{ cli_group_may_vacate }}"
