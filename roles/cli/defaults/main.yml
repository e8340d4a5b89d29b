---
cli_state: present
