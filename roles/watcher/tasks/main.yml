---
- name: Set whether the watcher stays on
  gpufleet.admission._watcher:
    state: "{{ watcher_state }}"
