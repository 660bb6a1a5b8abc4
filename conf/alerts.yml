# Prometheus rules for a scrape job called nextid. They read the metrics that cover all tags, so an
# alert names no tag: the node's status page does. Each `runbook` is a section of the manual.
groups:
  - name: nextid
    rules:
      # Both sides of the `or` have the same labels, so the alert stays on when a node goes from down
      # to not ready, or back.
      - alert: NextidDown
        expr: up{job="nextid"} == 0 or nextid_ready == 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.instance }} is down or not ready"
          runbook: docs/incidents.md#a-node-is-down

      # NextidDown can't fire for a node that service discovery has dropped, since it has no `up`.
      - alert: NextidNoTargets
        expr: absent(up{job="nextid"})
        for: 5m
        labels: {severity: page}
        annotations:
          summary: Prometheus finds no node in the job nextid
          runbook: docs/incidents.md#prometheus-finds-no-node

      - alert: NextidTagHalted
        expr: nextid_tags_halted > 0
        labels: {severity: page}
        annotations:
          summary: A store lost writes or a mark, and IDs may have been repeated
          runbook: docs/incidents.md#a-halted-tag

      # A store in doubt may have no tag yet, and a tag may be in doubt after the store's general skip.
      - alert: NextidInDoubt
        expr: nextid_tags_in_doubt > 0 or max without (store) (nextid_store_in_doubt) > 0
        labels: {severity: page}
        annotations:
          summary: A store may have forgotten IDs, and tags on {{ $labels.instance }} wait for a skip
          runbook: docs/incidents.md#a-tag-in-doubt

      # `for` is as long as the rate's range, so that one short burst of errors doesn't page.
      - alert: NextidRefusingIds
        expr: rate(nextid_errors_total{prefix=~"LOADING|EXHAUSTED|CLOCK"}[2m]) > 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: Clients of {{ $labels.instance }} get {{ $labels.prefix }}
          runbook: docs/incidents.md#clients-are-refused

      # Tags that are halted, in doubt or exhausted have alerts of their own, and so has a store that is down.
      - alert: NextidTagFailing
        expr: >-
          nextid_tags_failing - nextid_tags_halted - nextid_tags_in_doubt - nextid_tags_exhausted > 0
          unless ignoring (store) nextid_store_up == 0
        for: 5m
        labels: {severity: page}
        annotations:
          summary: A tag is refused on {{ $labels.instance }}, or can't reserve, though its store is up
          runbook: docs/incidents.md#clients-are-refused

      # This doesn't page, since a client's own mistake, such as DEL, gets the same prefix.
      - alert: NextidUnsafeRequests
        expr: rate(nextid_errors_total{prefix="UNSAFE"}[5m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Clients of {{ $labels.instance }} keep getting UNSAFE
          runbook: docs/incidents.md#clients-are-refused

      - alert: NextidStoreDown
        expr: nextid_store_up == 0
        for: 30s
        labels: {severity: warning}
        annotations:
          summary: The store {{ $labels.store }} is down, and tags run on their reserve
          runbook: docs/incidents.md#a-store-is-down

      # All other labels must match, since nodes of two clusters can have the same `instance`.
      - alert: NextidReserveRunningOut
        expr: nextid_min_reserve_seconds < 300 and ignoring (store) nextid_store_up == 0
        for: 30s
        labels: {severity: page}
        annotations:
          summary: A store is down, and a tag has {{ $value | humanizeDuration }} in reserve
          runbook: docs/incidents.md#a-store-is-down

      # 0.512 is a bucket's upper bound. A lower threshold could fire for calls that take only 0.13 s,
      # since Prometheus estimates their quantile as 0.508.
      - alert: NextidStoreSlow
        expr: histogram_quantile(0.99, rate(nextid_store_latency_seconds_bucket[10m])) > 0.512
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Calls to the store {{ $labels.store }} take over half a second
          runbook: docs/incidents.md#a-store-is-slow

      - alert: NextidStoreFillsUp
        expr: nextid_store_used_ratio >= 0.75
        labels: {severity: warning}
        annotations:
          summary: The store {{ $labels.store }} is {{ $value | humanizePercentage }} full
          runbook: docs/incidents.md#a-store-fills-up

      # This only warns. If clients still ask for the tag's IDs, NextidRefusingIds pages.
      - alert: NextidTagExhausted
        expr: nextid_tags_exhausted > 0
        labels: {severity: warning}
        annotations:
          summary: A tag has no IDs left on {{ $labels.instance }}
          runbook: docs/incidents.md#a-tag-runs-out

      # A tag that has run out has a life of 0, or none, and the alert above.
      - alert: NextidTagEndsSoon
        expr: nextid_min_life_seconds > 0 < 3600
        labels: {severity: page}
        annotations:
          summary: A tag runs out of IDs in {{ $value | humanizeDuration }}
          runbook: docs/incidents.md#a-tag-runs-out

      # The thresholds match a segment tag's own warning, so that the status page names the tag.
      # The ranges keep the alert on over a restart, after which a node needs up to an hour to see that far.
      - alert: NextidTagNearsItsEnd
        expr: >-
          last_over_time(nextid_max_used_ratio[10m]) >= 0.75
          or last_over_time(nextid_min_life_seconds[2h]) < 30 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: A tag has used three quarters of its IDs, or ends within 30 days
          runbook: docs/incidents.md#a-tag-runs-out

      - alert: NextidClockWrong
        expr: increase(nextid_clock_steps_total[15m]) > 0 or nextid_max_drift_seconds > 3600
        labels: {severity: warning}
        annotations:
          summary: The clock of {{ $labels.instance }} stepped back, or IDs are far ahead of it
          runbook: docs/incidents.md#a-clock-is-wrong

      - alert: NextidConnectionsNearLimit
        expr: nextid_connections / nextid_connections_limit > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has used most of its connections"
          runbook: docs/incidents.md#too-many-connections
