# Example alert rules for Prometheus. They expect the scrape job to be called dibs, as in prometheus.yaml.
groups:
  - name: dibs
    rules:
      - alert: DibsCoordinatorDown
        expr: up{job="dibs"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The coordinator at {{ $labels.instance }} cannot be scraped. If it is down, no task starts.

      - alert: DibsCannotSave
        expr: increase(dibs_commit_failures_total[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: The coordinator could not save a change. Its log says why.

      - alert: DibsStoreDiskLow
        expr: dibs_store_free_bytes < 2 * dibs_store_size_bytes + 1024 ^ 3
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The store's disk has {{ $value | humanize1024 }}B free. Free some, or set keep_history.

      - alert: DibsNodeUnhealthy
        expr: dibs_node_unhealthy{state=~"silent|disk-full|mem-short"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Node {{ $labels.node }} is {{ $labels.state }}, and takes no work.

      - alert: DibsManyNodesOut
        expr: sum without (state) (dibs_nodes{state!="up"}) / sum without (state) (dibs_nodes) > 0.25
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the nodes take no work."

      - alert: DibsQueueStarved
        expr: dibs_queue_longest_wait_seconds > 12 * 3600
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Jobs in queue {{ $labels.queue }} have had no start for {{ $value | humanizeDuration }}. See dibs why.

      - alert: DibsGpusIdle
        expr: dibs_queue_used_gpus / (dibs_queue_requested_gpus >= 1) < 0.1
        for: 2h
        labels: {severity: info}
        annotations:
          summary: Queue {{ $labels.queue }} uses {{ $value | humanizePercentage }} of the GPUs that it holds.

      - alert: DibsEvictionStorm
        expr: rate(dibs_evictions_total[15m]) * 60 > 10
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Queue {{ $labels.queue }} loses {{ $value | humanize }} tasks a minute to evictions.

      - alert: DibsSlowRounds
        expr: histogram_quantile(0.99, rate(dibs_round_duration_seconds_bucket[10m])) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Scheduling rounds take over a second, which delays every request.
