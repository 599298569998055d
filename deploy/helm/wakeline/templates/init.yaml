{{- $job := dict "root" . "name" "init" "kind" "job" "args" (list "init" "--wait" "5m") }}
{{- /* With TLS, it cannot reach a server of version 0.1.0, and the certificate lacks this Service's name. */}}
{{- if and .Values.nats.bundled (not (include "wakeline.natsTlsSecret" .)) (not (.Values.config.nats).url) }}
{{- $url := printf "nats://%s-nats-updated.%s.svc:4222" .Release.Name .Release.Namespace }}
{{- $_ := set $job "env" (list (dict "name" "WAKELINE_NATS__URL" "value" $url)) }}
# The first server, once it has the new configuration. An update replaces it last. `init` waits for that, or it could
# size the log for the storage of the old servers, and the new ones would refuse it.
apiVersion: v1
kind: Service
metadata: {{- include "wakeline.metadata" (dict "root" . "name" "nats" "suffix" "-updated") | nindent 2 }}
spec:
  clusterIP: None
  selector:
    statefulset.kubernetes.io/pod-name: {{ .Release.Name }}-nats-0
    wakeline.io/settings: {{ include "wakeline.natsDigest" . | quote }}
  ports: [{ name: nats, port: 4222 }]
---
{{- end }}
{{- $pod := include "wakeline.pod" $job | trim }}
# Not a hook: it needs the bundled NATS, and the other programs are not ready until it has run. New settings give it a
# new name, so it runs again.
apiVersion: batch/v1
kind: Job
metadata: {{- include "wakeline.workloadMetadata" (dict "root" . "name" "init" "suffix" (printf "-%s" (sha256sum $pod | trunc 8))) | nindent 2 }}
spec:
  template: {{- $pod | nindent 4 }}
