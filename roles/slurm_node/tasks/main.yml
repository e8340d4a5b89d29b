---
- name: Install the health check
  when: slurm_node_state == 'present'
  block:
    - name: Refuse a host that names no node
      ansible.builtin.fail:
        msg: "gpufleet_slurm_node: is needed; set it to the host's name in Slurm, as sinfo -N shows it"
      when: gpufleet_slurm_node | default('', true) | string | trim == ''

    - name: Install the command with the host's settings
      gpufleet.admission.cli_installed:

    - name: Install the program that slurmd runs
      ansible.builtin.copy:
        src: gpufleet-slurm-health
        dest: /usr/local/sbin/
        owner: root
        group: root
        mode: "0755"

    - name: Add these lines to slurm.conf, and run scontrol reconfigure # noqa: run-once[task]
      ansible.builtin.debug:
        msg:
          - HealthCheckProgram=/usr/local/sbin/gpufleet-slurm-health
          - HealthCheckInterval=60
          - HealthCheckNodeState=ANY
      run_once: true

- name: Remove the program that slurmd runs
  ansible.builtin.file:
    path: /usr/local/sbin/gpufleet-slurm-health
    state: absent
  when: slurm_node_state == 'absent'
