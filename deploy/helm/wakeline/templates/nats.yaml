{{/*
The fields of the container .name, which runs nats-server with the file <name>.conf and the variables .env. It reaches
its peers on .routePort. .hasLog gives it the volume, and .hasUsers the passwords.
*/}}
{{- define "wakeline.natsContainer" -}}
{{- $root := .root }}
{{- $hasTls := include "wakeline.natsTlsSecret" $root }}
{{- $config := printf "/etc/nats/%s.conf" .name -}}
name: {{ .name }}
image: {{ $root.Values.nats.image | quote }}
{{- if include "wakeline.natsHasScript" $root }}
command: [{{ if .hasLog }}sh, /etc/nats/move-log.sh, {{ end }}sh, /etc/nats/run.sh]
args: [{{ $config }}{{ if $hasTls }}, /etc/nats-tls/tls.crt, /etc/nats-tls/ca.crt{{ end }}]
{{- else }}
args: [--config, {{ $config }}]
{{- end }}
resources: {{ toJson .resources }}
securityContext: {{ toJson .securityContext }}
env:
  - { name: POD_NAME, valueFrom: { fieldRef: { fieldPath: metadata.name } } }
  {{- range append (ternary (include "wakeline.natsUserNames" $root | trim | splitList " ") list .hasUsers) "route" }}
  - name: PASSWORD_{{ replace "-" "_" . }}
    {{- include "wakeline.fromSecret" (dict "root" $root "key" .) | nindent 4 }}
  {{- end }}
  {{- if and .hasUsers (include "wakeline.authorizesAgents" $root) }}
  - name: AGENT_ISSUER_PUBLIC
    {{- include "wakeline.fromSecret" (dict "root" $root "key" "agent-issuer-public") | nindent 4 }}
  {{- end }}
  {{- range until (int $root.Values.nats.replicas) }}
  - name: ROUTE_{{ . }}
    value: nats://route:$(PASSWORD_route)@{{ $root.Release.Name }}-nats-{{ . }}.{{ $root.Release.Name }}-nats.{{ $root.Release.Namespace }}.svc:{{ $.routePort }}
  {{- end }}
  {{- range $name, $value := .env }}
  - { name: {{ $name }}, value: {{ quote $value }} }
  {{- end }}
volumeMounts:
  - { name: config, mountPath: /etc/nats }
  {{- if .hasLog }}
  - { name: data, mountPath: /data }
  {{- end }}
  {{- if $hasTls }}
  - { name: tls, mountPath: /etc/nats-tls, readOnly: true }
  {{- end }}
{{- end }}

{{- if .Values.nats.bundled }}
{{- $nats := dict "root" . "name" "nats" "hasClaim" true "isSpread" true }}
{{- $own := include "wakeline.program" $nats | fromJson }}
{{- $tlsSecret := include "wakeline.natsTlsSecret" . }}
{{- $hasLeaf := include "wakeline.natsHasLeaf" . | empty | not }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "wakeline.metadata" $nats | nindent 2 }}
data:
  nats.conf: | {{- include "wakeline.natsServer" . | nindent 4 }}
  {{- if $hasLeaf }}
  leaf.conf: | {{- include "wakeline.natsLeaf" . | nindent 4 }}
  {{- end }}
    {{- /* They end whichever file came last. */}}
    {{- include "wakeline.natsUsers" . | nindent 4 }}
  {{- if include "wakeline.natsHasScript" . }}
  move-log.sh: {{ .Files.Get "files/move-log.sh" | quote }}
  run.sh: {{ .Files.Get "files/run-nats.sh" | quote }}
  {{- end }}
---
apiVersion: v1
kind: Service
metadata: {{- include "wakeline.metadata" $nats | nindent 2 }}
spec:
  # Servers find each other by it before they are ready, and KEDA finds a consumer's leader.
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "wakeline.selector" $nats | nindent 4 }}
  ports: [{ name: nats, port: 4222 }, { name: monitor, port: 8222 }, { name: cluster, port: 6222 }]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "wakeline.workloadMetadata" $nats | nindent 2 }}
