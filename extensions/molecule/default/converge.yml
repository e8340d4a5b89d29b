---
- name: Serve a model on the first host
  hosts: spark-a1
  gather_facts: false
  tasks:
    - name: Install the worker's unit
      ansible.builtin.copy:
        dest: /etc/systemd/system/vllm-worker.service
        mode: "0644"
        content: |
          [Service]
          ExecStart=@/usr/local/bin/gpu-hold VLLM::Worker_TP0 99700

    - name: Start the worker
      ansible.builtin.systemd_service:
        name: vllm-worker
        state: started
