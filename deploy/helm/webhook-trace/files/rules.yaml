# Generated from deploy/prometheus/rules.yaml by `cargo xtask generate`.
# Both ends count the same connection, so every rule keeps `side`: never sum across it.
groups:
  - name: webhook-trace.records
    rules:
      # One series per configuration, however many webhooks it has and nodes report it.
      - record: backend:webhook_trace_configuration:info
        expr: group by (backend, kind, configuration) (webhook_trace_backend_info)
      - record: backend_side:webhook_trace_configuration:info
        expr: |
          label_replace(backend:webhook_trace_configuration:info, "side", "caller", "", "")
          or label_replace(backend:webhook_trace_configuration:info, "side", "webhook", "", "")

      # Caller `other` is kubelet probes and the like, whose failures cost no admission.
      - record: backend:webhook_trace_attempts:rate5m
        expr: sum by (backend, side) (rate(webhook_trace_connection_attempts_total{caller!="other"}[5m]))
      - record: backend:webhook_trace_failures:rate5m
        expr: |
          sum by (backend, side, outcome) (rate(webhook_trace_connection_outcomes_total{caller!="other", result="failure"}[5m]))
          or sum by (backend, side, outcome) (rate(webhook_trace_request_outcomes_total{caller!="other", result="failure"}[5m]))

      # The wire names only the backend, so each configuration that shares one gets its full rate.
      - record: configuration:webhook_trace_attempts:rate5m
        expr: |
          sum by (kind, configuration, side) (
            backend:webhook_trace_attempts:rate5m
            * on (backend, side) group_right () backend_side:webhook_trace_configuration:info
          )
      # `packet_dropped` is counted beside the failure that follows from it.
      - record: configuration:webhook_trace_failures:rate5m
        expr: |
          sum by (kind, configuration, side) (
            sum by (backend, side) (backend:webhook_trace_failures:rate5m{outcome!="packet_dropped"})
            * on (backend, side) group_right () backend_side:webhook_trace_configuration:info
          )
      # PromQL cannot join many outcomes to many configurations, so each is joined by itself.
      - record: configuration_outcome:webhook_trace_failures:rate5m
        expr: |
          sum by (kind, configuration, side, outcome) (
            backend:webhook_trace_failures:rate5m{outcome="refused"} * on (backend, side) group_right (outcome) backend_side:webhook_trace_configuration:info
            or backend:webhook_trace_failures:rate5m{outcome="unreachable"} * on (backend, side) group_right (outcome) backend_side:webhook_trace_configuration:info
            or backend:webhook_trace_failures:rate5m{outcome="syn_timeout"} * on (backend, side) group_right (outcome) backend_side:webhook_trace_configuration:info
            or backend:webhook_trace_failures:rate5m{outcome="syn_dropped"} * on (backend, side) group_right (outcome) backend_side:webhook_trace_configuration:info
            or backend:webhook_trace_failures:rate5m{outcome="syn_ignored"} * on (backend, side) group_right (outcome) backend_side:webhook_trace_configuration:info
            or backend:webhook_trace_failures:rate5m{outcome="synack_timeout"} * on (backend, side) group_right (outcome) backend_side:webhook_trace_configuration:info
            or backend:webhook_trace_failures:rate5m{outcome="tls_reset"} * on (backend, side) group_right (outcome) backend_side:webhook_trace_configuration:info
            or backend:webhook_trace_failures:rate5m{outcome="tls_eof"} * on (backend, side) group_right (outcome) backend_side:webhook_trace_configuration:info
            or backend:webhook_trace_failures:rate5m{outcome="tls_timeout"} * on (backend, side) group_right (outcome) backend_side:webhook_trace_configuration:info
            or backend:webhook_trace_failures:rate5m{outcome="tls_cert_rejected"} * on (backend, side) group_right (outcome) backend_side:webhook_trace_configuration:info
            or backend:webhook_trace_failures:rate5m{outcome="tls_alert"} * on (backend, side) group_right (outcome) backend_side:webhook_trace_configuration:info
            or backend:webhook_trace_failures:rate5m{outcome="not_tls"} * on (backend, side) group_right (outcome) backend_side:webhook_trace_configuration:info
            or backend:webhook_trace_failures:rate5m{outcome="request_timeout"} * on (backend, side) group_right (outcome) backend_side:webhook_trace_configuration:info
            or backend:webhook_trace_failures:rate5m{outcome="request_aborted"} * on (backend, side) group_right (outcome) backend_side:webhook_trace_configuration:info
            or backend:webhook_trace_failures:rate5m{outcome="request_unacked"} * on (backend, side) group_right (outcome) backend_side:webhook_trace_configuration:info
            or backend:webhook_trace_failures:rate5m{outcome="packet_dropped"} * on (backend, side) group_right (outcome) backend_side:webhook_trace_configuration:info
          )
