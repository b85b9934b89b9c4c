{{/* Clients find the agents by this label. Names are fixed too, since host ports allow one release. */}}
{{- define "webhook-trace.selector" -}}
app.kubernetes.io/name: webhook-trace
{{- end }}

{{- define "webhook-trace.labels" -}}
{{ include "webhook-trace.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{- define "webhook-trace.image" -}}
{{- with .Values.image -}}
{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}
{{- end }}
{{- end }}
