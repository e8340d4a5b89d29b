---
- name: Read the candidates
  gpufleet.admission.place_survey:
    <<: &asking
      holder: "{{ __place_plan.lease.holder | default(omit) }}"
      subject: "{{ __place_plan.lease.subject | default(omit) }}"
      need_memory: "{{ __place_plan.lease.need_memory | default(omit) }}"
      need_gpu_memory: "{{ __place_plan.lease.need_gpu_memory | default(omit) }}"
      priority: "{{ __place_plan.lease.priority | default(omit) }}"
      treaty: "{{ __place_plan.lease.treaty | default(omit) }}"
      max_concurrent: "{{ __place_plan.lease.max_concurrent | default(omit) }}"
    gpu_ids: "{{ __place_plan.lease.gpu_ids }}"
    exclusive: "{{ __place_plan.least.exclusive }}"
    resources: "{{ __place_plan.least.resources }}"
    shares_a_gpu: "{{ __place_plan.least.shares_a_gpu }}"
  when: __place_plan.candidate
  register: __place_survey
  failed_when: false
  ignore_unreachable: true

- name: Choose the hosts # noqa: run-once[task]
  gpufleet.admission._place_round:
    step: choose
  register: __place_choice
  no_log: "{{ __place_plan.secret }}" # An endpoint's query can hold a key.
  run_once: true
  ignore_errors: false

- name: Refuse to go on without a choice
  ansible.builtin.fail:
    msg: A `when` has left out the play's first host, which chooses for all. Put it on include_role, or use place_exclude.
  when: __place_choice is skipped
  ignore_errors: false

# Until all have granted, a lease is short, so that a host that drops out is not held for long.
- name: Lease the first host
  gpufleet.admission.lease: &short
    <<: &lease
      <<: *asking
      name: "{{ __place_plan.lease.name | default(omit) }}"
      label: "{{ __place_plan.lease.label | default(omit) }}"
      entry: "{{ __place_plan.lease.entry | default(omit) }}"
      gpu_ids: "{{ __place_choice.terms[inventory_hostname].gpu_ids }}"
      exclusive: "{{ __place_choice.terms[inventory_hostname].exclusive }}"
      resources: "{{ __place_choice.terms[inventory_hostname].resources }}"
      on_refusal: report
    ttl: "{{ '5m' if __place_choice.terms | length > 1 else __place_plan.lease.ttl | default(omit) }}"
  when: inventory_hostname == __place_choice.first
  register: __place_first
  failed_when: false
  ignore_unreachable: true

- name: Lease the others
  gpufleet.admission.lease: *short
  when:
    - inventory_hostname in __place_choice.terms and inventory_hostname != __place_choice.first
    - hostvars[__place_choice.first].__place_first.admitted | default(false)
  register: __place_others
  failed_when: false
  ignore_unreachable: true

- name: Extend the leases
  gpufleet.admission.lease:
    <<: *lease
    ttl: "{{ __place_plan.lease.ttl | default(omit) }}"
  when:
    - inventory_hostname in __place_choice.terms and __place_choice.terms | length > 1
    - >-
      __place_choice.terms | reject('eq', __place_choice.first) | map('extract', hostvars, '__place_others')
      | map(attribute='admitted', default=false) | list is all
  register: __place_extended
  failed_when: false
  ignore_unreachable: true

- name: See whether all have granted # noqa: run-once[task]
  gpufleet.admission._place_round:
    step: settle
  register: __place_outcome
  no_log: "{{ __place_plan.secret }}"
  run_once: true
  ignore_errors: false

- name: Give back a part of a placement
  gpufleet.admission.lease:
    state: absent
    name: "{{ __place_plan.lease.name | default(omit) }}"
    entry: "{{ __place_plan.lease.entry | default(omit) }}"
    holder: "{{ __place_plan.lease.holder | default(omit) }}"
    subject: "{{ __place_plan.lease.subject | default(omit) }}"
  when: __place_outcome.placement.state != 'placed' and inventory_hostname in __place_outcome.asked
  failed_when: false
  ignore_unreachable: true

- name: Wait for the next round # noqa: run-once[task]
  gpufleet.admission._place_round:
    step: pause
  when: __place_outcome.again
  run_once: true

- name: Try again
  ansible.builtin.include_tasks: round.yml
  when: __place_outcome.again
