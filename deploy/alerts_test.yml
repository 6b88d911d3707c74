# For `promtool test rules`. Each case shows its alerts silent at first, and then firing.
rule_files: [alerts.yml]
tests:
  - name: a broker is down
    interval: 1m
    input_series:
      - {series: 'up{job="millpond",instance="a"}', values: 1 0x5}
      - {series: 'up{job="other",instance="b"}', values: 0x6}
      - {series: 'millpond_cluster_brokers{job="millpond",instance="c"}', values: 3x6}
      - {series: 'millpond_cluster_brokers_alive{job="millpond",instance="c"}', values: 3 2x5}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 2m, exp_samples: []}
      - expr: count without (alertstate, severity) (ALERTS{alertstate="firing"})
        eval_time: 4m
        exp_samples:
          - {labels: '{alertname="MillpondBrokerDown",job="millpond",instance="a"}', value: 1}
          - {labels: '{alertname="MillpondBrokerUnreachable",job="millpond"}', value: 1}
  - name: only what no broker sees a leader for is without one
    interval: 1m
    input_series:
      - {series: 'millpond_cluster_partitions_without_leader{instance="a",kind="topic"}', values: 0 9x4}
      - {series: 'millpond_cluster_partitions_without_leader{instance="b",kind="topic"}', values: 0 0 0 2x2}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 3m, exp_samples: []}
      - expr: count without (alertstate, severity) (ALERTS{alertstate="firing"})
        eval_time: 4m
        exp_samples:
          - {labels: '{alertname="MillpondPartitionsWithoutLeader",kind="topic"}', value: 1}
  - name: replicas stay behind
    interval: 1m
    input_series:
      - {series: 'millpond_replicas_behind{instance="a"}', values: 1x20}
      - {series: 'millpond_replicas_behind{instance="b"}', values: 2x20}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 10m, exp_samples: []}
      - expr: count without (alertstate, severity) (ALERTS{alertstate="firing"})
        eval_time: 16m
        exp_samples:
          - {labels: '{alertname="MillpondReplicasBehind"}', value: 1}
  - name: one failover is not frequent, and three are
    interval: 1m
    input_series:
      - {series: 'millpond_elections_total{cause="no_leader"}', values: 0x4 500x9 501x9 502x9}
      - {series: 'millpond_elections_total{cause="handover"}', values: 0+10x34}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 14m, exp_samples: []}
      - expr: count without (alertstate, severity) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="MillpondFrequentElections"}', value: 1}
  - name: writes fail and slow down
    interval: 1m
    input_series:
      - {series: 'millpond_request_errors_total{operation="produce",code="disk_full"}', values: 0+5x20}
      - {series: 'millpond_request_errors_total{operation="produce",code="not_leader"}', values: 0+5x20}
      - {series: 'millpond_produce_duration_seconds_bucket{instance="a",le="1"}', values: 0+90x20}
      - {series: 'millpond_produce_duration_seconds_bucket{instance="a",le="2.5"}', values: 0+100x20}
      - {series: 'millpond_produce_duration_seconds_bucket{instance="a",le="+Inf"}', values: 0+100x20}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 3m, exp_samples: []}
      - expr: count without (alertstate, severity) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="MillpondProduceErrors",code="disk_full"}', value: 1}
          - {labels: '{alertname="MillpondSlowWrites",instance="a"}', value: 1}
  - name: a disk fills
    interval: 1m
    input_series:
      - {series: 'millpond_disk_free_bytes{instance="a"}', values: 1000-20x50}
      - {series: 'millpond_disk_reserve_bytes{instance="a"}', values: 256x50}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 20m, exp_samples: []}
      - expr: count without (alertstate, severity) (ALERTS{alertstate="firing"})
        eval_time: 45m
        exp_samples:
          - {labels: '{alertname="MillpondDiskFull",instance="a"}', value: 1}
          - {labels: '{alertname="MillpondDiskFilling",instance="a"}', value: 1}
  - name: the object store fails one broker, is too slow for another, and is catching up with a third
    interval: 1m
    input_series:
      - {series: 'millpond_store_failing{instance="a"}', values: 0x3 1x30}
      - {series: 'millpond_store_damaged_ranges{instance="a"}', values: 0x3 1x30}
      - {series: 'millpond_store_behind_seconds{instance="b"}', values: 0+60x33}
      - {series: 'millpond_store_backlog_bytes{instance="b"}', values: 0+1000x33}
      - {series: 'millpond_store_behind_seconds{instance="c"}', values: 0+60x33}
      - {series: 'millpond_store_backlog_bytes{instance="c"}', values: 99000-1000x33}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 3m, exp_samples: []}
      - expr: count without (alertstate, severity) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="MillpondStoreFailing",instance="a"}', value: 1}
          - {labels: '{alertname="MillpondStoreDamaged",instance="a"}', value: 1}
          - {labels: '{alertname="MillpondStoreBehind",instance="b"}', value: 1}
  - name: a disk goes bad
    interval: 1m
    input_series:
      - {series: 'millpond_replica_failures_total{instance="a"}', values: 0x3 1x5}
      - {series: 'millpond_damage_found_total{instance="a",part="tail"}', values: 0 1x8}
      - {series: 'millpond_damage_found_total{instance="a",part="entries"}', values: 0x3 1x5}
      - {series: 'millpond_repairs_total{instance="a",outcome="failed"}', values: 0x3 1x5}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 3m, exp_samples: []}
      - expr: count without (alertstate, severity) (ALERTS{alertstate="firing"})
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="MillpondReplicaFailing",instance="a"}', value: 1}
          - {labels: '{alertname="MillpondDamageFound",instance="a"}', value: 1}
          - {labels: '{alertname="MillpondRepairFailed",instance="a",outcome="failed"}', value: 1}
  - name: a conflict is kept, and then dealt with
    interval: 1m
    input_series:
      - {series: 'millpond_conflicts{instance="a"}', values: 0x2 1x2 0x2}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 2m, exp_samples: []}
      - expr: count without (alertstate, severity) (ALERTS{alertstate="firing"})
        eval_time: 4m
        exp_samples:
          - {labels: '{alertname="MillpondConflict",instance="a"}', value: 1}
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 7m, exp_samples: []}
  - name: a backup stops
    interval: 1m
    input_series:
      - {series: 'millpond_backup_restorable_timestamp_seconds', values: 60x70}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 50m, exp_samples: []}
      - expr: count without (alertstate, severity) (ALERTS{alertstate="firing"})
        eval_time: 70m
        exp_samples:
          - {labels: '{alertname="MillpondBackupStale"}', value: 1}
  - name: retention overtakes a stalled group
    interval: 1m
    input_series:
      - {series: 'millpond_group_overtaken_seconds{group="g"}', values: 3000-60x20}
      - {series: 'millpond_group_overtaken_seconds{group="long-ago"}', values: 0x20}
      - {series: 'millpond_group_lag_records{group="g",partition="0"}', values: 7x20}
      - {series: 'millpond_group_process_records_per_second{group="g"}', values: 0x20}
      - {series: 'millpond_group_lost_records{group="h"}', values: 0x9 30x10}
      - {series: 'millpond_lost_records_total{topic="t"}', values: 0x9 30x10}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 4m, exp_samples: []}
      - expr: count without (alertstate, severity) (ALERTS{alertstate="firing"})
        eval_time: 16m
        exp_samples:
          - {labels: '{alertname="MillpondGroupSoonOvertaken",group="g"}', value: 1}
          - {labels: '{alertname="MillpondGroupStalled",group="g"}', value: 1}
          - {labels: '{alertname="MillpondGroupOvertaken",group="h"}', value: 1}
          - {labels: '{alertname="MillpondRecordsLost",topic="t"}', value: 1}
  - name: a pipeline sets a record aside, and then no more
    interval: 1m
    input_series:
      - {series: 'millpond_pipeline_last_late_timestamp_seconds{pipeline="p",instance="a"}', values: _x5 300x5}
      - {series: 'millpond_pipeline_last_late_timestamp_seconds{pipeline="p",instance="b"}', values: _x10 300x60}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 4m, exp_samples: []}
      - expr: count without (alertstate, severity) (ALERTS{alertstate="firing"})
        eval_time: 11m
        exp_samples:
          - {labels: '{alertname="MillpondPipelineLateRecords",pipeline="p"}', value: 1}
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 66m, exp_samples: []}
  - name: a transaction stays open
    interval: 1m
    input_series:
      - {series: 'millpond_transaction_oldest_age_seconds', values: 0+60x20}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 14m, exp_samples: []}
      - expr: count without (alertstate, severity) (ALERTS{alertstate="firing"})
        eval_time: 18m
        exp_samples:
          - {labels: '{alertname="MillpondTransactionStuck"}', value: 1}
  - name: a certificate nears its end while logins fail
    interval: 1m
    input_series:
      - {series: 'millpond_certificate_expiry_timestamp_seconds{instance="a"}', values: 1210200x20}
      - {series: 'millpond_login_failures_total', values: 0+60x20}
      - {series: 'millpond_access_denials_total', values: 0x20}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 5m, exp_samples: []}
      - expr: count without (alertstate, severity) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="MillpondCertificateExpiring",instance="a"}', value: 1}
          - {labels: '{alertname="MillpondRefusals"}', value: 1}
