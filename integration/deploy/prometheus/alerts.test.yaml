# promtool test rules alerts.test.yaml
rule_files: [alerts.yaml]
evaluation_interval: 1m

tests:
  - name: a restart raises nothing, though the counters come back high and the first tick is still to come
    interval: 1m
    input_series:
      - { series: 'up{job="tieout", instance="a"}', values: 1x19 0 0 1x30 }
      - { series: 'tieout_last_tick_timestamp_seconds{job="tieout"}', values: 0+60x19 stale _ 0 1380+60x29 }
      - { series: 'tieout_config_valid{job="tieout"}', values: 1x19 stale _ 1x30 }
      - { series: 'tieout_undelivered_notices{job="tieout"}', values: 0x19 stale _ 2 2 0x28 }
      - { series: 'tieout_notices_given_up_total{job="tieout"}', values: 3x19 stale _ 3x30 }
      - { series: 'tieout_disk_free_bytes{job="tieout"}', values: 11x19 stale _ 11x30 }
      - { series: 'tieout_disk_size_bytes{job="tieout"}', values: 100x19 stale _ 100x30 }
      - { series: 'tieout_check_info{job="tieout", check="payments", mode="enforce"}', values: 1x19 stale _ 1x30 }
      - { series: 'tieout_genuine_loss_total{job="tieout", check="payments", instance="a"}', values: 7x19 stale }
      - { series: 'tieout_genuine_loss_total{job="tieout", check="payments", instance="b"}', values: _x22 7x30 }
      - { series: 'tieout_deadline_missed_total{job="tieout", check="payments"}', values: 4x19 stale _ 4x30 }
    promql_expr_test:
      - { eval_time: 50m, expr: 'count_over_time(ALERTS{alertstate="firing"}[1h])', exp_samples: [] }

  - name: a dead tieout, whose target then vanishes
    interval: 1m
    input_series:
      - { series: 'up{job="tieout", instance="a"}', values: 1x4 0 0 stale _x4 1x5 }
      - { series: 'up{job="flink", instance="b"}', values: 1x20 }
    alert_rule_test:
      - { eval_time: 7m, alertname: TieoutDown }
      - eval_time: 8m
        alertname: TieoutDown
        exp_alerts:
          - exp_labels: { severity: critical, job: tieout }
            exp_annotations:
              summary: tieout cannot be scraped. While it is down, no window is verified and none of its alerts is sent.
      - { eval_time: 12m, alertname: TieoutDown }

  - name: a change of leader raises nothing, nor does a new standby that reads the ledger for ten minutes
    interval: 1m
    input_series:
      - { series: 'up{job="tieout", instance="b"}', values: 1x30 }
      - { series: 'tieout_leader{job="tieout", instance="a"}', values: 1x4 stale _ 0x23 }
      - { series: 'tieout_leader{job="tieout", instance="b"}', values: 0x5 1x24 }
      - { series: 'tieout_standby_following{job="tieout", instance="a"}', values: _x7 0x9 1x13 }
      - { series: 'tieout_standby_following{job="tieout", instance="b"}', values: 1x5 stale }
    promql_expr_test:
      - { eval_time: 30m, expr: 'count_over_time(ALERTS{alertstate="firing"}[1h])', exp_samples: [] }

  - name: all stand by while PostgreSQL is away, and one cannot follow even once it is back
    interval: 1m
    input_series:
      - { series: 'tieout_leader{job="tieout", instance="a"}', values: 1x4 0x4 1x15 }
      - { series: 'tieout_leader{job="tieout", instance="b"}', values: 0x25 }
      - { series: 'tieout_standby_following{job="tieout", instance="a"}', values: _x5 0x4 stale }
      - { series: 'tieout_standby_following{job="tieout", instance="b"}', values: 1x4 0x16 1x3 }
    alert_rule_test:
      - { eval_time: 7m, alertname: TieoutNoLeader }
      - eval_time: 8m
        alertname: TieoutNoLeader
        exp_alerts:
          - exp_labels: { severity: critical, job: tieout }
            exp_annotations:
              summary: Every tieout is standing by, so no window is verified and the gate is shut. Their logs say why.
      - { eval_time: 10m, alertname: TieoutNoLeader }
      - { eval_time: 19m, alertname: TieoutStandbyNotFollowing }
      - eval_time: 20m
        alertname: TieoutStandbyNotFollowing
        exp_alerts:
          - exp_labels: { severity: warning, job: tieout, instance: b }
            exp_annotations:
              summary: A standby could not take over. Its log says why.
      - { eval_time: 22m, alertname: TieoutStandbyNotFollowing }

  - name: a stuck scheduler
    interval: 1m
    input_series:
      - { series: 'tieout_last_tick_timestamp_seconds{job="tieout"}', values: 0+60x5 300x5 720 }
    alert_rule_test:
      - { eval_time: 9m, alertname: TieoutSchedulerStuck }
      - eval_time: 10m
        alertname: TieoutSchedulerStuck
        exp_alerts:
          - exp_labels: { severity: critical, job: tieout }
            exp_annotations:
              summary: tieout answers, but its scheduler has stopped. Look at its log and its disk.
      - { eval_time: 12m, alertname: TieoutSchedulerStuck }

  - name: a refused edit, undelivered notices and a full disk
    interval: 1m
    input_series:
      - { series: 'tieout_config_valid{job="tieout"}', values: 1 0x11 1 }
      - { series: 'tieout_undelivered_notices{job="tieout"}', values: 0 3x11 0 }
      - { series: 'tieout_disk_free_bytes{job="tieout"}', values: 50 8x11 50 }
      - { series: 'tieout_disk_size_bytes{job="tieout"}', values: 100x13 }
    alert_rule_test:
      - eval_time: 6m
        alertname: TieoutConfigurationRefused
        exp_alerts:
          - exp_labels: { severity: warning, job: tieout }
            exp_annotations:
              summary: tieout refused an edit. The old rules and tokens still apply, and a restart would fail. Run `tieout status`.
      - eval_time: 6m
        alertname: TieoutDiskLow
        exp_alerts:
          - exp_labels: { severity: warning, job: tieout }
            exp_annotations:
              summary: The disk of tieout's data folder has 8% free.
      - { eval_time: 10m, alertname: TieoutNoticesUndelivered }
      - eval_time: 11m
        alertname: TieoutNoticesUndelivered
        exp_alerts:
          - exp_labels: { severity: critical, job: tieout }
            exp_annotations:
              summary: tieout cannot deliver 3 notices. See `last_error` in the table `notices`.
    promql_expr_test:
      - { eval_time: 13m, expr: 'ALERTS{alertname!="TieoutDown"}', exp_samples: [] }

  - name: a notice that is given up on stops being undelivered, and alerts for an hour; a later one alerts again
    interval: 1m
    input_series:
      - { series: 'tieout_undelivered_notices{job="tieout"}', values: 1x14 0x85 }
      - { series: 'tieout_notices_given_up_total{job="tieout"}', values: 0x14 1x74 2x10 }
    alert_rule_test:
      - { eval_time: 14m, alertname: TieoutNoticesGivenUp }
      - { eval_time: 15m, alertname: TieoutNoticesUndelivered }
      - eval_time: 15m
        alertname: TieoutNoticesGivenUp
        exp_alerts: &given_up
          - exp_labels: { severity: critical, job: tieout }
            exp_annotations:
              summary: tieout has given up on delivering a notice. Find it in the table `notices`, and pass on what it says.
      - { eval_time: 73m, alertname: TieoutNoticesGivenUp, exp_alerts: *given_up }
      - { eval_time: 75m, alertname: TieoutNoticesGivenUp }
      - { eval_time: 90m, alertname: TieoutNoticesGivenUp, exp_alerts: *given_up }

  - name: notices that were given up on long ago raise nothing in a new pod, nor does a counter that starts again
    interval: 1m
    input_series:
      - { series: 'tieout_notices_given_up_total{job="tieout", instance="a"}', values: 3x9 stale }
      - { series: 'tieout_notices_given_up_total{job="tieout", instance="b"}', values: _x12 3x9 stale _ 0x9 }
    promql_expr_test:
      - { eval_time: 33m, expr: 'count_over_time(ALERTS{alertname="TieoutNoticesGivenUp"}[1h])', exp_samples: [] }

  - name: a damaged file, and a clock that jumps back
    interval: 1m
    input_series:
      - { series: 'tieout_damaged_files{job="tieout"}', values: 0 1x6 }
      - { series: 'tieout_clock_offset_seconds{job="tieout"}', values: 0 -3600x6 }
    alert_rule_test:
      - { eval_time: 0m, alertname: TieoutFilesDamaged }
      - eval_time: 1m
        alertname: TieoutFilesDamaged
        exp_alerts:
          - exp_labels: { severity: critical, job: tieout }
            exp_annotations:
              summary: tieout's data folder has damaged files. `tieout status` names them.
      - { eval_time: 5m, alertname: TieoutClockJumped }
      - eval_time: 6m
        alertname: TieoutClockJumped
        exp_alerts:
          - exp_labels: { severity: warning, job: tieout }
            exp_annotations:
              summary: The clock of tieout's machine has jumped. Put it right, or restart tieout to accept the new time.

  - name: a check's first loss and missed deadline go to its owner, and an observed check's to nobody
    interval: 1m
    input_series:
      - { series: 'tieout_check_info{job="tieout", check="payments", owner="pay", mode="enforce"}', values: 1x30 }
      - { series: 'tieout_genuine_loss_total{job="tieout", check="payments"}', values: 0x4 3x25 }
      - { series: 'tieout_deadline_missed_total{job="tieout", check="payments"}', values: 0x2 2x27 }
      - { series: 'tieout_check_info{job="tieout", check="trial", owner="pay", mode="observe"}', values: 1x30 }
      - { series: 'tieout_genuine_loss_total{job="tieout", check="trial"}', values: 0+5x30 }
      - { series: 'tieout_deadline_missed_total{job="tieout", check="trial"}', values: 0+1x30 }
    alert_rule_test:
      - { eval_time: 4m, alertname: TieoutGenuineLoss }
      - eval_time: 5m
        alertname: TieoutGenuineLoss
        exp_alerts: &three_lost
          - exp_labels: { severity: critical, job: tieout, check: payments, owner: pay }
            exp_annotations:
              summary: payments has lost 3 more rows.
      - eval_time: 5m
        alertname: TieoutDeadlineMissed
        exp_alerts: &two_missed
          - exp_labels: { severity: warning, job: tieout, check: payments, owner: pay }
            exp_annotations:
              summary: payments has missed the deadlines of 2 more windows.
      - { eval_time: 21m, alertname: TieoutGenuineLoss }
      - { eval_time: 21m, alertname: TieoutDeadlineMissed }

  - name: what tieout finds as it comes back from a long outage, in a new pod
    interval: 1m
    input_series:
      - { series: 'tieout_check_info{job="tieout", check="payments", owner="pay", mode="enforce"}', values: _x60 1x5 }
      - { series: 'tieout_genuine_loss_total{job="tieout", check="payments", instance="a"}', values: 7x4 stale }
      - { series: 'tieout_genuine_loss_total{job="tieout", check="payments", instance="b"}', values: _x60 10x5 }
      - { series: 'tieout_deadline_missed_total{job="tieout", check="payments", instance="a"}', values: 1x4 stale }
      - { series: 'tieout_deadline_missed_total{job="tieout", check="payments", instance="b"}', values: _x60 3x5 }
    alert_rule_test:
      - { eval_time: 61m, alertname: TieoutGenuineLoss, exp_alerts: *three_lost }
      - { eval_time: 61m, alertname: TieoutDeadlineMissed, exp_alerts: *two_missed }

  - name: a restore from an older backup is no loss, but a loss after it is
    interval: 1m
    input_series:
      - { series: 'tieout_check_info{job="tieout", check="payments", owner="pay", mode="enforce"}', values: 1x30 }
      - { series: 'tieout_genuine_loss_total{job="tieout", check="payments"}', values: 9x19 4x4 7x5 }
    alert_rule_test:
      - { eval_time: 24m, alertname: TieoutGenuineLoss }
      - { eval_time: 25m, alertname: TieoutGenuineLoss, exp_alerts: *three_lost }

  - name: an edit of the rule does not interrupt an alert
    interval: 1m
    input_series:
      - series: 'tieout_check_info{job="tieout", check="payments", owner="pay", mode="enforce", rule_version="1"}'
        values: 1x5
      - series: 'tieout_check_info{job="tieout", check="payments", owner="pay", mode="enforce", rule_version="2"}'
        values: _x6 1x5
      - { series: 'tieout_genuine_loss_total{job="tieout", check="payments"}', values: 0x4 3x6 }
    alert_rule_test:
      - { eval_time: 7m, alertname: TieoutGenuineLoss, exp_alerts: *three_lost }

  - name: the deadlines that a pause misses raise nothing, during it or after it
    interval: 1m
    input_series:
      - { series: 'tieout_check_info{job="tieout", check="payments", owner="pay", mode="enforce"}', values: 1x60 }
      - { series: 'tieout_paused{job="tieout", check="payments"}', values: 0x4 1x19 0x35 }
      - { series: 'tieout_deadline_missed_total{job="tieout", check="payments"}', values: 0x4 1+1x20 21x34 }
    promql_expr_test:
      - { eval_time: 60m, expr: 'count_over_time(ALERTS{alertname="TieoutDeadlineMissed"}[1h])', exp_samples: [] }

  - name: a pause hides no loss from before it, no miss after it, and no other check's miss
    interval: 1m
    input_series:
      - { series: 'tieout_check_info{job="tieout", check="payments", owner="pay", mode="enforce"}', values: 1x40 }
      - { series: 'tieout_paused{job="tieout", check="payments"}', values: 0x4 1x4 0x30 }
      - { series: 'tieout_genuine_loss_total{job="tieout", check="payments"}', values: 0x2 3x37 }
      - { series: 'tieout_deadline_missed_total{job="tieout", check="payments"}', values: 0x6 1x12 3x20 }
      - { series: 'tieout_check_info{job="tieout", check="refunds", owner="pay", mode="enforce"}', values: 1x40 }
      - { series: 'tieout_paused{job="tieout", check="refunds"}', values: 0x40 }
      - { series: 'tieout_deadline_missed_total{job="tieout", check="refunds"}', values: 0x6 2x33 }
    alert_rule_test:
      - { eval_time: 8m, alertname: TieoutGenuineLoss, exp_alerts: *three_lost }
      - eval_time: 8m
        alertname: TieoutDeadlineMissed
        exp_alerts:
          - exp_labels: { severity: warning, job: tieout, check: refunds, owner: pay }
            exp_annotations:
              summary: refunds has missed the deadlines of 2 more windows.
      - { eval_time: 27m, alertname: TieoutDeadlineMissed, exp_alerts: *two_missed }
