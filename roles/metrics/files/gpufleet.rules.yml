---
# Alert rules for the metrics of gpufleet.admission. List this file under rule_files in prometheus.yml.
groups:
  - name: gpufleet
    rules:
      - alert: GpufleetVacateOverdue
        # The host begins to restore at the deadline, and a large model takes minutes to load.
        expr: time() - gpufleet_vacate_deadline_timestamp_seconds > 30 * 60
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is still vacated half an hour after its deadline."
          description: Run gpufleet status there to see what keeps the record open.

      - alert: GpufleetRestoreBlocked
        expr: gpufleet_restore_blocked == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The workloads of {{ $labels.instance }} cannot come back."
          description: Run gpufleet status there. It names what is in the way.

      - alert: GpufleetRestoreUnitDown
        expr: gpufleet_restore_unit_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is vacated, and would not restore itself."
          description: Run gpufleet status there. It gives the command that starts the restore unit.

      - alert: GpufleetHostUnread
        expr: gpufleet_read_success == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot be read, so every gate there refuses."
          description: Run gpufleet status there to see the cause.

      - alert: GpufleetWorkloadDown
        expr: gpufleet_workload_up == 0 and gpufleet_workload_expected == 1 unless on (instance) gpufleet_vacate_open == 1
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.workload }} is down on {{ $labels.instance }}, and no vacate is open."
          description: The playbook gpufleet.admission.restart starts a pair in order, once it fits.

      - alert: GpufleetMetricsStale
        expr: time() - gpufleet_read_timestamp_seconds > 5 * 60
        labels: {severity: warning}
        annotations:
          summary: "The gpufleet metrics of {{ $labels.instance }} are over five minutes old."
          description: Run systemctl status gpufleet-metrics.timer gpufleet-metrics.service there.

      - alert: GpufleetNotReady
        # A probe has 20 minutes by default, since a large model loads for long.
        expr: gpufleet_ready == 0
        for: 20m
        labels: {severity: critical}
        annotations:
          summary: "The workloads of {{ $labels.instance }} are up, but do not answer."
          description: Run the playbook gpufleet.admission.restart. The role watchdog does that for you.

      - alert: GpufleetWatcherEnded
        expr: increase(gpufleet_watcher_endings_total[30m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The watcher of {{ $labels.instance }} has ended something that was running it out of memory."
          description: Run gpufleet history there to see what it was.

      - alert: GpufleetWatchdogGaveUp
        expr: gpufleet_watchdog_given_up == 1
        labels: {severity: critical}
        annotations:
          summary: "The watchdog has given up on {{ $labels.instance }}."
          description: Run gpufleet history there, mend the cause, and run the playbook gpufleet.admission.restart.
