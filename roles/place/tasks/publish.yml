---
- name: Publish the placement # noqa: var-naming[no-role-prefix]
  ansible.builtin.set_fact:
    placement: "{{ __place_outcome.placement }}"
  no_log: "{{ __place_plan.secret }}" # An endpoint's query can hold a key.

- name: Publish the outcome # noqa: run-once[task]
  ansible.builtin.set_stats:
    data:
      gpufleet_placement:
        outcome: "{{ __place_outcome.placement.state }}"
        hosts: "{{ __place_outcome.placement.hosts | map(attribute='name') | join(',') }}"
    aggregate: false
  run_once: true

- name: Fail unless the job is placed
  ansible.builtin.fail:
    msg: "The job is {{ __place_outcome.placement.state }}. {{ __place_outcome.placement.reason }}"
  when: __place_outcome.placement.state != 'placed' and not __place_plan.report
