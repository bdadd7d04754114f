# Alert rules for Prometheus, on the metrics of `perdure worker --metrics`. Set the thresholds to suit your agents.
# Each worker of a queue gives the same gauges, so the rules take their maximum.
groups:
  - name: perdure
    rules:
      - alert: PerdureHasNoWorker
        expr: max by (queue) (max_over_time(perdure_unknown_outcomes[1d])) unless on (queue) perdure_unknown_outcomes
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No worker of {{ $labels.queue }} reports, so its runs and the other alerts stand still.

      - alert: PerdureOutcomeUnknown
        expr: max by (queue) (perdure_unknown_outcomes) > 0
        labels: { severity: critical }
        annotations:
          summary: A call of {{ $labels.queue }} may or may not have taken effect. See `perdure effects`.

      - alert: PerdureRunWaitsLong
        expr: max by (queue) (perdure_oldest_wait_seconds) > 4 * 3600
        labels: { severity: warning }
        annotations:
          summary: A run of {{ $labels.queue }} has needed a person for over four hours. See `perdure list`.

      - alert: PerdureWorkQueues
        expr: max by (queue, kind) (perdure_oldest_queued_seconds{kind != "delivery"}) > 120
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The workers of {{ $labels.queue }} do not keep up. Add one.

      - alert: PerdureDeliveryIsHeld
        expr: max by (queue) (perdure_oldest_queued_seconds{kind = "delivery"}) > 3600
        labels: { severity: warning }
        annotations:
          summary: A webhook for {{ $labels.queue }} has reached no run for an hour. See `perdure trigger show`.

      - alert: PerdureNoticesAreLate
        expr: max by (queue) (perdure_late_notices) > 0
        labels: { severity: warning }
        annotations:
          summary: A notice of {{ $labels.queue }} does not reach its target. Try `perdure doctor --notify`.

      - alert: PerdureNoticeWasGivenUp
        expr: sum by (queue) (increase(perdure_notices_given_up_total[1h])) > 0
        labels: { severity: critical }
        annotations:
          summary: A notice of {{ $labels.queue }} was given up, so a run may wait unseen. See `perdure list`.

      - alert: PerdureDailyCapIsNear
        expr: max by (queue) (perdure_spent_today_usd) > 0.8 * min by (queue) (perdure_daily_cap_usd)
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.queue }} has spent over 80% of today's cap. At the cap its runs wait."

      - alert: PerdureSpendsWithNoCap
        expr: max by (queue) (perdure_spent_today_usd) > 100 unless on (queue) perdure_daily_cap_usd
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.queue }} has spent over $100 today, and has no usd_per_day."

      - alert: PerdureSweepsFail
        expr: increase(perdure_failed_sweeps_total[2m]) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The rounds of {{ $labels.instance }} keep failing. Its log has the cause.
