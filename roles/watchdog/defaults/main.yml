---
watchdog_interval: 2m
watchdog_state: present
