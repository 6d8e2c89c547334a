# For `promtool test rules`. Each alert is silent at first, and fires once its fault has lasted.
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="strandline",instance="a"}', values: 1x4 0x20}
    alert_rule_test:
      - {eval_time: 4m, alertname: StrandlineNodeDown}
      - eval_time: 20m
        alertname: StrandlineNodeDown
        exp_alerts:
          - exp_labels: {severity: critical, job: "strandline", instance: "a"}
            exp_annotations: {summary: "a does not answer."}
  - interval: 1m
    input_series:
      - {series: 'strandline_ready{instance="a"}', values: 1x4 0x20}
    alert_rule_test:
      - {eval_time: 4m, alertname: StrandlineNotReady}
      - eval_time: 20m
        alertname: StrandlineNotReady
        exp_alerts:
          - exp_labels: {severity: critical, instance: "a"}
            exp_annotations: {summary: "a serves no clients; /ready says why."}
  - interval: 1m
    input_series:
      - {series: 'strandline_offline_partitions{node="1"}', values: 0x4 1x20}
    alert_rule_test:
      - {eval_time: 4m, alertname: StrandlinePartitionsOffline}
      - eval_time: 20m
        alertname: StrandlinePartitionsOffline
        exp_alerts:
          - exp_labels: {severity: critical, node: "1"}
            exp_annotations: {summary: "Node 1 sees partitions without a leader; strandline describe says why."}
  - interval: 1m
    input_series:
      - {series: 'strandline_under_min_isr_partitions{node="1"}', values: 0x4 1x20}
    alert_rule_test:
      - {eval_time: 4m, alertname: StrandlineUnderMinIsr}
      - eval_time: 20m
        alertname: StrandlineUnderMinIsr
        exp_alerts:
          - exp_labels: {severity: critical, node: "1"}
            exp_annotations: {summary: "Node 1 leads partitions that cannot commit."}
  - interval: 1m
    input_series:
      - {series: 'strandline_under_replicated_partitions{node="1"}', values: 0x4 1x20}
    alert_rule_test:
      - {eval_time: 4m, alertname: StrandlineUnderReplicated}
      - eval_time: 20m
        alertname: StrandlineUnderReplicated
        exp_alerts:
          - exp_labels: {severity: warning, node: "1"}
            exp_annotations: {summary: "Node 1 leads partitions with a replica out of sync."}
  - interval: 1m
    input_series:
      - {series: 'strandline_damaged_replicas{node="1"}', values: 0x4 1x20}
    alert_rule_test:
      - {eval_time: 4m, alertname: StrandlineReplicasDamaged}
      - eval_time: 20m
        alertname: StrandlineReplicasDamaged
        exp_alerts:
          - exp_labels: {severity: warning, node: "1"}
            exp_annotations: {summary: "Node 1 has replicas that it has not repaired."}
  - interval: 1m
    input_series:
      - {series: 'strandline_disk_offline{node="1",disk="0"}', values: 0x4 1x20}
    alert_rule_test:
      - {eval_time: 4m, alertname: StrandlineDiskOffline}
      - eval_time: 20m
        alertname: StrandlineDiskOffline
        exp_alerts:
          - exp_labels: {severity: critical, node: "1", disk: "0"}
            exp_annotations: {summary: "Disk 0 of node 1 has failed."}
  - interval: 1m
    input_series:
      - {series: 'strandline_disk_free_bytes{node="1",disk="0"}', values: 20x4 10x20}
      - {series: 'strandline_disk_size_bytes{node="1",disk="0"}', values: 100x25}
    alert_rule_test:
      - {eval_time: 4m, alertname: StrandlineDiskFilling}
      - eval_time: 20m
        alertname: StrandlineDiskFilling
        exp_alerts:
          - exp_labels: {severity: warning, node: "1", disk: "0"}
            exp_annotations: {summary: "Disk 0 of node 1 is over 85% full."}
  - interval: 1m
    input_series:
      - {series: 'strandline_sync_duration_seconds_bucket{node="1",le="0.256"}', values: 0+100x4 400x20}
      - {series: 'strandline_sync_duration_seconds_bucket{node="1",le="1.024"}', values: 0+100x25}
      - {series: 'strandline_sync_duration_seconds_bucket{node="1",le="+Inf"}', values: 0+100x25}
    alert_rule_test:
      - {eval_time: 4m, alertname: StrandlineSlowSyncs}
      - eval_time: 20m
        alertname: StrandlineSlowSyncs
        exp_alerts:
          - exp_labels: {severity: warning, node: "1"}
            exp_annotations: {summary: "The disk of node 1 takes over 500 ms for one sync in a hundred."}
  - interval: 1m
    input_series:
      - {series: 'strandline_metadata_store_up{node="1"}', values: 1x4 0x20}
    alert_rule_test:
      - {eval_time: 4m, alertname: StrandlineStoreUnreachable}
      - eval_time: 20m
        alertname: StrandlineStoreUnreachable
        exp_alerts:
          - exp_labels: {severity: critical, node: "1"}
            exp_annotations: {summary: "Node 1 cannot reach etcd."}
  - interval: 1m
    input_series:
      - {series: 'strandline_metadata_store_alarm{node="1"}', values: 0x4 1x20}
    alert_rule_test:
      - {eval_time: 4m, alertname: StrandlineStoreAlarm}
      - eval_time: 20m
        alertname: StrandlineStoreAlarm
        exp_alerts:
          - exp_labels: {severity: critical, node: "1"}
            exp_annotations: {summary: "etcd has an alarm, as node 1 sees it."}
  - interval: 1m
    input_series:
      - {series: 'strandline_group_lag_offsets{group="g",topic="t"}', values: 20000x4 21000+1000x20}
    alert_rule_test:
      - {eval_time: 4m, alertname: StrandlineGroupFallingBehind}
      - eval_time: 20m
        alertname: StrandlineGroupFallingBehind
        exp_alerts:
          - exp_labels: {severity: warning, group: "g", topic: "t"}
            exp_annotations: {summary: "Group g is falling behind on t."}
  - interval: 1m
    input_series:
      - {series: 'strandline_client_login_failures_total{node="1"}', values: 0+1x4 600+600x20}
    alert_rule_test:
      - {eval_time: 4m, alertname: StrandlineLoginsFailing}
      - eval_time: 20m
        alertname: StrandlineLoginsFailing
        exp_alerts:
          - exp_labels: {severity: warning, node: "1"}
            exp_annotations: {summary: "Node 1 refuses over one login a second."}
  - interval: 1m
    input_series:
      - {series: 'strandline_certificate_expiry_timestamp_seconds{setting="a"}', values: 1210200x25}
    alert_rule_test:
      - {eval_time: 4m, alertname: StrandlineCertificateExpiring}
      - eval_time: 20m
        alertname: StrandlineCertificateExpiring
        exp_alerts:
          - exp_labels: {severity: warning, setting: "a"}
            exp_annotations: {summary: "The certificate in a expires within 14 days."}
