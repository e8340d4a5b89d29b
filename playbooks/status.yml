---
# ansible-playbook gpufleet.admission.status [-e target=PATTERN] [-e need_memory=48GiB] [-e probe=true]
#     [-e format=table|json|html] [-e dest=FILE]
- name: Check the target
  ansible.builtin.import_playbook: plays/check_target.yml
  vars: {__default_target: all}

- name: Show who occupies the fleet
  hosts: "{{ target | default('all') }}"
  gather_facts: false
  strategy: ansible.builtin.linear
  # They outrank the inventory, which may have its own use for these words. -e outranks them.
  vars:
    probe: false
    format: ""
    dest: ""
  tasks:
    - name: Check the variables # noqa: run-once[task]
      gpufleet.admission._report: {of: status, only_check: true}
      run_once: true

    - name: Read each host
      gpufleet.admission.host_occupancy:
        need_memory: "{{ need_memory | default(0) }}"
        probe: "{{ probe }}"
        # The whole host, whatever request the inventory has for its jobs.
        need_gpu_memory: 0
        gpu_ids: all
        exclusive: true
      register: __status_reading
      # A host that cannot be reached or read gets a row that says so.
      failed_when: false
      ignore_unreachable: true

    - name: Fleet status # noqa: run-once[task]
      gpufleet.admission._report: {of: status}
      run_once: true