spec:
  serviceName: {{ .Release.Name }}-nats
  replicas: {{ .Values.nats.replicas }}
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "wakeline.selector" $nats | nindent 6 }}
  template:
    metadata:
      {{- $labels := merge (dict "wakeline.io/settings" (include "wakeline.natsDigest" .)) ($own.podLabels | default dict) }}
      labels: {{- include "wakeline.labels" (dict "root" . "name" "nats" "labels" $labels) | nindent 8 }}
      annotations: {{ toJson $own.podAnnotations }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      {{- include "wakeline.placement" $nats | trim | nindent 6 }}
      containers:
        {{- $service := printf "%s-nats.%s.svc" .Release.Name .Release.Namespace }}
        {{- $env := dict "ACCOUNT" (include "wakeline.natsLogAccount" .) "CAN_MOVE_LOG" (include "wakeline.natsCanMoveLog" .) "STORE_DIR" "/data" }}
        {{- if $hasLeaf }}{{ $_ := set $env "LEAF_ADDRESS" (printf "$(POD_NAME).%s:4222" $service) }}{{ end }}
        {{- $container := dict "root" . "name" "nats" "hasLog" true "hasUsers" (not $hasLeaf) "routePort" 6222 "env" $env }}
        - {{ include "wakeline.natsContainer" (merge $container (pick $own "resources" "securityContext")) | indent 10 | trim }}
          ports: [{{ if not $hasLeaf }}{ name: nats, containerPort: 4222 }, {{ end }}{ name: monitor, containerPort: 8222 }]
          readinessProbe: { httpGet: { path: /healthz, port: monitor }, periodSeconds: 3 }
          # A server that met a full disk takes no writes until it is restarted. Recovery may take an hour.
          {{- $health := ternary "/healthz" "/healthz?js-enabled-only=true" (eq (int .Values.nats.replicas) 1) }}
          startupProbe: { httpGet: { path: {{ quote $health }}, port: monitor }, periodSeconds: 3, timeoutSeconds: 3, failureThreshold: 1200 }
          livenessProbe: { httpGet: { path: {{ quote $health }}, port: monitor }, periodSeconds: 20, timeoutSeconds: 10, failureThreshold: 6 }
        {{- if $hasLeaf }}
        {{- $url := "nats://route:$(PASSWORD_route)@%s:7422" }}
        {{- $env := dict "OWN_SERVER" (printf $url "127.0.0.1") "ANY_SERVER" (printf $url $service) }}
        {{- $resources := set (pick $own.resources "limits") "requests" (dict "cpu" "10m" "memory" "64Mi") }}
        {{- $container := dict "root" . "name" "leaf" "hasUsers" true "routePort" 6223 "env" $env "resources" $resources "securityContext" $own.securityContext }}
        - {{ include "wakeline.natsContainer" $container | indent 10 | trim }}
          ports: [{ name: nats, containerPort: 4222 }]
          readinessProbe: { httpGet: { path: /healthz, port: 8223 }, periodSeconds: 3 }
          livenessProbe: { httpGet: { path: /healthz, port: 8223 }, periodSeconds: 20, timeoutSeconds: 10, failureThreshold: 6 }
        {{- end }}
      volumes:
        - { name: config, configMap: { name: {{ .Release.Name }}-nats } }
        {{- with $tlsSecret }}
        - { name: tls, secret: { secretName: {{ quote . }} } }
        {{- end }}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata: { name: data }
      spec:
        accessModes: [ReadWriteOnce]
        resources: { requests: { storage: {{ .Values.nats.storage.size }} } }
        {{- if kindIs "string" .Values.nats.storage.className }}
        storageClassName: {{ quote .Values.nats.storage.className }}
        {{- end }}
{{- include "wakeline.disruptionBudget" $nats }}
{{- end }}
