---
cli_state: present
cli_group: ""
cli_group_may_vacate: false
