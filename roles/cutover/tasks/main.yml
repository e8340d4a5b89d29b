---
- name: Check before anything stops
  ansible.builtin.import_role: {name: gpufleet.admission.vacate, tasks_from: prepare}
  vars:
    __vacate_caller: cutover

- name: Cut over, or roll back
  any_errors_fatal: false
  block:
    - name: Stop the pair, and run the body
      ansible.builtin.import_role: {name: gpufleet.admission.vacate, tasks_from: go_down}

    - name: Note that the body has passed
      gpufleet.admission._outcome: {passed: the body}

    - name: Try the new workloads
      ansible.builtin.import_role: {name: gpufleet.admission.vacate, tasks_from: turns}
      vars: {__vacate_stage: trial, __vacate_title: Try the new workloads}

    - name: Run the checks
      ansible.builtin.import_role: {name: gpufleet.admission.vacate, tasks_from: go_on}
      vars: {__vacate_stage: trial, __vacate_title: Run the checks}

    - name: Note that the checks have passed
      gpufleet.admission._outcome: {passed: the checks}
  always:
    - name: Commit if every host has passed, and otherwise roll back
      ansible.builtin.import_role: {name: gpufleet.admission.vacate, tasks_from: come_back}
