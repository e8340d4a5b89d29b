---
# ansible-playbook gpufleet.admission.build_image -e target=PATTERN -e subject=TEAM -e argv=/opt/build.sh
#   [-e need_memory=48GiB] [-e vacate=true], and build_OPTION for other options of guarded_command
- name: Check the target
  ansible.builtin.import_playbook: plays/check_target.yml

- name: Build under a lease and a watcher
  hosts: "{{ target | default('!all') }}"
  gather_facts: false
  become: true
  strategy: ansible.builtin.linear
  vars:
    __build_need: "{{ need_memory | default(gpufleet_need_memory | default('48GiB')) }}"
    __build_is_line: "{{ argv is string and not argv.lstrip().startswith('[') }}"
  tasks:
    - name: Check the command
      ansible.builtin.assert:
        that: argv is defined
        fail_msg: 'argv: is needed, as in -e argv=/opt/build.sh, or -e ''{"argv": ["make", "image"]}'''
        quiet: true

    - name: Check the choice to vacate
      ansible.builtin.assert:
        that: vacate | default(false) | string | lower in ['true', 'yes', 'false', 'no']
        fail_msg: "vacate: must be true or false"
        quiet: true

    - name: Build on the host as it is
      ansible.builtin.include_tasks: tasks/build.yml
      when: not vacate | default(false) | bool

    - name: Try the build's options before anything stops
      ansible.builtin.import_tasks: tasks/build.yml
      vars:
        __build_trial: true
      check_mode: true
      when: vacate | default(false) | bool

    - name: Check the program
      ansible.builtin.fail:
        msg: "{{ __build_result.cannot_run }} Nothing was stopped."
      when: vacate | default(false) | bool and __build_result.cannot_run | default(none) is not none

    - name: Vacate the pair around the build
      ansible.builtin.include_role:
        name: gpufleet.admission.vacate
      vars:
        vacate_tasks: "{{ playbook_dir }}/tasks/build.yml"
        vacate_subject: "{{ subject | default('') }}"
        vacate_need_memory: "{{ __build_need }}"
      # Without a verdict the trial was skipped, or `creates` has matched and there is nothing to stop the pair for.
      when: __build_result.verdict is defined
