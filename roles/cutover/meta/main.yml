---
galaxy_info:
  author: gpufleet maintainers
  description: Move a pair to new serving units, and roll back unless they prove themselves
  license: GPL-3.0-or-later
  min_ansible_version: "2.16"
allow_duplicates: true
