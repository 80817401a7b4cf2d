# For `promtool test rules`: a cluster on which all is well, and one on which every alert is due.
rule_files: [../../deploy/alerts.yaml]

tests:
  - name: all is well
    interval: 1m
    input_series:
      - {series: 'up{job="dibs"}', values: 1x130}
      - {series: dibs_commit_failures_total, values: 3x130}
      - {series: dibs_store_size_bytes, values: 1000000x130}
      - {series: dibs_store_free_bytes, values: 9000000000x130}
      - {series: 'dibs_node_unhealthy{node="a", state="drained"}', values: 1x130}
      - {series: 'dibs_nodes{state="up"}', values: 9x130}
      - {series: 'dibs_nodes{state="drained"}', values: 1x130}
      - {series: 'dibs_queue_longest_wait_seconds{queue="q"}', values: 600x130}
      - {series: 'dibs_queue_requested_gpus{queue="q"}', values: 0x130}
      - {series: 'dibs_queue_used_gpus{queue="q"}', values: 0x130}
      - {series: 'dibs_evictions_total{queue="q"}', values: 0+1x130}
      - {series: 'dibs_round_duration_seconds_bucket{le="1.0"}', values: 0+100x130}
      - {series: 'dibs_round_duration_seconds_bucket{le="+Inf"}', values: 0+100x130}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 125m, exp_samples: []}

  - name: all is wrong
    interval: 1m
    input_series:
      - {series: 'up{job="dibs"}', values: 0x130}
      - {series: dibs_commit_failures_total, values: 0+1x130}
      - {series: dibs_store_size_bytes, values: 1000000x130}
      - {series: dibs_store_free_bytes, values: 9000000x130}
      - {series: 'dibs_node_unhealthy{node="a", state="silent"}', values: 1x130}
      - {series: 'dibs_nodes{state="up"}', values: 1x130}
      - {series: 'dibs_nodes{state="silent"}', values: 1x130}
      - {series: 'dibs_queue_longest_wait_seconds{queue="q"}', values: 50000x130}
      - {series: 'dibs_queue_requested_gpus{queue="q"}', values: 8x130}
      - {series: 'dibs_queue_used_gpus{queue="q"}', values: 0x130}
      - {series: 'dibs_evictions_total{queue="q"}', values: 0+50x130}
      - {series: 'dibs_round_duration_seconds_bucket{le="1.0"}', values: 0+50x130}
      - {series: 'dibs_round_duration_seconds_bucket{le="2.5"}', values: 0+100x130}
      - {series: 'dibs_round_duration_seconds_bucket{le="+Inf"}', values: 0+100x130}
    promql_expr_test:
      - expr: count(count by (alertname) (ALERTS{alertstate="firing"}))
        eval_time: 125m
        exp_samples: [{labels: "{}", value: 9}]
    alert_rule_test:
      - alertname: DibsNodeUnhealthy
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, node: a, state: silent}
            exp_annotations: {summary: "Node a is silent, and takes no work."}
