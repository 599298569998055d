{{- if hasKey (.Values.config.functions | default dict) "runner" }}
{{- /* Whoever may edit a namespace may already act as its accounts, so a Function gives them no further right. */}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ printf "%s:%s-function-author" .Release.Namespace .Release.Name | quote }}
  labels: {{- include "wakeline.labels" (dict "root" . "name" "function-author") | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - { apiGroups: [wakeline.io], resources: [functions], verbs: [get, list, watch, create, update, patch, delete] }
{{- end }}
