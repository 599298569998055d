{{/* Not empty if the server's Pod runs the scripts of `files`, which need a shell. */}}
{{- define "wakeline.natsHasScript" -}}
{{- if ternary .Values.nats.reload (contains "alpine" .Values.nats.image) (kindIs "bool" .Values.nats.reload) }}true{{ end }}
{{- end }}

{{/* Not empty if `move-log.sh` can give the log to another account. Replication and encryption depend on its name. */}}
{{- define "wakeline.natsCanMoveLog" -}}
{{- $isEncrypted := pick (.Values.nats.jetstream | default dict) "key" "ek" "encryption_key" "tpm" }}
{{- if and (include "wakeline.natsHasScript" .) (eq (int .Values.nats.replicas) 1) (not $isEncrypted) }}true{{ end }}
{{- end }}

{{/* Not empty unless all users share one account. */}}
{{- define "wakeline.natsSeparatesUsers" -}}
{{- if ne (toString .Values.nats.accounts) "false" }}true{{ end }}
{{- end }}

{{/* The account that has the log. Where the log cannot be moved, an installation keeps the one that it has. */}}
{{- define "wakeline.natsLogAccount" -}}
{{- $isGlobal := .Values.nats.keepGlobalAccount }}
{{- if not (include "wakeline.natsSeparatesUsers" .) }}{{ $isGlobal = true }}
{{- else if not (kindIs "bool" $isGlobal) }}{{ $isGlobal = not (or (include "wakeline.natsCanMoveLog" .) (include "wakeline.natsHasNoGlobalLog" .)) }}
{{- end }}
{{- ternary "$G" "WAKELINE" $isGlobal }}
{{- end }}

{{/* Not empty if the users' accounts are on a leaf node, since they can import nothing from the global account. */}}
{{- define "wakeline.natsHasLeaf" -}}
{{- if and (include "wakeline.natsSeparatesUsers" .) (eq (include "wakeline.natsLogAccount" .) "$G") }}true{{ end }}
{{- end }}

{{/* Not empty if no log is in the global account, or if the server would refuse to start beside one. */}}
{{- define "wakeline.natsHasNoGlobalLog" -}}
{{- $installed := lookup "v1" "ConfigMap" .Release.Namespace (printf "%s-nats" .Release.Name) }}
{{- $claim := printf "data-%s-nats-0" .Release.Name }}
{{- if $installed }}
  {{- if contains "accounts {" (dig "data" "nats.conf" "" $installed) }}true{{ end }}
{{- else if lookup "v1" "PersistentVolumeClaim" .Release.Namespace $claim }}
  {{- fail (printf "nats.keepGlobalAccount: the claim %s has an earlier log. Set false if its volume has the folder accounts, or else true" $claim) }}
{{- else }}
  {{- /* With a cluster, even an empty list has fields. */}}
  {{- if not (or (include "wakeline.natsHasScript" .) (lookup "v1" "PersistentVolumeClaim" .Release.Namespace "")) }}
    {{- fail "nats.keepGlobalAccount: without a shell in nats.image, or with nats.reload false, neither Helm nor the Pod can tell which account has the log. Set true for a log of version 0.1.0, or else false" }}
  {{- end -}}
  true
{{- end }}
{{- end }}
