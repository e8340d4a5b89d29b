"""Test hosts with real systemd and sshd, and a stand-in for the GPU. See docs/testing.md.

The images are made with `mmdebstrap`. Hosts that must reach each other are linked by veth pairs and a bridge, all
inside their own namespaces.

- This machine's own release has earlyoom, for the benchmarks. It is for the tests with no mark.
- Debian 13 has Docker 26, Podman and Slurm. It is for the tests marked `engines`, or all with `LAB_IMAGE=debian13`.
- Debian's testing has Docker 28 on containerd's image store, with Compose 2.40, as on a Spark. It is for the tests
  marked `docker28`, or all with `LAB_IMAGE=docker28`.

`LAB_COMPOSE=5` gives the hosts Compose 5. That, the real servers, and the Ansible of a head that runs the watchdog are
installed once into `.build/lab/programs`. A host cannot pull a container image, so `tests/support/engines.py` imports
an empty one that borrows the host's `/usr`.

Besides root, a host has the users `ops`, with sudo, and `svc`, without. To save time the tests share the modules that
Ansible has packed, and the hosts share the bytecode of what they unpack. The benchmarks use neither cache.

`tests/host` runs the modules in the roles' order through `tests/support/direct.py`, with no Ansible and no SSH. A test
does not wait for a deadline, but moves it with the helper `age`.
"""
