# Alerting rules for Prometheus, with the thresholds that a node has by default.
# They expect a cluster's nodes in one job whose name starts with "ringmq".
groups:
  - name: ringmq-nodes
    rules:
      - alert: RingMQCpuHigh
        expr: max by (job, instance) (rate(ringmq_shard_cpu_seconds_total[1m])) > 0.7
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has a shard at {{ $value | humanizePercentage }} of its core"
          description: Spread a hot shard's load over more partitions, send larger batches, or add cores or nodes.

      # Not resident memory, which caches fill by design.
      - alert: RingMQMemoryHigh
        expr: ringmq_memory_in_use_bytes / ringmq_memory_budget_bytes > 0.8 or ringmq_memory_share_used_ratio > 0.8
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.instance }} uses {{ $value | humanizePercentage }} of its
            memory{{ with $labels.share }} for {{ . }}{{ end }}
          description: Raise --memory or add nodes before clients are refused.

      - alert: RingMQDiskFilling
        expr: 1 - ringmq_disk_free_bytes / ringmq_disk_size_bytes > 0.85
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.directory }} on {{ $labels.instance }} is {{ $value | humanizePercentage }} full"
          description: Shorten retention, delete topics or add space. Produces are refused at the watermark.

      - alert: RingMQDirectoryOffline
        expr: ringmq_directory_online == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.directory }} on {{ $labels.instance }} is offline"
          description: The node's log says why. Replace the disk and restart the node.

      # Silent until a node is given alerts.write.capacity.bytes.per.second or its like for messages.
      - alert: RingMQWriteRateHigh
        expr: >-
          sum without (shard) (rate(ringmq_received_bytes_total[1m]))
            / ringmq_write_capacity_bytes_per_second > 0.8
          or sum without (shard) (rate(ringmq_received_messages_total[1m]))
            / ringmq_write_capacity_messages_per_second > 0.8
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} takes {{ $value | humanizePercentage }} of its stated write capacity"
          description: Add nodes, or limit producers with quotas.

      - alert: RingMQCertificateExpiring
        expr: ringmq_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has a certificate with less than 14 days left"
          description: Replace its files. The node loads them without a restart.

      # The one alert that a node cannot raise about itself.
      - alert: RingMQUnreachable
        expr: up{job=~"ringmq.*"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes"
          description: Check that it runs, and that Prometheus may log in and describe the cluster.

  # The node that reports these can change, so the rules drop `instance`.
  - name: ringmq-cluster
    rules:
      - alert: RingMQConsumerBehindInTime
        expr: max by (job, group) (ringmq_group_lag_seconds or label_replace(ringmq_queue_lag_seconds, "group", "$1", "queue", "(.*)")) > 5
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Group or queue {{ $labels.group }} is {{ $value | humanizeDuration }} behind"
          description: See `ringmq group describe` or `ringmq queue describe`. Restart or add consumers, or delete an unused group.

      # "(other)" is a sum, of groups that are each less far behind than those with names.
      - alert: RingMQConsumerBehindInMessages
        expr: max by (job, group) (ringmq_group_lag_messages{group!="(other)"} or label_replace(ringmq_queue_ready_messages{queue!="(other)"}, "group", "$1", "queue", "(.*)")) > 100000
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Group or queue {{ $labels.group }} is {{ $value | humanize }} messages behind"
          description: See `ringmq group describe` or `ringmq queue describe`. Add consumers, or skip ahead with `ringmq group reset`.

      - alert: RingMQPartitionsLeaderless
        expr: max by (job) (ringmq_cluster_leaderless_partitions) > 0
        for: 15s
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} partitions have no leader"
          description: Find them with `ringmq cluster status`. Start the nodes that are down, or see `ringmq cluster recover`.

      - alert: RingMQPartitionsUnderReplicated
        expr: max by (job) (ringmq_cluster_under_replicated_partitions) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} partitions are short of replicas"
          description: Find them with `ringmq cluster status`. Start the nodes that are down, or look for a slow disk or link.

      - alert: RingMQNodeDown
        expr: min by (job, node_id) (ringmq_cluster_node_up) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Node {{ $labels.node_id }} is down"
          description: Start it, or if it is gone for good, `ringmq cluster remove` it.

      - alert: RingMQTransactionStuck
        expr: max by (job) (ringmq_oldest_transaction_age_seconds) > 60
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "A transaction has held readers back for {{ $value | humanizeDuration }}"
          description: Find it with `ringmq transaction list`. Mend its producer, or `ringmq transaction abort` it.
