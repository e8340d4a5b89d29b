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
        description: Whether the command is to be there.
        type: str
        default: present
        choices: [present, absent]
