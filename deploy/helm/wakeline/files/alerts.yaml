# docs/runbooks.md says what to do about each alert.
groups:
  - name: wakeline
    rules:
      - alert: WakelineHasNoActiveBridge
        expr: absent(wakeline_bridge_active == 1)
        for: 2m
        labels: { severity: critical }
        annotations: { summary: "No bridge is active. Changes are lost once the watches expire." }
      - alert: WakelineCannotWrite
        expr: max(wakeline_log_writes_blocked) == 1
        for: 1m
        labels: { severity: critical }
        annotations: { summary: "NATS takes no writes, most often because it is full. `wakeline status` has the remedy." }
      - alert: WakelineLogHasNoBound
        expr: max(wakeline_log_max_bytes and wakeline_bridge_active == 1) == 0
        for: 1h
        labels: { severity: info }
        annotations: { summary: "The log can grow until NATS is full. Run `wakeline init`, or set `log.max_bytes`." }
      # With an archive, the next two take its place.
      - alert: WakelineLogDropsEventsEarly
        expr: >-
          max(wakeline_log_bytes / (wakeline_log_max_bytes > 0) and wakeline_bridge_active == 1) > 0.95
          unless max(wakeline_archive_backlog_percent and wakeline_bridge_active == 1)
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "The log is at its size limit, so it drops events before their retention ends, and no archive has them." }
      # The bridge reports the backlog, so these two also fire when no archiver runs. A standby's figure may be old.
      - alert: WakelineArchiveBehind
        expr: max(wakeline_archive_backlog_percent and wakeline_bridge_active == 1) >= 50
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "Events that are not archived use {{ $value }}% of the log's retention or size. `wakeline status` says why." }
      - alert: WakelineArchiveLosingEvents
        expr: max(wakeline_archive_backlog_percent and wakeline_bridge_active == 1) >= 90
        labels: { severity: critical }
        annotations: { summary: "The log is about to drop events that are not archived, or already does. `wakeline status` says why." }
      - alert: WakelineArchiveFailing
        expr: max(wakeline_archive_failing) == 1
        for: 15m
        labels: { severity: warning }
        annotations: { summary: "The archiver keeps failing. `wakeline status` has the error." }
      - alert: WakelineCannotWatch
        expr: max by (resource) (wakeline_bridge_watching) == 0
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.resource }} is not watched. `wakeline status` says why." }
      - alert: WakelineGap
        expr: sum by (resource) (increase(wakeline_bridge_notices_total{what="gap"}[15m])) > 0
        labels: { severity: info }
        annotations: { summary: "Steps of {{ $labels.resource }} may be missing from the log." }
      - alert: WakelineAdmissionFailing
        expr: sum by (status) (increase(wakeline_admission_reviews_total{status!="200"}[15m])) > 0
        labels: { severity: warning }
        annotations: { summary: "Calls of the admission webhook end with {{ $labels.status }}, so their changes get no name." }
      # Events do not pass the webhook.
      - alert: WakelineAdmissionNotCalled
        expr: >-
          sum(increase(wakeline_admission_reviews_total[30m])) == 0
          and sum(increase(wakeline_bridge_events_total{action="created",resource!~"events.*"}[15m])) > 0
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "Objects are created, but the API server does not call the admission webhook. Changes get no name." }
      # The active bridge exports the metrics of the next five, so they also fire for what is scaled to zero.
      - alert: WakelineLagging
        expr: max by (consumer) (wakeline_consumer_lag) > 100
        for: 15m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.consumer }} is {{ $value }} events behind." }
      - alert: WakelineConsumerNotRunning
        expr: max by (consumer) (wakeline_consumer_lag > 0 and wakeline_consumer_listening == 0)
        for: 15m
        labels: { severity: warning }
        annotations: { summary: "Events wait for {{ $labels.consumer }}, but no replica reads them." }
      - alert: WakelineFunctionFailing
        expr: max by (function) (wakeline_function_not_ready{reason!="Suspended"})
        for: 15m
        labels: { severity: warning }
        annotations: { summary: "The Function {{ $labels.function }} is not ready. `wakeline fn list` says why." }
      - alert: WakelineDeadLetters
        expr: max by (function) (wakeline_dead_letters{route=""}) > 0
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.function }} has dead letters. See `wakeline dead-letters list`." }
      - alert: WakelineRouteFailing
        expr: max by (route) (wakeline_dead_letters{route!=""}) > 0
        labels: { severity: warning }
        annotations: { summary: "The route {{ $labels.route }} gave up on events. See `wakeline dead-letters list`." }
      - alert: WakelineRouteStuck
        expr: max by (route) (wakeline_forwarder_retrying_objects) > 0
        for: 30m
        labels: { severity: warning }
        annotations: { summary: "The receiver of the route {{ $labels.route }} keeps failing. The forwarder's log says for which object." }
      - alert: WakelineRouteMistyped
        expr: max by (route) (wakeline_forwarder_route_mistakes) > 0
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "The route {{ $labels.route }} has a mistake. See `wakeline check --live`." }
