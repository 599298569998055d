{{- $keys := list }}
{{- if not .Values.existingSecret }}
  {{- $keys = list "digest-key" }}
  {{- if or .Values.nats.bundled (eq .Values.scaling.mode "knative") }}
    {{- $keys = concat $keys (list "route" "http-token") (include "wakeline.natsUserNames" . | trim | splitList " ") }}
  {{- end }}
{{- end }}
{{- /* Without an existingSecret, this is the Secret of all passwords. */}}
{{- $secret := include "wakeline.authorizerSecret" . }}
{{- if and (include "wakeline.authorizesAgents" .) (ne $secret .Values.existingSecret) }}
  {{- $keys = concat $keys (list "agent-authorizer" "--key-pair" "agent-issuer") | uniq }}
{{- end }}
{{- with $keys }}
{{- $args := concat (list "passwords" $secret) . }}
{{- $hook := dict "root" $ "name" "passwords" "phases" "pre-install,pre-upgrade" "secret" $secret "verbs" (list "get" "patch") "args" $args }}
{{- include "wakeline.hookAccount" $hook }}
{{- include "wakeline.hookJob" $hook }}
{{- end }}
