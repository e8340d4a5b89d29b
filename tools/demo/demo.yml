---
- name: 1. A pair serves a model, and each member holds 99,700 MiB
  hosts: pair
  gather_facts: false
  tasks:
    - name: Install the serving unit
      ansible.builtin.copy:
        dest: /etc/systemd/system/{{ gpufleet_units }}.service
        mode: "0644"
        content: |
          [Service]
          ExecStart=@/usr/local/bin/gpu-hold VLLM::Worker_TP0 99700

    - name: Start it
      ansible.builtin.systemd_service:
        name: "{{ gpufleet_units }}"
        state: started

- name: 2. Its owner wants to build on the worker, and the gate refuses
  hosts: spark-a2
  gather_facts: false
  tasks:
    - name: Ask for 48 GiB
      ansible.builtin.import_tasks: gate.yml

- name: 3. The vacate stops the pair, the build runs, and the pair returns
  hosts: spark-a2
  gather_facts: false
  roles:
    - role: gpufleet.admission.vacate
      vacate_subject: group-a
      vacate_need_memory: 48GiB
      vacate_tasks: build.yml

- name: 4. The pair serves again
  ansible.builtin.import_playbook: gpufleet.admission.status
  vars:
    target: pair
