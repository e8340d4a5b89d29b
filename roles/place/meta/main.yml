---
galaxy_info:
  author: gpufleet maintainers
  description: Choose hosts for a job, lease them all, run it, and release them
  license: GPL-3.0-or-later
  min_ansible_version: "2.16"
allow_duplicates: true
