{{- define "wakeline.fromSecret" -}}
{{- $isOfAuthorizer := has .key (list "agent-authorizer" "agent-issuer" "agent-issuer-public") -}}
valueFrom: { secretKeyRef: { name: {{ include (ternary "wakeline.authorizerSecret" "wakeline.secret" $isOfAuthorizer) .root | quote }}, key: {{ .key }} } }
{{- end }}

{{/* The fields of a container that run the program .name with .args. */}}
{{- define "wakeline.container" -}}
{{- $own := include "wakeline.program" . | fromJson -}}
name: {{ .name }}
image: {{ include "wakeline.image" .root }}
imagePullPolicy: {{ .root.Values.image.pullPolicy }}
command: [{{ include "wakeline.command" . }}]
args: {{ toJson .args }}
resources: {{ toJson $own.resources }}
securityContext: {{ toJson $own.securityContext }}
{{- end }}

{{/* A Pod template for the program .name, with .args. .kind is server, job or knative. .env, .volumes, .mounts, .affinity and .annotations add to it. With .hasOwnLogin, .env says how it logs in to NATS. */}}
{{- define "wakeline.pod" -}}
{{- $root := .root }}
{{- $own := include "wakeline.program" . | fromJson }}
{{- $isPage := eq .name "ui" }}
{{- $isFunction := hasKey (include "wakeline.functions" $root | fromJson) .name }}
{{- $args := concat (.args | default list) (ternary (list "--listen" (ternary "0.0.0.0:8420" "0.0.0.0:9090" $isPage)) list (eq .kind "server")) }}
{{- $volumes := list (dict "name" "settings" "configMap" (dict "name" (printf "%s-settings" $root.Release.Name))) }}
{{- $mounts := list (dict "name" "settings" "mountPath" "/etc/wakeline/settings" "readOnly" true) }}
{{- with include "wakeline.natsTlsSecret" $root }}
  {{- /* Only the authority: the Secret also has the server's key. */}}
  {{- $volumes = append $volumes (dict "name" "nats-ca" "secret" (dict "secretName" . "items" (list (dict "key" "ca.crt" "path" "ca.crt")))) }}
  {{- $mounts = append $mounts (dict "name" "nats-ca" "mountPath" "/etc/wakeline/nats" "readOnly" true) }}
{{- end }}
{{- $annotations := dict "wakeline.io/settings" (include "wakeline.settingsDigest" .) }}
metadata:
  labels: {{- include "wakeline.labels" (dict "root" $root "name" .name "labels" $own.podLabels) | nindent 4 }}
  annotations: {{- merge $annotations (.annotations | default dict) ($own.podAnnotations | default dict) | toYaml | nindent 4 }}
spec:
  serviceAccountName: {{ $root.Release.Name }}-{{ .name }}
  enableServiceLinks: false
  {{- if eq .kind "job" }}
  restartPolicy: OnFailure
  {{- end }}
  {{- include "wakeline.placement" . | trim | nindent 2 }}
  containers:
    - {{ include "wakeline.container" (dict "root" $root "name" .name "args" $args) | indent 6 | trim }}
      env:
        - { name: WAKELINE_CONFIG, value: /etc/wakeline/settings/wakeline.yaml }
        {{- if and (or $root.Values.nats.bundled $root.Values.nats.externalUsers) (not .hasOwnLogin) }}
        {{- $user := get (dict "export" "reader" "consumer-proxy" "init") .name | default .name }}
        - { name: WAKELINE_NATS__USER, value: {{ $user }} }
        - { name: WAKELINE_NATS__INBOX_PREFIX, value: _INBOX_{{ $user }} }
        - name: WAKELINE_NATS__PASSWORD
          {{- include "wakeline.fromSecret" (dict "root" $root "key" $user) | nindent 10 }}
        {{- end }}
        {{- if and (eq $root.Values.scaling.mode "knative") (or $isFunction (eq .name "forwarder")) }}
        - name: WAKELINE_HTTP__TOKEN
          {{- include "wakeline.fromSecret" (dict "root" $root "key" "http-token") | nindent 10 }}
        {{- end }}
        {{- range concat (.env | default list) ($own.env | default list) }}
        - {{ toJson . }}
        {{- end }}
      {{- with $own.envFrom }}
      envFrom: {{ toJson . }}
      {{- end }}
      {{- if $isPage }}
      {{- /* It has no metrics, and listens only once it has reached the log. */}}
      ports: [{ name: http, containerPort: 8420 }]
      startupProbe: { httpGet: { path: /healthz, port: http }, periodSeconds: 2, failureThreshold: 150 }
      livenessProbe: { httpGet: { path: /healthz, port: http }, timeoutSeconds: 5, failureThreshold: 6 }
      readinessProbe: { httpGet: { path: /healthz, port: http }, timeoutSeconds: 5, periodSeconds: 3 }
      {{- else if eq .kind "server" }}
      ports: [{ name: metrics, containerPort: 9090 }]
      livenessProbe: { httpGet: { path: /healthz, port: metrics }, failureThreshold: 6 }
      readinessProbe: { httpGet: { path: /readyz, port: metrics }, periodSeconds: 3 }
      {{- end }}
      volumeMounts: {{ concat $mounts (.mounts | default list) ($own.volumeMounts | default list) | toJson }}
  volumes: {{ concat $volumes (.volumes | default list) ($own.volumes | default list) | toJson }}
{{- end }}

{{/* With .isScaled, something else sets the replicas. With .hasClaim, it writes to a persistent volume. */}}
{{- define "wakeline.deployment" }}
{{- $replicas := (include "wakeline.program" . | fromJson).replicas }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "wakeline.workloadMetadata" . | nindent 2 }}
spec:
  {{- if not .isScaled }}
  replicas: {{ $replicas }}
  {{- end }}
  {{- if .hasClaim }}
  # A new Pod on another Node cannot attach the volume before the old one has gone.
  strategy: { type: RollingUpdate, rollingUpdate: { maxSurge: 0, maxUnavailable: 1 } }
  {{- end }}
  selector:
    matchLabels: {{- include "wakeline.selector" . | nindent 6 }}
  template: {{- include "wakeline.pod" (merge (dict "kind" "server" "isSpread" (gt (int $replicas) 1)) .) | trim | nindent 4 }}
{{- if not .isScaled }}{{ include "wakeline.disruptionBudget" . }}{{ end }}
{{- end }}
