{{- $pod := include "wakeline.pod" (dict "root" . "name" "init" "kind" "job" "args" (list "init" "--wait" "5m")) | trim -}}
# Not a hook: it needs the bundled NATS, and the other programs are not ready until it has run. New settings give it a
# new name, so it runs again.
apiVersion: batch/v1
kind: Job
metadata: {{- include "wakeline.workloadMetadata" (dict "root" . "name" "init" "suffix" (printf "-%s" (sha256sum $pod | trunc 8))) | nindent 2 }}
spec:
  template: {{- $pod | nindent 4 }}
