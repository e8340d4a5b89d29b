---
requires_ansible: ">=2.16.0"
action_groups:
  all:
    - _vacate_step
    - _watcher
    - admit
    - cli_installed
    - guarded_command
    - host_occupancy
    - lease
    - lease_info
    - pair_vacated
    - place_survey
