# Prometheus alert rules. Every Recovery reports the whole cluster, so its gauges are read with max().
groups:
  - name: rewake
    rules:
      - alert: RewakeRecoveryAbsent
        expr: absent(rewake_due_sessions)
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: No Recovery reports on the cluster
          description: Recovery is down, is not scraped, or cannot read the database. A dead runner's sessions wait for it.

      - alert: RewakeNoRunners
        expr: max(rewake_runners) == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: No runner is registered
          description: Prompts are kept, but none is answered.

      - alert: RewakeWorkIsWaiting
        expr: max(rewake_oldest_due_seconds) > 60
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: A session has waited {{ $value | humanizeDuration }} for a runner
          description: Add runners, or check whether a tenant is at its limit of running sessions.

      - alert: RewakeProviderIsDown
        # A session is not parked while it tries again, so single scrapes may miss it.
        expr: max(max_over_time(rewake_oldest_waiting_seconds[2m])) > 300
        labels:
          severity: critical
        annotations:
          summary: A session has waited {{ $value | humanizeDuration }} for its provider
          description: '"rewake sessions --status parked" says why. Turns fail once retry.patience is over.'

      - alert: RewakeCallsWaitForWorkers
        expr: max(rewake_oldest_pool_call_seconds) > 300
        labels:
          severity: warning
        annotations:
          summary: A call has waited {{ $value | humanizeDuration }} for a worker
          description: '"rewake status" names the pool and the tool.'

      - alert: RewakeRunnersNearlyFull
        expr: sum(rewake_runner_sessions) / sum(rewake_runner_slots) > 0.9
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of the runners' slots are taken"
          description: Add runners before work has to wait.

      - alert: RewakeSessionsQuarantined
        expr: max(rewake_quarantined_sessions) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} sessions are in quarantine"
          description: They take no prompt until an operator retries or discards them. See docs/guarantees.md.

      - alert: RewakeWebhookIsBehind
        expr: max(rewake_oldest_delivery_seconds) > 900
        labels:
          severity: warning
        annotations:
          summary: A delivery to a webhook has been tried for {{ $value | humanizeDuration }}
          description: "`rewake status` names the webhook and its error. See docs/feed.md."

      - alert: RewakeDeliveriesFailed
        expr: max(rewake_failed_deliveries) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} deliveries to webhooks were given up"
          description: Mend the endpoint, and send them again with `rewake webhooks retry`.

      - alert: RewakeSchedulesAreLate
        expr: max(rewake_oldest_due_schedule_seconds) > 300
        labels:
          severity: warning
        annotations:
          summary: A schedule has been due for {{ $value | humanizeDuration }}
          description: Recovery's log says if one cannot fire. Otherwise add Recovery pods.

      - alert: RewakeRunnersKeepDying
        # The minutes that had a takeover, since one death causes a takeover for each of its sessions.
        expr: count_over_time((sum(increase(rewake_takeovers_total[2m])) > 0)[30m:1m]) > 6
        labels:
          severity: warning
        annotations:
          summary: Leases keep expiring
          description: Look for runners that crash, run out of memory or lose the database.

      - alert: RewakeModelFailing
        expr: >-
          sum by (provider) (rate(rewake_model_failures_total[5m]))
          / sum by (provider) (rate(rewake_model_requests_total[5m])) > 0.1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of the requests to {{ $labels.provider }} fail"
          description: The label "reason" and the runners' logs say why.

      - alert: RewakeModelSlow
        expr: histogram_quantile(0.95, sum by (le, provider) (rate(rewake_time_to_first_token_seconds_bucket[5m]))) > 30
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.provider }} takes {{ $value | humanizeDuration }} to its first token"
          description: This is the 95th percentile. Raise the threshold for models that reason in silence.

      - alert: RewakeCallsFailing
        expr: >-
          sum(rate(rewake_rpcs_total{method=~"rewake.v1.Admission/.*", code=~"UNKNOWN|INTERNAL|UNAVAILABLE|DATA_LOSS"}[5m]))
          / sum(rate(rewake_rpcs_total{method=~"rewake.v1.Admission/.*"}[5m])) > 0.05
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value | humanizePercentage }} of the calls to Admission fail on the server's side"
          description: Check the database, and Admission's logs.
