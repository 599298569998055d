{{/* Not empty if each plugin agent logs in with its Pod's token, and may then speak only for its own Node. */}}
{{- define "wakeline.authorizesAgents" -}}
{{- if not (hasKey (include "wakeline.functions" . | fromJson) "plugin-registrar") }}
{{- else if .Values.nats.externalUsers }}
  {{- /* The chart cannot see an external server's configuration, so its values must say that it has the accounts. */}}
  {{- if .Values.nats.accounts }}true{{ end }}
{{- else if and .Values.nats.bundled (include "wakeline.natsSeparatesUsers" .) }}true
{{- end }}
{{- end }}

{{/* The part of the server's configuration that hands their logins to the authorizer. */}}
{{- define "wakeline.natsCallout" -}}
{{- if include "wakeline.authorizesAgents" . -}}
authorization {
  timeout: 5
  auth_callout { issuer: $AGENT_ISSUER_PUBLIC, account: user-agent-authorizer, auth_users: [agent-authorizer], allowed_accounts: [user-plugin-agent] }
}
{{- end }}
{{- end }}

{{- if include "wakeline.authorizesAgents" . }}
{{- $agent := printf "system:serviceaccount:%s:%s-plugin-agent" .Release.Namespace .Release.Name }}
{{- $needs := get (include "wakeline.natsNeeds" . | fromJson) "plugin-agent" }}
{{- $args := concat (list "authorize-agents" "--agent" $agent "--account" "user-plugin-agent") $needs.ofNode }}
{{- $issuer := set (include "wakeline.fromSecret" (dict "root" . "key" "agent-issuer") | fromYaml) "name" "AGENT_ISSUER" }}
{{- include "wakeline.deployment" (dict "root" . "name" "agent-authorizer" "args" $args "env" (list $issuer)) }}
{{- end }}
