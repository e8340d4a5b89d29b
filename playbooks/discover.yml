---
# ansible-playbook gpufleet.admission.discover [-e target=PATTERN] [-e dest=host_vars]
- name: Check the target
  ansible.builtin.import_playbook: plays/check_target.yml
  vars: {__default_target: all}

- name: Find what serves on the fleet
  hosts: "{{ target | default('all') }}"
  gather_facts: false
  become: true
  strategy: ansible.builtin.linear
  vars:
    dest: "" # It outranks the inventory, and -e outranks it.
  tasks:
    - name: Look at each host
      gpufleet.admission._discover:
      register: __discover_found
      # A host that cannot be reached or read gets a line that says so.
      failed_when: false
      ignore_unreachable: true

    - name: Host variables # noqa: run-once[task]
      gpufleet.admission._host_vars:
        dest: "{{ dest }}"
      run_once: true
