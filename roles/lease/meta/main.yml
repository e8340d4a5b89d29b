---
galaxy_info:
  author: gpufleet maintainers
  description: Reserve a host, run some work, and release it
  license: GPL-3.0-or-later
  min_ansible_version: "2.16"
allow_duplicates: true
