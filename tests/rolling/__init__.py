"""docs/rolling-upgrade.md, with a real HAProxy and real model servers."""
