rule_files: [../rules.yaml]
evaluation_interval: 1m

# A counter that grows by 60 a minute has a rate of 1.
tests:
  - name: two configurations share a backend, and several webhooks and nodes report it
    interval: 1m
    input_series:
      - series: webhook_trace_backend_info{instance="cp", backend="a/hook:443", kind="mutating", configuration="defaults", webhook="pods", failure_policy="Fail"}
        values: 1+0x10
      - series: webhook_trace_backend_info{instance="cp", backend="a/hook:443", kind="mutating", configuration="defaults", webhook="jobs", failure_policy="Ignore"}
        values: 1+0x10
      - series: webhook_trace_backend_info{instance="worker", backend="a/hook:443", kind="mutating", configuration="defaults", webhook="pods", failure_policy="Fail"}
        values: 1+0x10
      - series: webhook_trace_backend_info{instance="cp", backend="a/hook:443", kind="validating", configuration="policy", webhook="pods", failure_policy="Fail"}
        values: 1+0x10
      - series: webhook_trace_connection_outcomes_total{instance="cp", backend="a/hook:443", side="caller", caller="apiserver", stage="connect", outcome="refused", result="failure"}
        values: 0+60x10
      - series: webhook_trace_connection_outcomes_total{instance="cp", backend="a/hook:443", side="caller", caller="apiserver", stage="tls", outcome="tls_reset", result="failure"}
        values: 0+120x10
      - series: webhook_trace_connection_outcomes_total{instance="worker", backend="a/hook:443", side="webhook", caller="unknown", stage="connect", outcome="refused", result="failure"}
        values: 0+60x10
    promql_expr_test:
      - expr: configuration:webhook_trace_failures:rate5m + 0
        eval_time: 10m
        exp_samples:
          - {labels: '{kind="mutating", configuration="defaults", side="caller"}', value: 3}
          - {labels: '{kind="mutating", configuration="defaults", side="webhook"}', value: 1}
          - {labels: '{kind="validating", configuration="policy", side="caller"}', value: 3}
          - {labels: '{kind="validating", configuration="policy", side="webhook"}', value: 1}
      - expr: configuration_outcome:webhook_trace_failures:rate5m + 0
        eval_time: 10m
        exp_samples:
          - {labels: '{kind="mutating", configuration="defaults", side="caller", outcome="refused"}', value: 1}
          - {labels: '{kind="mutating", configuration="defaults", side="caller", outcome="tls_reset"}', value: 2}
          - {labels: '{kind="mutating", configuration="defaults", side="webhook", outcome="refused"}', value: 1}
          - {labels: '{kind="validating", configuration="policy", side="caller", outcome="refused"}', value: 1}
          - {labels: '{kind="validating", configuration="policy", side="caller", outcome="tls_reset"}', value: 2}
          - {labels: '{kind="validating", configuration="policy", side="webhook", outcome="refused"}', value: 1}

  - name: one configuration adds up its backends, its API servers and both stages
    interval: 1m
    input_series:
      - series: webhook_trace_backend_info{instance="cp1", backend="a/one:443", kind="mutating", configuration="both", webhook="one", failure_policy="Fail"}
        values: 1+0x10
      - series: webhook_trace_backend_info{instance="cp1", backend="a/two:443", kind="mutating", configuration="both", webhook="two", failure_policy="Fail"}
        values: 1+0x10
      - series: webhook_trace_connection_outcomes_total{instance="cp1", backend="a/one:443", side="caller", caller="apiserver", stage="connect", outcome="syn_timeout", result="failure"}
        values: 0+60x10
      - series: webhook_trace_connection_outcomes_total{instance="cp2", backend="a/one:443", side="caller", caller="apiserver", stage="connect", outcome="syn_timeout", result="failure"}
        values: 0+60x10
      - series: webhook_trace_request_outcomes_total{instance="cp1", backend="a/two:443", side="caller", caller="apiserver", outcome="request_unacked", result="failure"}
        values: 0+240x10
      - series: webhook_trace_connection_outcomes_total{instance="cp1", backend="a/two:443", side="caller", caller="apiserver", stage="request", outcome="packet_dropped", result="failure"}
        values: 0+240x10
    promql_expr_test:
      - expr: configuration:webhook_trace_failures:rate5m + 0
        eval_time: 10m
        exp_samples:
          - {labels: '{kind="mutating", configuration="both", side="caller"}', value: 6}
      - expr: configuration_outcome:webhook_trace_failures:rate5m + 0
        eval_time: 10m
        exp_samples:
          - {labels: '{kind="mutating", configuration="both", side="caller", outcome="syn_timeout"}', value: 2}
          - {labels: '{kind="mutating", configuration="both", side="caller", outcome="request_unacked"}', value: 4}
          - {labels: '{kind="mutating", configuration="both", side="caller", outcome="packet_dropped"}', value: 4}

  - name: successes and other callers are no failures
    interval: 1m
    input_series:
      - series: webhook_trace_backend_info{instance="worker", backend="a/hook:443", kind="mutating", configuration="quiet", webhook="pods", failure_policy="Fail"}
        values: 1+0x10
      - series: webhook_trace_connection_attempts_total{instance="worker", backend="a/hook:443", side="webhook", caller="apiserver"}
        values: 0+60x10
      - series: webhook_trace_connection_attempts_total{instance="worker", backend="a/hook:443", side="webhook", caller="other"}
        values: 0+600x10
      - series: webhook_trace_connection_outcomes_total{instance="worker", backend="a/hook:443", side="webhook", caller="apiserver", stage="tls", outcome="established", result="success"}
        values: 0+60x10
      - series: webhook_trace_connection_outcomes_total{instance="worker", backend="a/hook:443", side="webhook", caller="other", stage="connect", outcome="refused", result="failure"}
        values: 0+600x10
      - series: webhook_trace_request_outcomes_total{instance="worker", backend="a/hook:443", side="webhook", caller="other", outcome="request_aborted", result="failure"}
        values: 0+600x10
    promql_expr_test:
      - expr: configuration:webhook_trace_failures:rate5m or configuration_outcome:webhook_trace_failures:rate5m
        eval_time: 10m
        exp_samples: []
      - expr: configuration:webhook_trace_attempts:rate5m + 0
        eval_time: 10m
        exp_samples:
          - {labels: '{kind="mutating", configuration="quiet", side="webhook"}', value: 1}
