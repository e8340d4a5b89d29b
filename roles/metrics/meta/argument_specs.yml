---
argument_specs:
  main:
    short_description: Export a host's state to Prometheus
    version_added: 0.2.0
    description:
      - It installs the C(gpufleet) command, and a timer that writes its metrics for node_exporter twice a minute.
      - The host's C(gpufleet_*) variables are saved on the host, so run the role again when they change.
      - It needs root.
      - The alert C(GpufleetVacateOverdue) fires when a vacate or a hold is still open 30 minutes after its deadline.
      - The alert C(GpufleetRestoreBlocked) fires when a restore has been unable to finish for 5 minutes.
      - The alert C(GpufleetRestoreUnitDown) fires when a host has been vacated for 5 minutes with nothing to restore
        it.
      - The alert C(GpufleetHostUnread) fires when a host has been C(not_read) for 5 minutes.
      - The alert C(GpufleetWorkloadDown) fires when a workload that should be up has been down for 10 minutes, with
        no vacate open.
      - The alert C(GpufleetNotReady) fires when the workloads are up, and their probes have failed for 20 minutes.
      - The alert C(GpufleetWatcherEnded) fires when the watcher has ended something in the last 30 minutes.
      - The alert C(GpufleetWatchdogGaveUp) fires when the watchdog has given up on the host's pair.
      - The alert C(GpufleetMetricsStale) fires when the file is over 5 minutes old.
      - The name of each of these metrics begins with C(gpufleet_), and its labels are in brackets. A label's value is
        a name from the inventory, or one of a few fixed words.
      - C(info) (C(version), C(owner)) - Always 1.
      - C(read_success), C(read_timestamp_seconds) - Whether the whole host could be read, and when.
      - C(verdict) (C(verdict)) - 1 for the verdict on a request for the whole host.
      - C(serving) (C(state)) - 1 for the host's SERVING state. C(-) is C(none) here.
      - C(ready) - Whether the probes and health checks pass, or the server is busy. It exists while workloads that
        have any are up.
      - C(model) (C(model)) - 1 for the model that serves.
      - C(watcher_endings_total), C(watchdog_given_up) - How often the watcher has ended something since the boot, and
        whether the watchdog has given up.
      - >-
        C(watched) (C(mode)) - 1 for what the watcher may do while it runs: C(kill), C(report), or end only C(jobs).
      - C(workload_up), C(workload_expected) (C(workload), C(kind), C(user), C(engine)) - Whether a listed workload is
        up, and whether it should be.
      - C(memory_size_bytes), C(memory_available_bytes) - MemTotal and MemAvailable.
      - C(memory_promised_bytes), C(memory_headroom_bytes) - The parts of the available memory that new work cannot
        have.
      - >-
        C(memory_used_bytes) (C(kind)) - The memory that is not available, by who has it: C(workload), C(job),
        C(process) or C(other).
      - C(gpu_memory_size_bytes), C(gpu_memory_free_bytes) (C(gpu)) - The total and the free memory of a GPU that has
        memory of its own.
      - C(gpu_processes) - The number of compute processes.
      - C(vacate_open) - Whether a vacate, a hold or a cutover is open. The next five exist only while one is.
      - C(vacate_is_hold), C(vacate_opened_timestamp_seconds), C(vacate_deadline_timestamp_seconds) - Whether it is a
        hold, when it opened, and its deadline.
      - C(restore_blocked), C(restore_unit_up) - Whether its restore is stuck, and whether the host would restore
        itself.
      - C(leases), C(jobs_running), C(waiters), C(longest_wait_seconds) - How many leases, jobs and waiting requests
        there are, and how long the oldest request has waited.
      - >-
        C(lease_requests_total) (C(result)) - Requests for a lease or a job: C(full), C(partial) or C(denied).
      - C(preemptions_total) - Leases that were preempted.
      - The counters of leases survive a reboot.
    options:
      metrics_dir:
        description: The folder of node_exporter's textfile collector. The default is that of Debian and Ubuntu.
        type: str
        default: /var/lib/prometheus/node-exporter
      metrics_state:
        description: With V(absent) the timer and the metrics are removed, and the command stays.
        type: str
        default: present
        choices: [present, absent]
