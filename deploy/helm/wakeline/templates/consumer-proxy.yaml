{{/* Not empty if the users' accounts reach NATS's consumer API through the proxy. */}}
{{- define "wakeline.hasConsumerProxy" -}}
{{- if .Values.nats.bundled }}{{ if ne (include "wakeline.natsAccount" .) "$G" }}true{{ end }}
{{- else if and .Values.nats.externalUsers (ne (toString .Values.nats.accounts) "false") }}true
{{- end }}
{{- end }}

{{- if include "wakeline.hasConsumerProxy" . }}
{{- include "wakeline.deployment" (dict "root" . "name" "consumer-proxy" "args" (list "proxy-consumers")) }}
{{- end }}
