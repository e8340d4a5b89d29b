---
# ansible-playbook gpufleet.admission.history [-e target=PATTERN] [-e since=24h] [-e before=TIME]
#     [-e format=table|json] [-e dest=FILE]
- name: Check the target
  ansible.builtin.import_playbook: plays/check_target.yml
  vars: {__default_target: all}

- name: Show what happened on the fleet
  hosts: "{{ target | default('all') }}"
  gather_facts: false
  become: true
  strategy: ansible.builtin.linear
  # They outrank the inventory, which may have its own use for these words. -e outranks them.
  vars:
    since: 24h
    before: ""
    format: ""
    dest: ""
  tasks:
    - name: Check the variables # noqa: run-once[task]
      gpufleet.admission._report: {of: history, only_check: true}
      run_once: true

    - name: Read each host's journal
      gpufleet.admission._history:
        since: "{{ since or omit }}"
        before: "{{ before or omit }}"
      register: __history_reading
      # A host that cannot be reached or read gets a line that says so.
      failed_when: false
      ignore_unreachable: true

    - name: Fleet history # noqa: run-once[task]
      gpufleet.admission._report: {of: history}
      run_once: true
