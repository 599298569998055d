{{- if not .Values.existingSecret }}
{{- $secret := include "wakeline.secret" . }}
{{- $args := list "passwords" $secret "digest-key" }}
{{- if or .Values.nats.bundled (eq .Values.scaling.mode "knative") }}
  {{- $args = concat $args (list "route" "http-token") (include "wakeline.natsUserNames" . | trim | splitList " ") }}
{{- end }}
{{- if include "wakeline.authorizesAgents" . }}{{ $args = concat $args (list "--key-pair" "agent-issuer") }}{{ end }}
{{- $hook := dict "root" . "name" "passwords" "phases" "pre-install,pre-upgrade" "secret" $secret "verbs" (list "get" "patch") "args" $args }}
{{- include "wakeline.hookAccount" $hook }}
{{- include "wakeline.hookJob" $hook }}
{{- end }}
