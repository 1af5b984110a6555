# Run with `promtool test rules monitoring/rules.test.yml`.
rule_files: [rules.yml]
evaluation_interval: 15s
tests:
  - name: one hot shard fires after five minutes, and a node at 60% does not
    interval: 15s
    input_series:
      - series: 'ringmq_shard_cpu_seconds_total{job="ringmq", instance="a", shard="0"}'
        values: 0+12x40
      - series: 'ringmq_shard_cpu_seconds_total{job="ringmq", instance="a", shard="1"}'
        values: 0+0x40
      - series: 'ringmq_shard_cpu_seconds_total{job="ringmq", instance="b", shard="0"}'
        values: 0+9x40
    alert_rule_test:
      - {eval_time: 5m, alertname: RingMQCpuHigh, exp_alerts: []}
      - eval_time: 7m
        alertname: RingMQCpuHigh
        exp_alerts:
          - exp_labels: {severity: warning, job: ringmq, instance: a}
            exp_annotations:
              summary: a has a shard at 80% of its core
              description: Spread a hot shard's load over more partitions, send larger batches, or add cores or nodes.

  - name: memory in use and full shares count, and caches do not
    interval: 15s
    input_series:
      - series: 'ringmq_memory_budget_bytes{job="ringmq", instance="a"}'
        values: 100+0x10
      - series: 'ringmq_memory_in_use_bytes{job="ringmq", instance="a"}'
        values: 90+0x10
      - series: 'ringmq_memory_budget_bytes{job="ringmq", instance="b"}'
        values: 100+0x10
      - series: 'ringmq_memory_in_use_bytes{job="ringmq", instance="b"}'
        values: 80+0x10
      - series: 'process_resident_memory_bytes{job="ringmq", instance="b"}'
        values: 100+0x10
      - series: 'ringmq_memory_share_used_ratio{job="ringmq", instance="a", share="groups"}'
        values: 0.85+0x10
      - series: 'ringmq_memory_share_used_ratio{job="ringmq", instance="b", share="groups"}'
        values: 0.8+0x10
    alert_rule_test:
      - {eval_time: 30s, alertname: RingMQMemoryHigh, exp_alerts: []}
      - eval_time: 2m
        alertname: RingMQMemoryHigh
        exp_alerts:
          - exp_labels: {severity: warning, job: ringmq, instance: a}
            exp_annotations:
              summary: a uses 90% of its memory
              description: Raise --memory or add nodes before clients are refused.
          - exp_labels: {severity: warning, job: ringmq, instance: a, share: groups}
            exp_annotations:
              summary: a uses 85% of its memory for groups
              description: Raise --memory or add nodes before clients are refused.

  - name: a disk fires above 85% and clears, and an offline directory fires
    interval: 15s
    input_series:
      - series: 'ringmq_disk_size_bytes{job="ringmq", instance="a", directory="/d"}'
        values: 100+0x20
      - series: 'ringmq_disk_free_bytes{job="ringmq", instance="a", directory="/d"}'
        values: 14+0x10 16+0x10
      - series: 'ringmq_directory_online{job="ringmq", instance="a", directory="/d"}'
        values: 1+0x20
      - series: 'ringmq_directory_online{job="ringmq", instance="a", directory="/e"}'
        values: 0+0x20
    alert_rule_test:
      - eval_time: 2m
        alertname: RingMQDiskFilling
        exp_alerts:
          - exp_labels: {severity: critical, job: ringmq, instance: a, directory: /d}
            exp_annotations:
              summary: /d on a is 86% full
              description: Shorten retention, delete topics or add space. Produces are refused at the watermark.
      - {eval_time: 4m, alertname: RingMQDiskFilling, exp_alerts: []}
      - eval_time: 2m
        alertname: RingMQDirectoryOffline
        exp_alerts:
          - exp_labels: {severity: critical, job: ringmq, instance: a, directory: /e}
            exp_annotations:
              summary: /e on a is offline
              description: The node's log says why. Replace the disk and restart the node.

  - name: the write rate is summed over shards, and needs a stated capacity
    interval: 15s
    input_series:
      - series: 'ringmq_received_bytes_total{job="ringmq", instance="a", shard="0"}'
        values: 0+675x20
      - series: 'ringmq_received_bytes_total{job="ringmq", instance="a", shard="1"}'
        values: 0+675x20
      - series: 'ringmq_write_capacity_bytes_per_second{job="ringmq", instance="a"}'
        values: 100+0x20
      - series: 'ringmq_received_bytes_total{job="ringmq", instance="b", shard="0"}'
        values: 0+1125x20
      - series: 'ringmq_write_capacity_bytes_per_second{job="ringmq", instance="b"}'
        values: 100+0x20
      - series: 'ringmq_received_messages_total{job="ringmq", instance="b", shard="0"}'
        values: 0+150x20
      - series: 'ringmq_write_capacity_messages_per_second{job="ringmq", instance="b"}'
        values: 10+0x20
      - series: 'ringmq_received_bytes_total{job="ringmq", instance="c", shard="0"}'
        values: 0+99999x20
    alert_rule_test:
      - eval_time: 4m
        alertname: RingMQWriteRateHigh
        exp_alerts:
          - exp_labels: {severity: warning, job: ringmq, instance: a}
            exp_annotations:
              summary: a takes 90% of its stated write capacity
              description: Add nodes, or limit producers with quotas.
          - exp_labels: {severity: warning, job: ringmq, instance: b}
            exp_annotations:
              summary: b takes 100% of its stated write capacity
              description: Add nodes, or limit producers with quotas.

  - name: a certificate fires in its last 14 days
    interval: 15s
    input_series:
      - series: 'ringmq_certificate_expiry_timestamp_seconds{job="ringmq", instance="a"}'
        values: 1209000+0x10
      - series: 'ringmq_certificate_expiry_timestamp_seconds{job="ringmq", instance="b"}'
        values: 1210000+0x10
    alert_rule_test:
      - eval_time: 2m
        alertname: RingMQCertificateExpiring
        exp_alerts:
          - exp_labels: {severity: warning, job: ringmq, instance: a}
            exp_annotations:
              summary: a has a certificate with less than 14 days left
              description: Replace its files. The node loads them without a restart.

  - name: only nodes of RingMQ are reported as unreachable
    interval: 15s
    input_series:
      - series: 'up{job="ringmq", instance="a"}'
        values: 0+0x10
      - series: 'up{job="ringmq", instance="b"}'
        values: 1+0x10
      - series: 'up{job="web", instance="c"}'
        values: 0+0x10
    alert_rule_test:
      - eval_time: 2m
        alertname: RingMQUnreachable
        exp_alerts:
          - exp_labels: {severity: critical, job: ringmq, instance: a}
            exp_annotations:
              summary: a does not answer scrapes
              description: Check that it runs, and that Prometheus may log in and describe the cluster.

  - name: a stalled group stays firing when its coordinator moves, and one that only commits late does not fire
    interval: 15s
    input_series:
      - series: 'ringmq_group_lag_seconds{job="ringmq", instance="a", group="stalled"}'
        values: 0+15x7 stale
      - series: 'ringmq_group_lag_seconds{job="ringmq", instance="b", group="stalled"}'
        values: _x8 120+15x4 0+0x8
      - series: 'ringmq_group_lag_seconds{job="ringmq", instance="a", group="live"}'
        values: 6 1 6 6 2 6 6 6 0 6 6 3
    alert_rule_test:
      - {eval_time: 1m, alertname: RingMQConsumerBehindInTime, exp_alerts: []}
      - eval_time: 2m
        alertname: RingMQConsumerBehindInTime
        exp_alerts:
          - exp_labels: {severity: warning, job: ringmq, group: stalled}
            exp_annotations:
              summary: Group or queue stalled is 2m 0s behind
              description: See `ringmq group describe` or `ringmq queue describe`. Restart or add consumers, or delete an unused group.
      - {eval_time: 4m, alertname: RingMQConsumerBehindInTime, exp_alerts: []}

  - name: a group fires above 100,000 messages, and the sum of the rest does not
    interval: 15s
    input_series:
      - series: 'ringmq_group_lag_messages{job="ringmq", instance="a", group="far"}'
        values: 150000+0x10
      - series: 'ringmq_group_lag_messages{job="ringmq", instance="a", group="near"}'
        values: 100000+0x10
      - series: 'ringmq_group_lag_messages{job="ringmq", instance="a", group="(other)"}'
        values: 900000+0x10
      - series: 'ringmq_queue_ready_messages{job="ringmq", instance="a", queue="/jobs", kind="queue"}'
        values: 200000+0x10
    alert_rule_test:
      - eval_time: 2m
        alertname: RingMQConsumerBehindInMessages
        exp_alerts:
          - exp_labels: {severity: warning, job: ringmq, group: /jobs}
            exp_annotations:
              summary: Group or queue /jobs is 200k messages behind
              description: See `ringmq group describe` or `ringmq queue describe`. Add consumers, or skip ahead with `ringmq group reset`.
          - exp_labels: {severity: warning, job: ringmq, group: far}
            exp_annotations:
              summary: Group or queue far is 150k messages behind
              description: See `ringmq group describe` or `ringmq queue describe`. Add consumers, or skip ahead with `ringmq group reset`.

  - name: an election does not fire, and a dead node does
    interval: 15s
    input_series:
      - series: 'ringmq_cluster_leaderless_partitions{job="ringmq", instance="a"}'
        values: 0 9 0 0 2+0x10
      - series: 'ringmq_cluster_under_replicated_partitions{job="ringmq", instance="a"}'
        values: 0 9 0 0 7+0x10
      - series: 'ringmq_cluster_node_up{job="ringmq", instance="a", node_id="1"}'
        values: 1+0x14
      - series: 'ringmq_cluster_node_up{job="ringmq", instance="a", node_id="2"}'
        values: 1 0 1 1 0+0x10
    alert_rule_test:
      - {eval_time: 15s, alertname: RingMQPartitionsLeaderless, exp_alerts: []}
      - eval_time: 75s
        alertname: RingMQPartitionsLeaderless
        exp_alerts:
          - exp_labels: {severity: critical, job: ringmq}
            exp_annotations:
              summary: 2 partitions have no leader
              description: Find them with `ringmq cluster status`. Start the nodes that are down, or see `ringmq cluster recover`.
      - {eval_time: 75s, alertname: RingMQPartitionsUnderReplicated, exp_alerts: []}
      - eval_time: 2m
        alertname: RingMQPartitionsUnderReplicated
        exp_alerts:
          - exp_labels: {severity: warning, job: ringmq}
            exp_annotations:
              summary: 7 partitions are short of replicas
              description: Find them with `ringmq cluster status`. Start the nodes that are down, or look for a slow disk or link.
      - eval_time: 2m
        alertname: RingMQNodeDown
        exp_alerts:
          - exp_labels: {severity: critical, job: ringmq, node_id: 2}
            exp_annotations:
              summary: Node 2 is down
              description: Start it, or if it is gone for good, `ringmq cluster remove` it.

  - name: a transaction fires once it has been open for long
    interval: 15s
    input_series:
      - series: 'ringmq_oldest_transaction_age_seconds{job="ringmq", instance="a"}'
        values: 0+15x20
      - series: 'ringmq_oldest_transaction_age_seconds{job="ringmq", instance="b"}'
        values: 1+0x20
    alert_rule_test:
      - {eval_time: 2m, alertname: RingMQTransactionStuck, exp_alerts: []}
      - eval_time: 3m
        alertname: RingMQTransactionStuck
        exp_alerts:
          - exp_labels: {severity: warning, job: ringmq}
            exp_annotations:
              summary: A transaction has held readers back for 3m 0s
              description: Find it with `ringmq transaction list`. Mend its producer, or `ringmq transaction abort` it.
