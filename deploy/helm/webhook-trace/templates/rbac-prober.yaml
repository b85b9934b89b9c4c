apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: webhook-trace-prober
  labels:
    {{- include "webhook-trace.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [pods/proxy]
    verbs: [get]
{{- with .Values.access.probers }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: webhook-trace-prober
  labels:
    {{- include "webhook-trace.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: webhook-trace-prober
subjects:
  {{- toYaml . | nindent 2 }}
{{- end }}
