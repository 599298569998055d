{{- if (.Values.networkPolicy).enabled }}
{{- $policy := .Values.networkPolicy }}
{{- $ofRelease := dict "matchLabels" (omit (include "wakeline.selector" (dict "root" . "name" "all") | fromYaml) "app.kubernetes.io/component") }}
{{- $pods := dict }}
{{- range concat (list "nats" "bridge" "ui") (include "wakeline.functions" . | fromJson | keys) }}
  {{- $_ := set $pods . (dict "matchLabels" (include "wakeline.selector" (dict "root" $ "name" .) | fromYaml)) }}
{{- end }}

{{- /* By policy: its Pods, and who may reach which ports. A rule with no `from` admits everyone. */}}
{{- $rules := dict "all" list }}
{{- with $policy.metricsFrom }}{{ $_ := set $rules "all" (list (dict "ports" (list (dict "port" 9090)) "from" .)) }}{{ end }}
{{- if .Values.nats.bundled }}
  {{- $clients := dict "ports" (list (dict "port" 4222)) "from" (prepend ($policy.natsFrom | default list) (dict "podSelector" $ofRelease)) }}
  {{- $links := list (dict "port" 6222) }}
  {{- if include "wakeline.natsHasLeaf" . }}{{ $links = concat $links (list (dict "port" 6223) (dict "port" 7422)) }}{{ end }}
  {{- $nats := list $clients (dict "ports" $links "from" (list (dict "podSelector" $pods.nats))) }}
  {{- $monitors := $policy.metricsFrom | default list }}
  {{- if eq .Values.scaling.mode "keda" }}
    {{- $keda := dict "kubernetes.io/metadata.name" (.Values.scaling.keda.namespace | default "keda") }}
    {{- $monitors = append $monitors (dict "namespaceSelector" (dict "matchLabels" $keda)) }}
  {{- end }}
  {{- with $monitors }}{{ $nats = append $nats (dict "ports" (list (dict "port" 8222)) "from" .) }}{{ end }}
  {{- $_ := set $rules "nats" $nats }}
{{- end }}
{{- $webhooks := list }}
{{- range compact (list (include "wakeline.admissionPort" .) (include "wakeline.auditPort" .)) }}{{ $webhooks = append $webhooks (dict "port" (int .)) }}{{ end }}
{{- with $webhooks }}{{ $_ := set $rules "bridge" (list (dict "ports" . "from" $policy.webhooksFrom)) }}{{ end }}
{{- if include "wakeline.hasPage" . }}{{ $_ := set $rules "ui" (list (dict "ports" (list (dict "port" 8420)) "from" $policy.uiFrom)) }}{{ end }}
{{- if eq .Values.scaling.mode "knative" }}
  {{- /* The ports of Knative's sidecar. Requests come through its gateway, wherever that runs, and need the token. */}}
  {{- $ports := list }}
  {{- range list 8012 8013 8022 8112 9090 9091 }}{{ $ports = append $ports (dict "port" .) }}{{ end }}
  {{- range include "wakeline.functions" . | fromJson | keys }}{{ $_ := set $rules . (list (dict "ports" $ports)) }}{{ end }}
{{- end }}

{{- range $name, $ingress := $rules }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "wakeline.metadata" (dict "root" $ "name" $name) | nindent 2 }}
spec:
  podSelector: {{ get $pods $name | default $ofRelease | toJson }}
  {{- range $ingress }}{{ if not .from }}{{ $_ := unset . "from" }}{{ end }}{{ end }}
  {{- with $ingress }}
  ingress: {{ toJson . }}
  {{- end }}
  {{- if and (eq $name "all") $policy.egress }}
  policyTypes: [Ingress, Egress]
  egress:
    # 5353 is the port of OpenShift's DNS Pods.
    - ports: [{ port: 53, protocol: UDP }, { port: 53, protocol: TCP }, { port: 5353, protocol: UDP }, { port: 5353, protocol: TCP }]
    - to: [{ podSelector: {{ toJson $ofRelease }} }]
    {{- range $policy.egress }}
    - {{ toJson . }}
    {{- end }}
  {{- else }}
  policyTypes: [Ingress]
  {{- end }}
{{- end }}
{{- end }}
