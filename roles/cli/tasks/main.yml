---
- name: Install the command with the host's settings
  gpufleet.admission.cli_installed:
    state: "{{ cli_state }}"
