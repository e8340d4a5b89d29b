---
- name: Set the timer that runs the watchdog
  gpufleet.admission._watchdog_timer:
