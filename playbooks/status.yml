---
# ansible-playbook gpufleet.admission.status [-e target=PATTERN] [-e need_memory=48GiB]
- name: Show who occupies the fleet
  hosts: "{{ target | default('all') }}"
  gather_facts: false
  strategy: ansible.builtin.linear
  tasks:
    - name: Read each host
      gpufleet.admission.host_occupancy:
        need_memory: "{{ need_memory | default(0) }}"
        # The whole host, whatever request the inventory has for its jobs.
        need_gpu_memory: 0
        gpu_ids: all
        exclusive: true
      register: __status_reading
      # A host that cannot be reached or read gets a row that says so.
      failed_when: false
      ignore_unreachable: true

    - name: Fleet status # noqa: run-once[task]
      ansible.builtin.debug:
        msg: >-
          {{ dict(ansible_play_hosts_all | zip(ansible_play_hosts_all | map('extract', hostvars, '__status_reading')))
             | gpufleet.admission.status_table(need_memory | default(none)) }}
      run_once: true
