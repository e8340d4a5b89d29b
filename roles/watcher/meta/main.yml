---
galaxy_info:
  author: gpufleet maintainers
  description: Keep the watcher on, which ends whatever would run a host out of memory
  license: GPL-3.0-or-later
  min_ansible_version: "2.16"
allow_duplicates: true
