# Expects the scrape job `tieout`. See docs/operations.md.
groups:
  # Each `for` outlasts a restart.
  - name: tieout-service
    rules:
      - alert: TieoutDown
        # One expression for a failed scrape and a vanished target, so that going from one to the other keeps the timer.
        expr: absent(up{job="tieout"} == 1)
        for: 3m
        labels: { severity: critical, job: tieout }
        annotations:
          summary: tieout cannot be scraped. While it is down, no window is verified and none of its alerts is sent.

      - alert: TieoutNoLeader
        expr: max by (job) (tieout_leader) == 0
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: Every tieout is standing by, so no window is verified and the gate is shut. Their logs say why.

      - alert: TieoutStandbyNotFollowing
        expr: tieout_standby_following == 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: A standby could not take over. Its log says why.

      - alert: TieoutSchedulerStuck
        expr: time() - tieout_last_tick_timestamp_seconds > 60
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: tieout answers, but its scheduler has stopped. Look at its log and its disk.

      - alert: TieoutConfigurationRefused
        expr: tieout_config_valid == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: tieout refused an edit. The old rules and tokens still apply, and a restart would fail. Run `tieout status`.

      # Only those that are still being tried.
      - alert: TieoutNoticesUndelivered
        expr: tieout_undelivered_notices > 0
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: tieout cannot deliver {{ $value }} notices. See `last_error` in the table `notices`.

      # Nothing sends these again, so this ends by itself, an hour after the latest.
      - alert: TieoutNoticesGivenUp
        expr: increase(tieout_notices_given_up_total[1h]) > 0
        labels: { severity: critical }
        annotations:
          summary: tieout has given up on delivering a notice. Find it in the table `notices`, and pass on what it says.

      - alert: TieoutFilesDamaged
        expr: tieout_damaged_files > 0
        labels: { severity: critical }
        annotations:
          summary: tieout's data folder has damaged files. `tieout status` names them.

      - alert: TieoutClockJumped
        expr: abs(tieout_clock_offset_seconds) > 60
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The clock of tieout's machine has jumped. Put it right, or restart tieout to accept the new time.

      - alert: TieoutDiskLow
        expr: tieout_disk_free_bytes / tieout_disk_size_bytes < 0.1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The disk of tieout's data folder has {{ $value | humanizePercentage }} free.

  # `increase` would miss a rise across a long gap in the scrapes, which is when tieout catches up, and would take the fall
  # after a restore from backup for a rise. So each counter is compared with its own earlier values.
  - name: tieout-checks
    rules:
      - record: check:tieout_enforced:info
        expr: topk by (job, check) (1, max by (job, check, owner) (tieout_check_info{mode="enforce"}))

      - alert: TieoutGenuineLoss
        expr: |
          (
            max by (job, check) (tieout_genuine_loss_total)
              - min by (job, check) (min_over_time(tieout_genuine_loss_total[15m])) > 0
            or
            max by (job, check) (tieout_genuine_loss_total)
              - max by (job, check) (last_over_time(tieout_genuine_loss_total[1d] offset 15m)) > 0
          )
          * on (job, check) group_left (owner) check:tieout_enforced:info
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.check }} has lost {{ $value }} more rows."

      # The counter rises during a pause too. So this stays quiet until that rise is out of view: 15 minutes, and two for scrapes.
      # A miss after the pause alerts then. No row is declared lost during a pause, so the rule above needs no such clause.
      - alert: TieoutDeadlineMissed
        expr: |
          (
            max by (job, check) (tieout_deadline_missed_total)
              - min by (job, check) (min_over_time(tieout_deadline_missed_total[15m])) > 0
            or
            max by (job, check) (tieout_deadline_missed_total)
              - max by (job, check) (last_over_time(tieout_deadline_missed_total[1d] offset 15m)) > 0
          )
          * on (job, check) group_left (owner) check:tieout_enforced:info
          unless on (job, check) max_over_time(tieout_paused[17m]) == 1
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.check }} has missed the deadlines of {{ $value }} more windows."
