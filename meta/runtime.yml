---
requires_ansible: ">=2.16.0"
action_groups:
  all:
    - admit
    - cli_installed
    - guarded_command
    - host_occupancy
    - lease
    - lease_info
    - pair_vacated
    - place_survey
plugin_routing:
  action: &internal
    lease_plan: {redirect: gpufleet.admission._plan}
    pair_plan: {redirect: gpufleet.admission._plan}
    place_plan: {redirect: gpufleet.admission._plan}
    place_round: {redirect: gpufleet.admission._place_round}
  modules: *internal
