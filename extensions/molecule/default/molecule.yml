---
# The collection is linked into the collections path; a copy installed by prerun would hide edits.
prerun: false
ansible:
  executor:
    args:
      ansible_playbook:
        - --inventory=${MOLECULE_PROJECT_DIRECTORY}/.build/lab/inventory.json
scenario:
  create_sequence: [create]
  converge_sequence: [converge]
  destroy_sequence: [destroy]
  test_sequence: [destroy, create, converge, verify, destroy]
