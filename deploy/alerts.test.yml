# Each test runs every rule for an hour, and lists all that is firing by then. The instances whose
# names start with "bad" must fire, and the others must stay quiet.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - interval: 1m
    input_series:
      - series: up{instance="bad", job="qdispatch"}
        values: 1x54 0x5
      - series: up{instance="restarted", job="qdispatch"}
        values: 1x59 0
      - series: up{instance="other", job="other"}
        values: 0x60
    promql_expr_test:
      - expr: &firing count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="QdispatchDown", instance="bad"}', value: 1}

  - interval: 1m
    input_series:
      - series: dispatch_agent_requests_total{instance="bad", outcome="error"}
        values: 0+60x60
      - series: dispatch_agent_requests_total{instance="steady", outcome="error"}
        values: 5x60
      - series: dispatch_agent_requests_total{instance="one_burst", outcome="error"}
        values: 0x54 9x5
      - series: dispatch_agent_requests_total{instance="steady", outcome="ok"}
        values: 0+60x60
    promql_expr_test:
      - expr: *firing
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="QdispatchAgentErrors", instance="bad"}', value: 1}

  - interval: 1m
    input_series:
      - series: dispatch_check_ins_total{instance="bad", outcome="bypass"}
        values: 0+60x60
      - series: dispatch_check_ins_total{instance="steady", outcome="bypass"}
        values: 5x60
      - series: dispatch_check_ins_total{instance="one_burst", outcome="bypass"}
        values: 0x54 9x5
      - series: dispatch_check_ins_total{instance="steady", outcome="hit"}
        values: 0+60x60
      - series: dispatch_repair_lag_seconds{instance="bad_catch_up", pass="catch_up"}
        values: 6x60
      - series: dispatch_repair_lag_seconds{instance="bad_sweep", pass="sweep"}
        values: 55x60
      - series: dispatch_repair_lag_seconds{instance="steady", pass="catch_up"}
        values: 2x60
      - series: dispatch_repair_lag_seconds{instance="steady", pass="sweep"}
        values: 35x60
    promql_expr_test:
      - expr: *firing
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="QdispatchRepairOverdue", instance="bad"}', value: 1}
          - {labels: '{alertname="QdispatchRepairOverdue", instance="bad_catch_up"}', value: 1}
          - {labels: '{alertname="QdispatchRepairOverdue", instance="bad_sweep"}', value: 1}

  - interval: 1m
    input_series:
      - series: dispatch_wrong_markers_total{instance="bad"}
        values: 0x54 1x5
      - series: dispatch_wrong_markers_total{instance="long_ago"}
        values: 0x5 1x54
    promql_expr_test:
      - expr: *firing
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="QdispatchWrongMarkers", instance="bad"}', value: 1}

  - interval: 1m
    input_series:
      - series: dispatch_api_requests_total{instance="bad", status="503"}
        values: 1x54 2x5
      - series: dispatch_api_requests_total{instance="bad_first", status="503"}
        values: _x55 1x5
      - series: up{instance="bad_first"}
        values: 1x60
      - series: dispatch_api_requests_total{instance="long_ago", status="503"}
        values: 0x5 1x54
      - series: dispatch_api_requests_total{instance="long_ago", status="200"}
        values: 0+60x60
      - series: up{instance="long_ago"}
        values: 1x60
      - series: dispatch_api_requests_total{instance="newly_scraped", status="503"}
        values: _x55 7x5
      - series: up{instance="newly_scraped"}
        values: _x55 1x5
    promql_expr_test:
      - expr: *firing
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="QdispatchApiUnavailable", instance="bad"}', value: 1}
          - {labels: '{alertname="QdispatchApiUnavailable", instance="bad_first"}', value: 1}

  - interval: 1m
    input_series:
      - series: dispatch_cache_errors_total{instance="bad"}
        values: 0+60x60
      - series: dispatch_cache_errors_total{instance="steady"}
        values: 5x60
      - series: dispatch_cache_errors_total{instance="one_burst"}
        values: 0x54 9x5
    promql_expr_test:
      - expr: *firing
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="QdispatchCacheErrors", instance="bad"}', value: 1}

  - interval: 1m
    input_series:
      - series: dispatch_shed_check_ins_total{instance="bad"}
        values: 0x54 1x5
      - series: dispatch_shed_check_ins_total{instance="long_ago"}
        values: 0x5 1x54
    promql_expr_test:
      - expr: *firing
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="QdispatchCheckInsShed", instance="bad"}', value: 1}

  - interval: 1m
    input_series:
      - series: dispatch_results_total{instance="bad", outcome="unusable"}
        values: 0x54 1x5
      - series: dispatch_results_total{instance="long_ago", outcome="unusable"}
        values: 0x5 1x54
      - series: dispatch_results_total{instance="long_ago", outcome="stored"}
        values: 0+60x60
    promql_expr_test:
      - expr: *firing
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="QdispatchUnusableResults", instance="bad"}', value: 1}

  - interval: 1m
    input_series:
      - series: dispatch_overruns_total{instance="bad"}
        values: 0x54 1x5
      - series: dispatch_overruns_total{instance="long_ago"}
        values: 0x5 1x54
    promql_expr_test:
      - expr: *firing
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="QdispatchSlowLinks", instance="bad"}', value: 1}

  - interval: 1m
    input_series:
      - series: dispatch_log_lines_total{instance="bad", outcome="too_long"}
        values: 0x54 1x5
      - series: dispatch_log_lines_total{instance="long_ago", outcome="too_long"}
        values: 0x5 1x54
      - series: dispatch_log_lines_total{instance="long_ago", outcome="stored"}
        values: 0+60x60
    promql_expr_test:
      - expr: *firing
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="QdispatchLogLinesDropped", instance="bad"}', value: 1}

  - interval: 1m
    input_series:
      - series: dispatch_agent_requests_total{instance="bad", outcome="node_invalid"}
        values: 0+60x60
      - series: dispatch_agent_requests_total{instance="steady", outcome="node_invalid"}
        values: 5x60
      - series: dispatch_agent_requests_total{instance="one_burst", outcome="node_invalid"}
        values: 0x54 9x5
      - series: dispatch_agent_requests_total{instance="steady", outcome="ok"}
        values: 0+60x60
      - series: dispatch_agent_requests_total{instance="fleet_moving_in", outcome="node_invalid"}
        values: 0x40 100+100x19
    promql_expr_test:
      - expr: *firing
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="QdispatchNodesInvalid", instance="bad"}', value: 1}

  - interval: 1m
    input_series:
      - series: dispatch_failed_handshakes_total{instance="bad", cause="certificate"}
        values: 0+60x60
      - series: dispatch_failed_handshakes_total{instance="steady", cause="certificate"}
        values: 5x60
      - series: dispatch_failed_handshakes_total{instance="one_burst", cause="certificate"}
        values: 0x54 9x5
      - series: dispatch_failed_handshakes_total{instance="steady", cause="not_tls"}
        values: 0+60x60
    promql_expr_test:
      - expr: *firing
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="QdispatchCertificateRefused", instance="bad"}', value: 1}

  - interval: 1m
    input_series:
      - series: dispatch_certificate_seconds_left{instance="bad"}
        values: 2332800x60
      - series: dispatch_certificate_seconds_left{instance="due_for_renewal"}
        values: 2505600x60
    promql_expr_test:
      - expr: *firing
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="QdispatchCertificateExpiring", instance="bad"}', value: 1}

  - interval: 1m
    input_series:
      - series: dispatch_certificate_seconds_left{instance="bad"}
        values: 172800x60
      - series: dispatch_certificate_seconds_left{instance="bad_expired"}
        values: -60x60
      - series: dispatch_certificate_seconds_left{instance="renewed"}
        values: 60x54 7776000x5
    promql_expr_test:
      - expr: *firing
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="QdispatchCertificateEnding", instance="bad"}', value: 1}
          - {labels: '{alertname="QdispatchCertificateEnding", instance="bad_expired"}', value: 1}

  - interval: 1m
    input_series:
      - series: dispatch_api_requests_total{instance="bad", status="401"}
        values: 0+60x60
      - series: dispatch_api_requests_total{instance="typo", status="401"}
        values: 1x54 3x5
      - series: dispatch_api_requests_total{instance="typo", status="200"}
        values: 0+60x60
    promql_expr_test:
      - expr: *firing
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="QdispatchWrongTokens", instance="bad"}', value: 1}

  - interval: 1m
    input_series:
      - series: dispatch_refused_connections_total{instance="bad"}
        values: 0+60x60
      - series: dispatch_refused_connections_total{instance="steady"}
        values: 5x60
      - series: dispatch_refused_connections_total{instance="one_burst"}
        values: 0x54 9x5
      - series: dispatch_evicted_connections_total{instance="bad_connections"}
        values: 0+60x60
      - series: dispatch_evicted_connections_total{instance="steady"}
        values: 5x60
      - series: dispatch_evicted_transfers_total{instance="bad_buffer"}
        values: 0+60x60
      - series: dispatch_unhealthy{instance="bad_queue", part="load"}
        values: 1x60
      - series: dispatch_unhealthy{instance="one_burst", part="load"}
        values: 0x54 1 0x4
      - series: dispatch_evicted_transfers_total{instance="steady"}
        values: 5x60
    promql_expr_test:
      - expr: *firing
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="QdispatchServerFull", instance="bad"}', value: 1}
          - {labels: '{alertname="QdispatchServerFull", instance="bad_connections"}', value: 1}
          - {labels: '{alertname="QdispatchServerFull", instance="bad_buffer"}', value: 1}
          - {labels: '{alertname="QdispatchServerFull", instance="bad_queue"}', value: 1}

  - interval: 1m
    input_series:
      - series: dispatch_dropped_log_lines_total{instance="bad"}
        values: 0x54 9x5
      - series: dispatch_dropped_log_lines_total{instance="steady"}
        values: 5x60
    promql_expr_test:
      - expr: *firing
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="QdispatchOwnLogDropped", instance="bad"}', value: 1}

  - interval: 1m
    input_series:
      - series: dispatch_refused_holds_total{instance="bad"}
        values: 0+60x60
      - series: dispatch_refused_holds_total{instance="steady"}
        values: 5x60
      - series: dispatch_refused_holds_total{instance="one_burst"}
        values: 0x54 9x5
    promql_expr_test:
      - expr: *firing
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="QdispatchHeldReadsFull", instance="bad"}', value: 1}

  - interval: 1m
    input_series:
      - series: dispatch_carve_bytes{instance="bad"}
        values: 18253611008x60
      - series: dispatch_carve_bytes{instance="roomy"}
        values: 16106127360x60
    promql_expr_test:
      - expr: *firing
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="QdispatchCarveStorageLow", instance="bad"}', value: 1}

  - interval: 1m
    input_series:
      - series: dispatch_moka_evictions_total{instance="bad"}
        values: 0x54 1x5
      - series: dispatch_moka_evictions_total{instance="long_ago"}
        values: 0x5 1x54
    promql_expr_test:
      - expr: *firing
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="QdispatchMokaFull", instance="bad"}', value: 1}

  - interval: 1m
    input_series:
      - series: dispatch_panics_total{instance="bad"}
        values: 0x54 1x5
      - series: dispatch_panics_total{instance="long_ago"}
        values: 0x5 1x54
      - series: dispatch_task_restarts_total{instance="bad_task", task="sweep"}
        values: 0x54 1x5
      - series: dispatch_task_restarts_total{instance="long_ago", task="sweep"}
        values: 0x5 1x54
    promql_expr_test:
      - expr: *firing
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="QdispatchPanics", instance="bad"}', value: 1}
          - {labels: '{alertname="QdispatchPanics", instance="bad_task"}', value: 1}

  - interval: 1m
    input_series:
      - series: dispatch_unhealthy{instance="bad", part="config"}
        values: 0x49 1x10
      - series: dispatch_unhealthy{instance="brief", part="database"}
        values: 0x57 1x2
    promql_expr_test:
      - expr: *firing
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="QdispatchUnhealthy", instance="bad"}', value: 1}
