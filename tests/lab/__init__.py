"""Test hosts with real systemd and sshd, and a stand-in for the GPU. See docs/testing.md."""
