# Alerts for Prometheus. They expect the scrape job to be named strandline.
groups:
  - name: strandline
    rules:
      - alert: StrandlineNodeDown
        expr: up{job="strandline"} == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} does not answer."}
      - alert: StrandlineNotReady
        expr: strandline_ready == 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} serves no clients; /ready says why."}
      - alert: StrandlinePartitionsOffline
        expr: strandline_offline_partitions > 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "Node {{ $labels.node }} sees partitions without a leader; strandline describe says why."}
      - alert: StrandlineUnderMinIsr
        expr: strandline_under_min_isr_partitions > 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "Node {{ $labels.node }} leads partitions that cannot commit."}
      - alert: StrandlineUnderReplicated
        expr: strandline_under_replicated_partitions > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Node {{ $labels.node }} leads partitions with a replica out of sync."}
      - alert: StrandlineReplicasDamaged
        expr: strandline_damaged_replicas > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Node {{ $labels.node }} has replicas that it has not repaired."}
      - alert: StrandlineDiskOffline
        expr: strandline_disk_offline == 1
        labels: {severity: critical}
        annotations: {summary: "Disk {{ $labels.disk }} of node {{ $labels.node }} has failed."}
      - alert: StrandlineDiskFilling
        expr: strandline_disk_free_bytes / strandline_disk_size_bytes < 0.15
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Disk {{ $labels.disk }} of node {{ $labels.node }} is over 85% full."}
      - alert: StrandlineSlowSyncs
        expr: histogram_quantile(0.99, rate(strandline_sync_duration_seconds_bucket[5m])) > 0.5
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The disk of node {{ $labels.node }} takes over 500 ms for one sync in a hundred."}
      - alert: StrandlineStoreUnreachable
        expr: strandline_metadata_store_up == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "Node {{ $labels.node }} cannot reach etcd."}
      - alert: StrandlineStoreAlarm
        expr: strandline_metadata_store_alarm == 1
        labels: {severity: critical}
        annotations: {summary: "etcd has an alarm, as node {{ $labels.node }} sees it."}
      - alert: StrandlineGroupFallingBehind
        expr: strandline_group_lag_offsets > 10000 and deriv(strandline_group_lag_offsets[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Group {{ $labels.group }} is falling behind on {{ $labels.topic }}."}
      - alert: StrandlineLoginsFailing
        expr: rate(strandline_client_login_failures_total[5m]) > 1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Node {{ $labels.node }} refuses over one login a second."}
      - alert: StrandlineCertificateExpiring
        expr: strandline_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        labels: {severity: warning}
        annotations: {summary: "The certificate in {{ $labels.setting }} expires within 14 days."}
