---
- name: "{{ 'Check the build' if __build_trial | default(false) else 'Build' }}"
  gpufleet.admission.guarded_command:
    label: build_image
    subject: "{{ subject | default(omit) }}"
    need_memory: "{{ __build_need }}"
    argv: "{{ omit if __build_is_line | bool else argv }}"
    cmd: "{{ argv if __build_is_line | bool else omit }}"
    chdir: "{{ build_chdir | default(omit) }}"
    env: "{{ build_env | default(omit) }}"
    user: "{{ build_user | default(omit) }}"
    creates: "{{ build_creates | default(omit) }}"
    max_runtime: "{{ build_max_runtime | default(omit) }}"
    on_abort: "{{ build_on_abort | default(omit) }}"
    containers: "{{ build_containers | default(omit) }}"
    wait: "{{ build_wait | default(omit) }}"
    on_refusal: "{{ 'report' if __build_trial | default(false) else 'fail' }}"
  changed_when: __build_result.admitted and not __build_trial | default(false)
  register: __build_result

- name: Show the end of its output
  ansible.builtin.debug:
    msg: "{{ __build_result.stdout.splitlines()[-20:] + __build_result.stderr.splitlines()[-20:] }}"
  when: (__build_result.stdout | default('') ~ __build_result.stderr | default('')) | length > 0

- name: Say how it went
  ansible.builtin.debug:
    msg: >-
      {{ __build_result.msg }}{% if __build_result.peak_memory | default(none) is not none %}
      Its peak was {{ (__build_result.peak_memory / 2**30) | round(1) }} GiB, and its log is in {{ __build_result.log }}.{% endif %}
  when: not __build_trial | default(false)
