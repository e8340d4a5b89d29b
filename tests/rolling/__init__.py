"""The rolling upgrade of docs/runbook.md, with a real HAProxy and real model servers."""
