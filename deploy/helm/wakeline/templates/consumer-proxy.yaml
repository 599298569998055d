{{/* Not empty if the users' accounts reach NATS's consumer API through the proxy. */}}
{{- define "wakeline.hasConsumerProxy" -}}
{{- if or .Values.nats.bundled .Values.nats.externalUsers }}{{ include "wakeline.natsSeparatesUsers" . }}{{ end }}
{{- end }}

{{- if include "wakeline.hasConsumerProxy" . }}
{{- include "wakeline.deployment" (dict "root" . "name" "consumer-proxy" "args" (list "proxy-consumers")) }}
{{- end }}
