---
# ansible-playbook gpufleet.admission.doctor [-e target=PATTERN] [-e allocate=true]
#     [-e format=table|json] [-e dest=FILE]
- name: Check the target
  ansible.builtin.import_playbook: plays/check_target.yml
  vars: {__default_target: all}

- name: Check that the fleet can be read and vacated
  hosts: "{{ target | default('all') }}"
  gather_facts: false
  become: true
  strategy: ansible.builtin.linear
  # They outrank the inventory, which may have its own use for these words. -e outranks them.
  vars:
    allocate: false
    format: ""
    dest: ""
  tasks:
    - name: Check the variables # noqa: run-once[task]
      gpufleet.admission._report: {of: doctor, only_check: true}
      run_once: true

    - name: Examine each host
      gpufleet.admission._doctor:
        allocate: "{{ allocate }}"
      register: __doctor_reading
      # A host that cannot be reached or read gets a line that says so.
      failed_when: false
      ignore_unreachable: true

    - name: Findings # noqa: run-once[task]
      gpufleet.admission._report: {of: doctor}
      run_once: true
