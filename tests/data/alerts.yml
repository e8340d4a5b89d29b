---
# For `promtool test rules`: each alert is quiet, fires, and clears.
rule_files: [gpufleet.rules.yml]
evaluation_interval: 1m
tests:
  - name: GpufleetVacateOverdue
    interval: 1m
    input_series:
      - series: gpufleet_vacate_deadline_timestamp_seconds{instance="a"}
        values: 600x45 stale
    alert_rule_test:
      - {alertname: GpufleetVacateOverdue, eval_time: 40m, exp_alerts: []}
      - alertname: GpufleetVacateOverdue
        eval_time: 41m
        exp_alerts:
          - exp_labels: {instance: a, severity: critical}
            exp_annotations:
              summary: a is still vacated half an hour after its deadline.
              description: Run gpufleet status there to see what keeps the record open.
      - {alertname: GpufleetVacateOverdue, eval_time: 47m, exp_alerts: []}
  - name: GpufleetRestoreBlocked
    interval: 1m
    input_series:
      - series: gpufleet_restore_blocked{instance="a"}
        values: 0 1x9 stale
    alert_rule_test:
      - {alertname: GpufleetRestoreBlocked, eval_time: 5m, exp_alerts: []}
      - alertname: GpufleetRestoreBlocked
        eval_time: 6m
        exp_alerts:
          - exp_labels: {instance: a, severity: critical}
            exp_annotations:
              summary: The workloads of a cannot come back.
              description: Run gpufleet status there. It names what is in the way.
      - {alertname: GpufleetRestoreBlocked, eval_time: 12m, exp_alerts: []}
  - name: GpufleetRestoreUnitDown
    interval: 1m
    input_series:
      - series: gpufleet_restore_unit_up{instance="a"}
        values: 1 0x9 1x3
    alert_rule_test:
      - {alertname: GpufleetRestoreUnitDown, eval_time: 5m, exp_alerts: []}
      - alertname: GpufleetRestoreUnitDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: a is vacated, and would not restore itself.
              description: Run gpufleet status there. It gives the command that starts the restore unit.
      - {alertname: GpufleetRestoreUnitDown, eval_time: 12m, exp_alerts: []}
  - name: GpufleetHostUnread
    interval: 1m
    input_series:
      - series: gpufleet_read_success{instance="a"}
        values: 1 0x9 1x3
    alert_rule_test:
      - {alertname: GpufleetHostUnread, eval_time: 5m, exp_alerts: []}
      - alertname: GpufleetHostUnread
        eval_time: 6m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: a cannot be read, so every gate there refuses.
              description: Run gpufleet status there to see the cause.
      - {alertname: GpufleetHostUnread, eval_time: 12m, exp_alerts: []}
  - name: GpufleetWorkloadDown
    interval: 1m
    input_series:
      - series: gpufleet_workload_up{instance="a", workload="vllm"}
        values: 0x39 1x5
      - series: gpufleet_workload_expected{instance="a", workload="vllm"}
        values: 1x45
      - series: gpufleet_workload_up{instance="a", workload="optional"}
        values: 0x45
      - series: gpufleet_workload_expected{instance="a", workload="optional"}
        values: 0x45
      - series: gpufleet_vacate_open{instance="a"}
        values: 1x19 0x25
    alert_rule_test:
      - {alertname: GpufleetWorkloadDown, eval_time: 29m, exp_alerts: []}
      - alertname: GpufleetWorkloadDown
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: a, severity: critical, workload: vllm}
            exp_annotations:
              summary: vllm is down on a, and no vacate is open.
              description: The playbook gpufleet.admission.restart starts a pair in order, once it fits.
      - {alertname: GpufleetWorkloadDown, eval_time: 41m, exp_alerts: []}
  - name: GpufleetMetricsStale
    interval: 1m
    input_series:
      - series: gpufleet_read_timestamp_seconds{instance="a"}
        values: 0x9 600x3
    alert_rule_test:
      - {alertname: GpufleetMetricsStale, eval_time: 5m, exp_alerts: []}
      - alertname: GpufleetMetricsStale
        eval_time: 6m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: The gpufleet metrics of a are over five minutes old.
              description: Run systemctl status gpufleet-metrics.timer gpufleet-metrics.service there.
      - {alertname: GpufleetMetricsStale, eval_time: 11m, exp_alerts: []}
  - name: GpufleetNotReady
    interval: 1m
    input_series:
      - series: gpufleet_ready{instance="a"}
        values: 1x4 0x24 1x5
    alert_rule_test:
      - {alertname: GpufleetNotReady, eval_time: 24m, exp_alerts: []}
      - alertname: GpufleetNotReady
        eval_time: 25m
        exp_alerts:
          - exp_labels: {instance: a, severity: critical}
            exp_annotations:
              summary: The workloads of a are up, but do not answer.
              description: Run the playbook gpufleet.admission.restart. The role watchdog does that for you.
      - {alertname: GpufleetNotReady, eval_time: 31m, exp_alerts: []}
  - name: GpufleetWatcherEnded
    interval: 1m
    input_series:
      - series: gpufleet_watcher_endings_total{instance="a"}
        values: 0x4 1x40
    alert_rule_test:
      - {alertname: GpufleetWatcherEnded, eval_time: 4m, exp_alerts: []}
      - alertname: GpufleetWatcherEnded
        eval_time: 5m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: The watcher of a has ended something that was running it out of memory.
              description: Run gpufleet history there to see what it was.
      - {alertname: GpufleetWatcherEnded, eval_time: 40m, exp_alerts: []}
  - name: GpufleetWatchdogGaveUp
    interval: 1m
    input_series:
      - series: gpufleet_watchdog_given_up{instance="a"}
        values: 0 1 0
    alert_rule_test:
      - {alertname: GpufleetWatchdogGaveUp, eval_time: 0m, exp_alerts: []}
      - alertname: GpufleetWatchdogGaveUp
        eval_time: 1m
        exp_alerts:
          - exp_labels: {instance: a, severity: critical}
            exp_annotations:
              summary: The watchdog has given up on a.
              description: Run gpufleet history there, mend the cause, and run the playbook gpufleet.admission.restart.
