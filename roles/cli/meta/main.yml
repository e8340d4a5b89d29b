---
galaxy_info:
  author: gpufleet maintainers
  description: Put the gpufleet command on a host
  license: GPL-3.0-or-later
  min_ansible_version: "2.16"
allow_duplicates: true
