---
requires_ansible: ">=2.16.0"
action_groups:
  all:
    - admit
    - host_occupancy
    - pair_vacated
