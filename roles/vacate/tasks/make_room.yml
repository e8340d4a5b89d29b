---
# A head may start its worker, so no member starts until the body's work has ended everywhere, and all have room.
- name: End the work on every member
  ansible.builtin.import_tasks: step.yml
  vars:
    __vacate_state: prepared
    __vacate_title: End the work on every member
    __vacate_members: "{{ __vacate_plan.start_order }}"
    __vacate_patience: 0

- name: Note who lacks room
  ansible.builtin.set_fact: &lacking
    # Where every unit of the pair is up, nothing is left to start.
    __vacate_lacking: >-
      {{ __vacate_step | gpufleet.admission.step_report(failures=true, unreachable=false)
         if __vacate_step.results | map(attribute='units', default=[]) | flatten | rejectattr('state', 'eq', 'active') | list
         else [] }}

- name: Wait for room
  when: __vacate_lacking | length > 0
  block:
    - name: Wait for room on every member
      ansible.builtin.import_tasks: step.yml
      vars:
        __vacate_state: prepared
        __vacate_title: Wait for room on every member
        __vacate_members: "{{ __vacate_plan.start_order }}"

    - name: Note who still lacks it
      ansible.builtin.set_fact: *lacking

    - name: Keep the whole pair down
      ansible.builtin.fail:
        msg: "{{ __vacate_lacking + [__vacate_held] }}"
      vars:
        __vacate_deadlines: "{{ __vacate_step.results | map(attribute='deadline_at', default='') | select | list }}"
        __vacate_held: >-
          No member was started; gpufleet.admission.restore starts them.{% if __vacate_deadlines %} None starts by itself before
          {{ __vacate_deadlines | min }}; at its deadline each judges only itself.{% endif %}
      when: __vacate_lacking | length > 0
      ignore_errors: false
