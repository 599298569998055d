apiVersion: v1
kind: ConfigMap
metadata: {{- include "wakeline.metadata" (dict "root" . "name" "settings") | nindent 2 }}
data:
  wakeline.yaml: {{ include "wakeline.settings" . | quote }}
