{{- $metadata := include "wakeline.metadata" (dict "root" . "name" "monitoring") | fromYaml | merge (dict "labels" (deepCopy (.Values.monitoring.labels | default dict))) }}
{{- if .Values.monitoring.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{ toJson $metadata }}
spec:
  selector:
    matchLabels: { app.kubernetes.io/name: wakeline, app.kubernetes.io/instance: {{ quote .Release.Name }} }
  podMetricsEndpoints: [{ port: metrics }]
{{- end }}
{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{ toJson $metadata }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{ merge (dict "labels" (dict "grafana_dashboard" "1")) $metadata | toJson }}
data:
  wakeline.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
