{{- $scaling := .Values.scaling }}
{{- $names := include "wakeline.functions" . | fromJson | keys | sortAlpha }}
{{- if include "wakeline.forwards" . }}{{ $names = append $names "forwarder" }}{{ end }}
{{- if include "wakeline.runsScripts" . }}{{ $names = append $names "runner" }}{{ end }}
{{- range $name := $names }}
{{- $pulls := has $name (list "forwarder" "runner") }}
{{- $program := dict "root" $ "name" $name }}
{{- $consumers := include "wakeline.consumers" $program | fromJsonArray }}
{{- if and (eq $scaling.mode "knative") (not $pulls) }}
---
apiVersion: serving.knative.dev/v1
kind: Service
metadata: {{- include "wakeline.workloadMetadata" (merge (dict "labels" (dict "networking.knative.dev/visibility" "cluster-local")) $program) | nindent 2 }}
spec:
  {{- $annotations := dict "autoscaling.knative.dev/max-scale" (toString $scaling.maxReplicas) }}
  {{- $pod := include "wakeline.pod" (merge (dict "kind" "knative" "args" (list "--http") "annotations" $annotations) $program) | trim }}
  {{- include "wakeline.checkKnative" (dict "root" $ "name" $name "pod" (fromYaml $pod)) }}
  template: {{- $pod | nindent 4 }}
{{- else if and (eq $scaling.mode "keda") $consumers }}
{{- include "wakeline.deployment" (set $program "isScaled" true) }}
{{- $monitor := $scaling.keda.monitoringEndpoint | default (ternary (printf "%s-nats.%s.svc:8222" $.Release.Name $.Release.Namespace) "" $.Values.nats.bundled) }}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {{- include "wakeline.metadata" $program | nindent 2 }}
spec:
  scaleTargetRef: { name: {{ $.Release.Name }}-{{ $name }} }
  minReplicaCount: 0
  {{- /* One replica of these works at a time, however many there are. */}}
  maxReplicaCount: {{ ternary 1 $scaling.maxReplicas $pulls }}
  pollingInterval: {{ $scaling.keda.pollingInterval }}
  cooldownPeriod: {{ $scaling.keda.cooldownPeriod }}
  triggers:
    {{- range $consumers }}
    - type: nats-jetstream
      metadata:
        natsServerMonitoringEndpoint: {{ required "an external NATS needs scaling.keda.monitoringEndpoint" $monitor | quote }}
        account: {{ ternary (include "wakeline.natsLogAccount" $) $scaling.keda.account $.Values.nats.bundled | quote }}
        stream: {{ include "wakeline.stream" $.Values.config | quote }}
        consumer: {{ quote . }}
        lagThreshold: "1000"
        activationLagThreshold: "0"
    {{- end }}
{{- else }}
{{- include "wakeline.deployment" $program }}
{{- end }}
{{- end }}
