---
# A caller's ignore_errors is inherited. It may apply to the body, but never to our steps.
- name: Check before anything is reserved
  gpufleet.admission._plan:
    role: place
  register: __place_plan
  ignore_errors: false

# An earlier task's handler would otherwise run inside the body.
- name: Run pending handlers
  ansible.builtin.meta: flush_handlers

- name: Lease all of the job's hosts or none
  ansible.builtin.import_tasks: round.yml

- name: Publish the placement # noqa: var-naming[no-role-prefix]
  ansible.builtin.set_fact:
    placement: "{{ __place_outcome.placement }}"
  no_log: "{{ __place_plan.secret }}" # An endpoint's query can hold a key.

- name: Fail unless the job is placed
  ansible.builtin.fail:
    msg: "The job is {{ __place_outcome.placement.state }}. {{ __place_outcome.placement.reason }}"
  when: __place_outcome.placement.state != 'placed' and not __place_plan.report

- name: Hold the leases around the body
  any_errors_fatal: false
  when: __place_outcome.placement.state == 'placed'
  block:
    - name: Run the body
      ansible.builtin.include_role:
        name: gpufleet.admission.lease
        tasks_from: body
        rolespec_validate: false
      vars:
        __lease_body: "{{ __place_plan }}"
        __lease_name: "{{ __place_plan.lease.name }}"
        place_peers: "{{ __place_outcome.placement.hosts | map(attribute='name') | list }}"
        place_share: "{{ __place_outcome.placement.hosts[place_peers.index(inventory_hostname)] }}"
        place_rank: "{{ place_share.rank }}"
      when: inventory_hostname in __place_choice.leases

    # Once, and on the controller, since no host was leased for it.
    - name: Run the body for the cloud
      ansible.builtin.include_role:
        name: gpufleet.admission.lease
        tasks_from: body
        rolespec_validate: false
        apply:
          delegate_to: localhost
          become: false
      vars:
        __lease_body: "{{ __place_plan }}"
        __lease_name: ""
      when: __place_outcome.placement.lane == 'cloud' and inventory_hostname == __place_choice.leader

    - name: Note that the body has finished
      ansible.builtin.set_fact:
        __place_finished: "{{ __place_plan.lease.entry }}"
  always:
    - name: Release the leases
      gpufleet.admission.lease: # noqa: args[module]
        _options: "{{ __place_plan.release }}"
      when: inventory_hostname in __place_choice.leases

- name: Fail everywhere unless it finished everywhere # noqa: run-once[task]
  gpufleet.admission._place_round:
    step: conclude
  when: __place_outcome.placement.state == 'placed'
  run_once: true
