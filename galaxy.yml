---
namespace: gpufleet
name: admission
version: 0.3.0
readme: README.md
authors:
  - gpufleet maintainers
description: Keep heavy work from wedging GPU hosts, by reading who really occupies them
# Galaxy insists on one. The collection is not published, so this is a reserved name that leads nowhere.
repository: https://gpufleet.example/admission
license:
  - GPL-3.0-or-later
tags: [infrastructure, linux, gpu, nvidia, systemd]
build_ignore:
  - .*
  - "*.tar.gz"
  - Makefile
  - extensions
  - host_vars.json
  - pyproject.toml
  - requirements
  - tests
  - tools
