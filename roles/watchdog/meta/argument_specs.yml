---
argument_specs:
  main:
    short_description: Have a timer restart the pairs that are not ready
    version_added: 0.3.0
    description:
      - Apply it to the machine that has Ansible and the inventory, which may be the head of a pair.
      - It first tries a round in check mode, with nobody present, and installs nothing if that fails.
      - It needs root, and never reloads systemd.
      - A member whose only model is down and would not fit does not count as ready for C(min_serving). The same goes
        for a project whose model stays down while the rest holds under half of its C(memory).
      - A service that asks for no GPU beside one that does, and that exited with an error within an hour of its
        start, may be a one-shot. It draws a warning, and no restart. A restart for another cause runs it again, and
        only warns if it fails.
      - A round leaves a pair at which another watchdog is at work. One that has died keeps the others away for at
        most 30 minutes.
      - It leaves a probe that fails within its C(timeout) of the start, unless a round has seen it pass since. A
        command workload counts as started when the host's newest GPU process did.
      - Once it has given up, each round fails. The hosts count the restarts for all watchdogs together. A host goes
        on with its own retries of an open restore.
    options:
      watchdog_target:
        description: The pattern of the hosts to watch. It is needed unless O(watchdog_state=absent).
        type: raw
      watchdog_subject:
        description: Who asks. It must own the hosts. A machine has one watchdog for each subject.
        type: str
      watchdog_interval:
        description: The pause between two rounds.
        type: raw
        default: 2m
      watchdog_state:
        description: With V(absent) the subject's timer is removed. A round that is under way goes on to its end.
        type: str
        default: present
        choices: [present, absent]
      watchdog_user:
        description: Whom the timer runs Ansible as. By default the user who runs this play.
        type: str
      watchdog_command:
        description:
          - The C(ansible-playbook) command with its inventory, to run in the user's home. By default that of this
            play.
          - Give it, with no playbook, if you apply the role from another machine.
        type: raw
