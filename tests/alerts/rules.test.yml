# For `promtool test rules`. Each series has a sample a minute: `1x5` is six times 1, and `0+2x5` rises
# by 2. An alert must have exactly the instances listed, so those that are left out must be silent.
rule_files: [../../conf/alerts.yml]
evaluation_interval: 30s
tests:
  - name: a node is down or unready for longer than a restart takes
    interval: 1m
    input_series:
      # It is down, then up but not ready, and then well.
      - {series: 'up{job="nextid", instance="a"}', values: 0 0 1x8}
      - {series: 'nextid_ready{job="nextid", instance="a"}', values: _ _ 0x2 1x5}
      - {series: 'up{job="nextid", instance="restarted"}', values: 1 0 1x8}
      - {series: 'nextid_ready{job="nextid", instance="restarted"}', values: 1 stale 0 1x7}
      - {series: 'up{job="other", instance="a"}', values: 0x10}
    alert_rule_test:
      - {alertname: NextidDown, eval_time: 90s}
      - alertname: NextidDown
        eval_time: 2m
        exp_alerts: &down
          - exp_labels: {severity: page, job: nextid, instance: a}
            exp_annotations:
              summary: a is down or not ready
              runbook: docs/incidents.md#a-node-is-down
      - {alertname: NextidDown, eval_time: 3m, exp_alerts: *down}
      - {alertname: NextidDown, eval_time: 5m}
      - {alertname: NextidNoTargets, eval_time: 10m}

  - name: every node has left service discovery
    interval: 1m
    input_series:
      - {series: 'up{job="nextid", instance="a"}', values: 1 stale _x8 1}
      - {series: 'up{job="other", instance="a"}', values: 1x10}
    alert_rule_test:
      - {alertname: NextidNoTargets, eval_time: 5m}
      - alertname: NextidNoTargets
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: page, job: nextid}
            exp_annotations:
              summary: Prometheus finds no node in the job nextid
              runbook: docs/incidents.md#prometheus-finds-no-node
      - {alertname: NextidNoTargets, eval_time: 10m}

  - name: a halted or exhausted tag alerts at once, and only as that
    interval: 1m
    input_series:
      - {series: 'nextid_tags_halted{job="nextid", instance="a"}', values: 0 1x8 0}
      - {series: 'nextid_tags_exhausted{job="nextid", instance="a"}', values: 0 2x8 0}
      - {series: 'nextid_tags_failing{job="nextid", instance="a"}', values: 0 3x8 0}
      - {series: 'nextid_tags_in_doubt{job="nextid", instance="a"}', values: 0x10}
    alert_rule_test:
      - {alertname: NextidTagHalted, eval_time: 0m}
      - {alertname: NextidTagExhausted, eval_time: 0m}
      - alertname: NextidTagHalted
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: page, job: nextid, instance: a}
            exp_annotations:
              summary: A store lost writes or a mark, and IDs may have been repeated
              runbook: docs/incidents.md#a-halted-tag
      - alertname: NextidTagExhausted
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning, job: nextid, instance: a}
            exp_annotations:
              summary: A tag has no IDs left on a
              runbook: docs/incidents.md#a-tag-runs-out
      - {alertname: NextidTagFailing, eval_time: 9m}
      - {alertname: NextidTagHalted, eval_time: 10m}
      - {alertname: NextidTagExhausted, eval_time: 10m}

  - name: a store in doubt, and then one of its tags, is one alert throughout
    interval: 1m
    input_series:
      - {series: 'nextid_store_in_doubt{job="nextid", instance="a", store="default"}', values: 0 1 1 0x8}
      - {series: 'nextid_tags_in_doubt{job="nextid", instance="a"}', values: 0 0 3 1x6 0}
      - {series: 'nextid_tags_failing{job="nextid", instance="a"}', values: 0 0 3 1x6 0}
      - {series: 'nextid_tags_halted{job="nextid", instance="a"}', values: 0x10}
      - {series: 'nextid_tags_exhausted{job="nextid", instance="a"}', values: 0x10}
    alert_rule_test:
      - {alertname: NextidInDoubt, eval_time: 0m}
      - alertname: NextidInDoubt
        eval_time: 1m
        exp_alerts: &in_doubt
          - exp_labels: {severity: page, job: nextid, instance: a}
            exp_annotations:
              summary: A store may have forgotten IDs, and tags on a wait for a skip
              runbook: docs/incidents.md#a-tag-in-doubt
      - {alertname: NextidInDoubt, eval_time: 2m, exp_alerts: *in_doubt}
      - {alertname: NextidInDoubt, eval_time: 9m, exp_alerts: *in_doubt}
      - {alertname: NextidTagFailing, eval_time: 9m}
      - {alertname: NextidInDoubt, eval_time: 10m}

  - name: a tag fails for a cause that has no other alert
    interval: 1m
    input_series:
      - {series: 'nextid_tags_failing{job="nextid", instance="a"}', values: 2x7 1}
      - {series: 'nextid_tags_in_doubt{job="nextid", instance="a"}', values: 0x8}
      - {series: 'nextid_tags_in_doubt{job="nextid", instance="outage"}', values: 0x8}
      - {series: 'nextid_tags_halted{job="nextid", instance="a"}', values: 0x8}
      - {series: 'nextid_tags_exhausted{job="nextid", instance="a"}', values: 1x8}
      - {series: 'nextid_store_up{job="nextid", instance="a", store="default"}', values: 1x8}
      - {series: 'nextid_tags_failing{job="nextid", instance="outage"}', values: 9x8}
      - {series: 'nextid_tags_halted{job="nextid", instance="outage"}', values: 0x8}
      - {series: 'nextid_tags_exhausted{job="nextid", instance="outage"}', values: 0x8}
      - {series: 'nextid_store_up{job="nextid", instance="outage", store="default"}', values: 0x8}
    alert_rule_test:
      - {alertname: NextidTagFailing, eval_time: 4m}
      - alertname: NextidTagFailing
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: page, job: nextid, instance: a}
            exp_annotations:
              summary: A tag is refused on a, or can't reserve, though its store is up
              runbook: docs/incidents.md#clients-are-refused
      - {alertname: NextidTagFailing, eval_time: 8m}

  - name: clients go on being refused
    interval: 1m
    input_series:
      # The node restarts after three minutes, and the errors go on until the eighth.
      - {series: 'nextid_errors_total{job="nextid", instance="a", prefix="LOADING"}', values: 0+50x3 20+50x4 220x5}
      - {series: 'nextid_errors_total{job="nextid", instance="a", prefix="EXHAUSTED"}', values: 0+1x8 8x5}
      - {series: 'nextid_errors_total{job="nextid", instance="b", prefix="CLOCK"}', values: 0+1x8 8x5}
      - {series: 'nextid_errors_total{job="nextid", instance="a", prefix="NOTAG"}', values: 0+50x14}
      - {series: 'nextid_errors_total{job="nextid", instance="burst", prefix="LOADING"}', values: 0x2 900x11}
      - {series: 'nextid_errors_total{job="nextid", instance="restarted", prefix="LOADING"}', values: 900x2 0x11}
    alert_rule_test:
      - {alertname: NextidRefusingIds, eval_time: 2m}
      - alertname: NextidRefusingIds
        eval_time: 4m
        exp_alerts: &refusing
          - exp_labels: {severity: page, job: nextid, instance: a, prefix: LOADING}
            exp_annotations: {summary: Clients of a get LOADING, runbook: "docs/incidents.md#clients-are-refused"}
          - exp_labels: {severity: page, job: nextid, instance: a, prefix: EXHAUSTED}
            exp_annotations: {summary: Clients of a get EXHAUSTED, runbook: "docs/incidents.md#clients-are-refused"}
          - exp_labels: {severity: page, job: nextid, instance: b, prefix: CLOCK}
            exp_annotations: {summary: Clients of b get CLOCK, runbook: "docs/incidents.md#clients-are-refused"}
      - {alertname: NextidRefusingIds, eval_time: 4m30s, exp_alerts: *refusing}
      - {alertname: NextidRefusingIds, eval_time: 5m, exp_alerts: *refusing}
      - {alertname: NextidRefusingIds, eval_time: 10m}

  - name: a client gets UNSAFE now and then, and an admin only once
    interval: 1m
    input_series:
      # The node restarts in the fifth minute.
      - {series: 'nextid_errors_total{job="nextid", instance="a", prefix="UNSAFE"}', values: 0 1 1 2 2 0 1 1x8}
      - {series: 'nextid_errors_total{job="nextid", instance="a", prefix="LOADING"}', values: 0+9x15}
      - {series: 'nextid_errors_total{job="nextid", instance="once", prefix="UNSAFE"}', values: 0 1x14}
    alert_rule_test:
      - {alertname: NextidUnsafeRequests, eval_time: 5m}
      - alertname: NextidUnsafeRequests
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, job: nextid, instance: a, prefix: UNSAFE}
            exp_annotations:
              summary: Clients of a keep getting UNSAFE
              runbook: docs/incidents.md#clients-are-refused
      - {alertname: NextidUnsafeRequests, eval_time: 12m}

  - name: a store is down, and then a reserve gets short
    interval: 1m
    input_series:
      - {series: 'nextid_store_up{job="nextid", cluster="east", instance="a", store="default"}', values: 1x7}
      - {series: 'nextid_store_up{job="nextid", cluster="east", instance="a", store="orders"}', values: 1 0x5 1}
      - {series: 'nextid_min_reserve_seconds{job="nextid", cluster="east", instance="a"}', values: 510-60x7}
      # A namesake in another cluster has a short reserve, and its store is well.
      - {series: 'nextid_store_up{job="nextid", cluster="west", instance="a", store="orders"}', values: 1x7}
      - {series: 'nextid_min_reserve_seconds{job="nextid", cluster="west", instance="a"}', values: 10x7}
    alert_rule_test:
      - {alertname: NextidStoreDown, eval_time: 1m}
      - alertname: NextidStoreDown
        eval_time: 90s
        exp_alerts:
          - exp_labels: {severity: warning, job: nextid, cluster: east, instance: a, store: orders}
            exp_annotations:
              summary: The store orders is down, and tags run on their reserve
              runbook: docs/incidents.md#a-store-is-down
      - {alertname: NextidReserveRunningOut, eval_time: 4m}
      - alertname: NextidReserveRunningOut
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: page, job: nextid, cluster: east, instance: a}
            exp_annotations:
              summary: A store is down, and a tag has 3m 30s in reserve
              runbook: docs/incidents.md#a-store-is-down
      - {alertname: NextidStoreDown, eval_time: 7m}
      - {alertname: NextidReserveRunningOut, eval_time: 7m}

  - name: more than one call in a hundred is slow
    interval: 1m
    input_series:
      # Two in a hundred, before and after a restart.
      - {series: 'nextid_store_latency_seconds_bucket{instance="a", store="slow", le="0.128"}', values: 0+98x5 0+98x9}
      - {series: 'nextid_store_latency_seconds_bucket{instance="a", store="slow", le="0.512"}', values: 0+98x5 0+98x9}
      - {series: 'nextid_store_latency_seconds_bucket{instance="a", store="slow", le="2.048"}', values: 0+100x5 0+100x9}
      - {series: 'nextid_store_latency_seconds_bucket{instance="a", store="slow", le="+Inf"}', values: 0+100x5 0+100x9}
      # Every call takes 0.13 s, as across an ocean.
      - {series: 'nextid_store_latency_seconds_bucket{instance="a", store="far", le="0.128"}', values: 0x15}
      - {series: 'nextid_store_latency_seconds_bucket{instance="a", store="far", le="0.512"}', values: 0+100x15}
      - {series: 'nextid_store_latency_seconds_bucket{instance="a", store="far", le="2.048"}', values: 0+100x15}
      - {series: 'nextid_store_latency_seconds_bucket{instance="a", store="far", le="+Inf"}', values: 0+100x15}
      - {series: 'nextid_store_latency_seconds_bucket{instance="a", store="idle", le="2.048"}', values: 5x15}
      - {series: 'nextid_store_latency_seconds_bucket{instance="a", store="idle", le="+Inf"}', values: 5x15}
    alert_rule_test:
      - {alertname: NextidStoreSlow, eval_time: 10m}
      - alertname: NextidStoreSlow
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, store: slow}
            exp_annotations:
              summary: Calls to the store slow take over half a second
              runbook: docs/incidents.md#a-store-is-slow

  - name: a tag nears its end, and a restart doesn't silence that
    interval: 1m
    input_series:
      # Both restart after 70 minutes, and both tags get a higher max after 150.
      - {series: 'nextid_max_used_ratio{job="nextid", instance="used"}', values: 0.75x69 stale _ 0.75x77 0.1}
      - {series: 'nextid_min_life_seconds{job="nextid", instance="used"}', values: 2500000x20 stale}
      - {series: 'nextid_max_used_ratio{job="nextid", instance="fast"}', values: 0.1x150}
      - {series: 'nextid_min_life_seconds{job="nextid", instance="fast"}', values: 2500000x69 stale _x61 2500000x17 90000000}
      # This tag ends in 31 days, and so has no warning that would name it.
      - {series: 'nextid_max_used_ratio{job="nextid", instance="well"}', values: 0.74x150}
      - {series: 'nextid_min_life_seconds{job="nextid", instance="well"}', values: 2678400x150}
    alert_rule_test:
      - {alertname: NextidTagNearsItsEnd, eval_time: 59m}
      - alertname: NextidTagNearsItsEnd
        eval_time: 60m
        exp_alerts: &nearing
          - exp_labels: {severity: warning, job: nextid, instance: used}
            exp_annotations: &nears
              summary: A tag has used three quarters of its IDs, or ends within 30 days
              runbook: docs/incidents.md#a-tag-runs-out
          - exp_labels: {severity: warning, job: nextid, instance: fast}
            exp_annotations: *nears
      - {alertname: NextidTagNearsItsEnd, eval_time: 71m, exp_alerts: *nearing}
      - {alertname: NextidTagNearsItsEnd, eval_time: 149m, exp_alerts: *nearing}
      - {alertname: NextidTagNearsItsEnd, eval_time: 150m}

  - name: a clock steps back, or IDs are far ahead of it
    interval: 1m
    input_series:
      - {series: 'nextid_clock_steps_total{job="nextid", instance="stepped"}', values: 0 0 1x18}
      - {series: 'nextid_max_drift_seconds{job="nextid", instance="stepped"}', values: 0 0 7200 7200 0x16}
      - {series: 'nextid_clock_steps_total{job="nextid", instance="ahead"}', values: 0x20}
      - {series: 'nextid_max_drift_seconds{job="nextid", instance="ahead"}', values: 0 0 3601x10 3600x7}
      # A restart resets the counter, and leaves IDs up to a window ahead.
      - {series: 'nextid_clock_steps_total{job="nextid", instance="restarted"}', values: 3 3 0x18}
      - {series: 'nextid_max_drift_seconds{job="nextid", instance="restarted"}', values: 0 0 600x18}
    alert_rule_test:
      - {alertname: NextidClockWrong, eval_time: 1m}
      - alertname: NextidClockWrong
        eval_time: 2m
        exp_alerts: &clocks
          - exp_labels: {severity: warning, job: nextid, instance: stepped}
            exp_annotations:
              summary: The clock of stepped stepped back, or IDs are far ahead of it
              runbook: docs/incidents.md#a-clock-is-wrong
          - exp_labels: {severity: warning, job: nextid, instance: ahead}
            exp_annotations:
              summary: The clock of ahead stepped back, or IDs are far ahead of it
              runbook: docs/incidents.md#a-clock-is-wrong
      - {alertname: NextidClockWrong, eval_time: 12m, exp_alerts: *clocks}
      - {alertname: NextidClockWrong, eval_time: 17m}

  - name: most connections are in use
    interval: 1m
    input_series:
      - {series: 'nextid_connections{job="nextid", instance="a"}', values: 81x6 80}
      - {series: 'nextid_connections_limit{job="nextid", instance="a"}', values: 100x7}
      - {series: 'nextid_connections{job="nextid", instance="roomy"}', values: 81x7}
      - {series: 'nextid_connections_limit{job="nextid", instance="roomy"}', values: 1000x7}
    alert_rule_test:
      - {alertname: NextidConnectionsNearLimit, eval_time: 4m}
      - alertname: NextidConnectionsNearLimit
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, job: nextid, instance: a}
            exp_annotations:
              summary: a has used most of its connections
              runbook: docs/incidents.md#too-many-connections
      - {alertname: NextidConnectionsNearLimit, eval_time: 7m}

  - name: a store fills up
    interval: 1m
    input_series:
      - {series: 'nextid_store_used_ratio{job="nextid", instance="a", store="default"}', values: 0.74 0.8 0.1}
    alert_rule_test:
      - {alertname: NextidStoreFillsUp, eval_time: 0m}
      - alertname: NextidStoreFillsUp
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning, job: nextid, instance: a, store: default}
            exp_annotations:
              summary: The store default is 80% full
              runbook: docs/incidents.md#a-store-fills-up
      - {alertname: NextidStoreFillsUp, eval_time: 2m}

  - name: a tag runs out within the hour
    interval: 1m
    input_series:
      - {series: 'nextid_min_life_seconds{job="nextid", instance="a"}', values: 3600 90 0}
    alert_rule_test:
      - {alertname: NextidTagEndsSoon, eval_time: 0m}
      - alertname: NextidTagEndsSoon
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: page, job: nextid, instance: a}
            exp_annotations:
              summary: A tag runs out of IDs in 1m 30s
              runbook: docs/incidents.md#a-tag-runs-out
      - {alertname: NextidTagEndsSoon, eval_time: 2m}
