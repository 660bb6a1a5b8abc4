# Prometheus rules for a scrape job called nextid. They read the series that cover all tags, and the
# status page then shows which tag is meant.
groups:
  - name: nextid
    rules:
      - alert: NextidDown
        expr: up{job="nextid"} == 0 or nextid_ready == 0
        for: 2m
        labels: {severity: page}
        annotations: {summary: "{{ $labels.instance }} is down or not ready"}

      - alert: NextidTagHalted
        expr: nextid_tags_halted > 0
        labels: {severity: page}
        annotations: {summary: "A store lost writes or a mark, and IDs may have been repeated"}

      - alert: NextidRefusingIds
        expr: sum by (instance, prefix) (rate(nextid_errors_total{prefix=~"LOADING|EXHAUSTED|CLOCK"}[2m])) > 0
        for: 2m
        labels: {severity: page}
        annotations: {summary: "Clients of {{ $labels.instance }} get {{ $labels.prefix }}"}

      - alert: NextidStoreDown
        expr: nextid_store_up == 0
        for: 30s
        labels: {severity: warning}
        annotations: {summary: "The store {{ $labels.store }} is down, and tags run on their reserve"}

      - alert: NextidReserveRunningOut
        expr: nextid_min_reserve_seconds < 300 and on (instance) nextid_store_up == 0
        for: 30s
        labels: {severity: page}
        annotations: {summary: "A store is down, and a tag has {{ $value | humanizeDuration }} in reserve"}

      - alert: NextidStoreSlow
        expr: histogram_quantile(0.99, rate(nextid_store_latency_seconds_bucket[10m])) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Calls to the store {{ $labels.store }} take over half a second"}

      - alert: NextidTagNearsItsEnd
        expr: nextid_max_used_ratio > 0.75 or nextid_min_life_seconds < 90 * 86400
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "A tag has used three quarters of its IDs, or ends within 90 days"}

      - alert: NextidClockWrong
        expr: increase(nextid_clock_steps_total[15m]) > 0 or nextid_max_drift_seconds > 3600
        labels: {severity: warning}
        annotations: {summary: "The clock of {{ $labels.instance }} stepped back, or IDs are far ahead of it"}

      - alert: NextidConnectionsNearLimit
        expr: nextid_connections / nextid_connections_limit > 0.8
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} has used most of its connections"}
