# Example alerts for Prometheus. They assume one cluster to a scrape job; docs/monitoring.md has the metrics.
groups:
  - name: millpond-availability
    rules:
      - alert: MillpondBrokerDown
        expr: up{job=~"millpond.*"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped. Start it, or check the scrape's password and CA."
      - alert: MillpondBrokerUnreachable
        expr: max by (job) (millpond_cluster_brokers - millpond_cluster_brokers_alive) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Some brokers cannot reach others. `client cluster status` names them: bring them back, or decommission them."
      - alert: MillpondPartitionsWithoutLeader
        # The least over the brokers, since one that is cut off sees no leader anywhere.
        expr: min by (job, kind) (millpond_cluster_partitions_without_leader) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} {{ $labels.kind }} partitions have no leader. Bring back a majority of their replicas; `client cluster status` names them."
      - alert: MillpondReplicasBehind
        expr: sum by (job) (millpond_replicas_behind) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} replicas are not in sync, so fewer failures are tolerated. Find their broker with `client cluster status`, and check its disk and network."
      - alert: MillpondFrequentElections
        # On three separate occasions, since one broker's failure causes many elections at once.
        expr: count_over_time((sum by (job) (increase(millpond_elections_total{cause="no_leader"}[2m])) > 0)[30m:2m]) >= 3
        labels: {severity: warning}
        annotations:
          summary: "Leaders keep being lost. Look in the logs for brokers that become unreachable, and check their network, CPU and disks."
      - alert: MillpondProduceErrors
        expr: sum by (job, code) (rate(millpond_request_errors_total{operation="produce", code=~"unavailable|outcome_unknown|disk_full"}[2m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Writes keep failing with {{ $labels.code }}. Check `client cluster status` and the brokers' disks."
      - alert: MillpondSlowWrites
        expr: histogram_quantile(0.99, rate(millpond_produce_duration_seconds_bucket[5m])) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Writes to {{ $labels.instance }} take over a second to commit. Compare millpond_fsync_duration_seconds across the brokers to find a slow disk."

  - name: millpond-storage
    rules:
      - alert: MillpondDiskFull
        expr: millpond_disk_free_bytes < millpond_disk_reserve_bytes
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is nearly full, and leads no writes. Add space, or trim or delete a topic; millpond_topic_disk_bytes shows the largest."
      - alert: MillpondDiskFilling
        expr: predict_linear(millpond_disk_free_bytes[1h], 6 * 3600) < millpond_disk_reserve_bytes
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The disk of {{ $labels.instance }} will be full within 6 hours. Add space or set a retention, and look for a hold or a protected group that keeps records."
      - alert: MillpondStoreFailing
        expr: millpond_store_failing > 0 or millpond_store_contested > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot store or delete objects, so its disk or the object store fills up. 'client cluster status' has the cause."
      - alert: MillpondStoreBehind
        expr: millpond_store_behind_seconds > 600 and deriv(millpond_store_backlog_bytes[10m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The object store takes records more slowly than {{ $labels.instance }} gets them, and the disks hold the difference."
      - alert: MillpondStoreDamaged
        expr: millpond_store_damaged_ranges > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The object store has lost records. 'client cluster status' names the offsets and the objects: put those back, or restore the topic from a backup."
      - alert: MillpondReplicaFailing
        expr: sum without (kind) (millpond_replicas_stopped) > 0 or increase(millpond_replica_failures_total[5m]) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Replicas on {{ $labels.instance }} have stopped. Its log has the cause; if that is the disk, replace it."
      - alert: MillpondDamageFound
        # A damaged tail is left out: a power cut leaves those on a sound disk.
        expr: sum without (part) (increase(millpond_damage_found_total{part!="tail"}[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has found damaged data. It repairs what it can; check the disk, and replace it if this recurs."
      - alert: MillpondRepairFailed
        expr: increase(millpond_repairs_total{outcome="failed"}[1h]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} could not repair damaged records. Bring back the other replicas, or restore the topic from a backup."
      - alert: MillpondConflict
        expr: millpond_conflicts > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} holds records that may have been acknowledged and that the cluster lost, after a data directory was rolled back or cut short. Save them from its conflicts folder, then empty that."
      - alert: MillpondBackupStale
        # For a backup that follows the cluster. With scheduled runs, allow for their interval.
        expr: time() - max by (job) (max_over_time(millpond_backup_restorable_timestamp_seconds[1h])) > 3600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A restore would lose over an hour. Check that `client backup run` is running, and read `client backup status`."

  - name: millpond-consumers
    rules:
      - alert: MillpondRecordsLost
        expr: sum by (job, topic) (increase(millpond_lost_records_total[15m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "A reader of {{ $labels.topic }} asked for records that had been removed. Restore them from a backup if they matter, and lengthen the retention or set protect.groups."
      - alert: MillpondGroupOvertaken
        expr: max by (job, group) (millpond_group_lost_records) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} records were removed before group {{ $labels.group }} read them. Restore them or seek the group past them; delete the group if it is unused."
      - alert: MillpondGroupSoonOvertaken
        expr: min by (job, group) (millpond_group_overtaken_seconds) < 3600 > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Retention will overtake group {{ $labels.group }} within an hour. Add consumers, lengthen the retention, or set protect.groups."
      - alert: MillpondGroupStalled
        expr: sum by (job, group) (millpond_group_lag_records) > 0 and max by (job, group) (millpond_group_process_records_per_second) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.group }} is {{ $value }} offsets behind and commits nothing. Check its members with `client group describe`."
      - alert: MillpondPipelineLateRecords
        # By the time, since increase() misses a count whose series begins above 0, as on a new leader.
        expr: time() - max by (job, pipeline) (millpond_pipeline_last_late_timestamp_seconds) < 3600
        labels: {severity: warning}
        annotations:
          summary: "The results of pipeline {{ $labels.pipeline }} lack records that came too late. `client pipeline describe` names the topic that has them; raise ReviseFor or MaxStateBytes, and reset it to count them."
      - alert: MillpondTransactionStuck
        expr: max by (job) (millpond_transaction_oldest_age_seconds) > 900
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "A transaction has held up readers for over 15 minutes. Find it with `client txn list`, and end it with `client txn abort`."

  - name: millpond-security
    rules:
      - alert: MillpondCertificateExpiring
        expr: millpond_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        labels: {severity: warning}
        annotations:
          summary: "The certificate of {{ $labels.instance }} expires within 14 days. Replace its files; no restart is needed."
      - alert: MillpondRefusals
        expr: sum by (job) (rate(millpond_login_failures_total[5m]) + rate(millpond_access_denials_total[5m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Logins or requests keep being refused. Look for a client with an old password or a missing ACL, or for someone guessing."
