---
argument_specs:
  main:
    short_description: Have a timer restart the pairs that are not ready
    version_added: 0.3.0
    description:
      - Apply it to the machine that has Ansible and the inventory, which may be the head of a pair.
      - It first tries a round in check mode, with nobody present, and installs nothing if that fails.
      - It needs root, and never reloads systemd.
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
        description: Whether the timer is to be there.
        type: str
        default: present
        choices: [present, absent]
      watchdog_user:
        description: Whom the timer runs Ansible as. By default the user who runs this play.
        type: str
      watchdog_command:
        description:
          - The C(ansible-playbook) command with its inventory, and no playbook. It runs in the user's home.
          - By default it is that of this play, which is right wherever the role is applied to the controller itself.
        type: raw
