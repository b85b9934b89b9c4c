apiVersion: v2
name: webhook-trace
description: Traces Kubernetes admission webhook connections with eBPF
type: application
version: 0.1.0
appVersion: 0.1.0
keywords: [admission, webhook, ebpf, observability]
