# Prometheus's alert rules for qdispatch. docs/operations.md says what each one means.
groups:
  - name: qdispatch
    rules:
      - alert: QdispatchDown
        expr: up{job="qdispatch"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Prometheus cannot reach the server

      - alert: QdispatchAgentErrors
        expr: rate(dispatch_agent_requests_total{outcome="error"}[5m]) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Agents are told to retry on the route {{ $labels.route }}

      # The limits are just under the default --max-staleness and --heal-within.
      - alert: QdispatchRepairOverdue
        expr: |
          max by (job, instance) (
            rate(dispatch_check_ins_total{outcome="bypass"}[5m]) > 0
            or dispatch_repair_lag_seconds{pass="catch_up"} > 4
            or dispatch_repair_lag_seconds{pass="sweep"} > 50
          )
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Repair is behind, which sends every check-in to the database

      - alert: QdispatchWrongMarkers
        expr: increase(dispatch_wrong_markers_total[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: Repair's scan leaves out a node that has work

      # A status has no series until its first reply, which increase() does not see.
      - alert: QdispatchApiUnavailable
        expr: |
          increase(dispatch_api_requests_total{status="503"}[15m]) > 0
          or (
            dispatch_api_requests_total{status="503"} unless dispatch_api_requests_total offset 15m
            and on (job, instance) up offset 15m == 1
          )
        labels: {severity: warning}
        annotations:
          summary: The API has replied 503

      - alert: QdispatchCacheErrors
        expr: rate(dispatch_cache_errors_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Redis is down, slow or refusing commands

      - alert: QdispatchCheckInsShed
        expr: increase(dispatch_shed_check_ins_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: The database cannot keep up with check-ins

      - alert: QdispatchUnusableResults
        expr: increase(dispatch_results_total{outcome="unusable"}[15m]) > 0
        labels: {severity: info}
        annotations:
          summary: Results are too large or malformed

      - alert: QdispatchSlowLinks
        expr: increase(dispatch_overruns_total[15m]) > 0
        labels: {severity: info}
        annotations:
          summary: A node's link is too slow for a result or a query

      - alert: QdispatchLogLinesDropped
        expr: increase(dispatch_log_lines_total{outcome="too_long"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Lines of agents' logs were too long, and are lost

      - alert: QdispatchNodesInvalid
        expr: sum by (job, instance) (rate(dispatch_agent_requests_total{outcome="node_invalid"}[5m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Clones share an identifier, or agents have a wrong enrol secret

      - alert: QdispatchCertificateRefused
        expr: rate(dispatch_failed_handshakes_total{cause="certificate"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Clients refuse the server's certificate

      - alert: QdispatchCertificateExpiring
        expr: dispatch_certificate_seconds_left < 28 * 86400 > 3 * 86400
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The certificate or its CA expires in {{ $value | humanizeDuration }}

      - alert: QdispatchCertificateEnding
        expr: dispatch_certificate_seconds_left <= 3 * 86400
        labels: {severity: critical}
        annotations:
          summary: The certificate or its CA has expired, or will within three days

      - alert: QdispatchUnhealthy
        expr: dispatch_unhealthy{part=~"config|database|logs"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The health check finds fault with the {{ $labels.part }}

      - alert: QdispatchWrongTokens
        expr: increase(dispatch_api_requests_total{status="401"}[15m]) > 10
        labels: {severity: warning}
        annotations:
          summary: Someone keeps calling the API with a wrong token

      - alert: QdispatchServerFull
        expr: |
          max by (job, instance) (
            rate(dispatch_refused_connections_total[5m]) > 0
            or rate(dispatch_evicted_connections_total[5m]) > 0
            or rate(dispatch_evicted_transfers_total[5m]) > 0
            or max_over_time(dispatch_unhealthy{part="load"}[5m]) == 1
          )
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The server is turning clients away for lack of room

      - alert: QdispatchOwnLogDropped
        expr: increase(dispatch_dropped_log_lines_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Standard error is not being read, so lines of the server's log are lost

      - alert: QdispatchHeldReadsFull
        expr: rate(dispatch_refused_holds_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Live agents outnumber --max-held-reads

      # 20480 is the default --carve-storage-mib.
      - alert: QdispatchCarveStorageLow
        expr: dispatch_carve_bytes > 0.8 * 20480 * 1024 * 1024
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Carves take up {{ $value | humanize1024 }}B, near --carve-storage-mib

      - alert: QdispatchMokaFull
        expr: increase(dispatch_moka_evictions_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: The fleet has outgrown the in-process cache

      - alert: QdispatchPanics
        expr: increase(dispatch_panics_total[15m]) > 0 or increase(dispatch_task_restarts_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A bug ended a request or background work
