---
argument_specs:
  main:
    short_description: Put the gpufleet command on a host
    description:
      - It gives shells and cron the verdicts and the ledger that playbooks have.
      - The host's C(gpufleet_*) variables become the defaults of its flags, so run the role again when they change.
      - It needs root.
    options:
      cli_state:
        description: Whether the command is to be C(present) or C(absent).
        type: str
        default: present
        choices: [present, absent]
      cli_group:
        description: The members of this group use the command without sudo, and their jobs run as themselves.
        type: str
        default: ""
      cli_group_may_vacate:
        description: They may also stop the model with C(run --vacate), and use C(switch).
        type: bool
        default: false
