---
galaxy_info:
  author: gpufleet maintainers
  description: Stop a serving pair, run some work, and bring back exactly what was stopped
  license: GPL-3.0-or-later
  min_ansible_version: "2.16"
allow_duplicates: true
