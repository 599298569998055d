{{- $bridge := dict "root" . "name" "bridge" }}
{{- include "wakeline.deployment" $bridge }}
{{- with dig "bridge" "audit" "listen" "" .Values.config }}
---
apiVersion: v1
kind: Service
metadata: {{- include "wakeline.metadata" (merge (dict "suffix" "-audit") $bridge) | nindent 2 }}
spec:
  selector: {{- include "wakeline.labels" $bridge | nindent 4 }}
  ports: [{ name: https, port: 443, targetPort: {{ splitList ":" . | last }} }]
{{- end }}
