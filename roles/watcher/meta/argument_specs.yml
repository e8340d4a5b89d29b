---
argument_specs:
  main:
    short_description: Keep the watcher on, which ends whatever would run a host out of memory
    version_added: 0.3.0
    description:
      - The watcher then runs always, from early in the boot, and not only while the collection has work on the host.
      - The host's C(gpufleet_*) variables are saved on the host, so run the role again when they change.
      - It needs root, and never reloads systemd.
    options:
      watcher_state:
        description: With V(absent) the watcher leaves the host once the collection has no work there.
        type: str
        default: present
        choices: [present, absent]
