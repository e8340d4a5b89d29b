---
galaxy_info:
  author: gpufleet maintainers
  description: Have a timer restart the pairs that are not ready
  license: GPL-3.0-or-later
  min_ansible_version: "2.16"
allow_duplicates: true
