---
watcher_state: present
