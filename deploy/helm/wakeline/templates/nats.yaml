{{/* Nine tenths of the volume, in bytes. The rest is for the file system and for replication. */}}
{{- define "wakeline.natsStorage" -}}
{{- $bytes := mulf (include "wakeline.quantity" (dict "value" .Values.nats.storage.size "path" "nats.storage.size") | float64) 0.9 | int64 }}
{{- if le $bytes 0 }}{{ fail "nats.storage.size is too small: write it like 10Gi" }}{{ end }}
{{- $bytes }}
{{- end }}

{{/* The server's configuration without its users. A change of this needs a restart. */}}
{{- define "wakeline.natsServer" -}}
{{- $hasTls := include "wakeline.natsTlsSecret" . }}
{{- $certificate := "cert_file: \"/etc/nats-tls/tls.crt\", key_file: \"/etc/nats-tls/tls.key\"" -}}
server_name: $POD_NAME
listen: 0.0.0.0:4222
http: 0.0.0.0:8222
lame_duck_duration: 30s
{{- if $hasTls }}
tls { {{ $certificate }} }
{{- end }}
{{- /* A server is unhealthy while its folder has streams of an account that it does not know. */}}
{{- $folder := ternary "/data" "/data/accounts" (eq (include "wakeline.natsAccount" .) "$G") }}
{{- $jetstream := merge (dict "store_dir" $folder) (.Values.nats.jetstream | default dict) }}
{{- /* Without a limit, the server takes one from the free space at each start, which the log itself has lowered. */}}
{{- if not (or $jetstream.max_file_store $jetstream.max_file) }}
  {{- $_ := set $jetstream "max_file_store" (include "wakeline.natsStorage" . | int64) }}
{{- end }}
jetstream: {{ toJson $jetstream }}
{{- if gt (int .Values.nats.replicas) 1 }}
cluster {
  name: wakeline
  listen: 0.0.0.0:6222
  authorization { user: route, password: $PASSWORD_route }
  routes: [{{ range until (int .Values.nats.replicas) }}$ROUTE_{{ . }}, {{ end }}]
  {{- if $hasTls }}
  tls { {{ $certificate }}, ca_file: "/etc/nats-tls/ca.crt" }
  {{- /* It would tell clients the Pods' addresses, which the certificate does not name. */}}
  no_advertise: true
  {{- end }}
}
{{- end }}
{{- end }}

{{- define "wakeline.natsConfig" -}}
{{ include "wakeline.natsServer" . }}
{{ include "wakeline.natsUsers" . | trim }}
{{- with include "wakeline.natsCallout" . }}
{{ . }}
{{- end }}
{{- end }}

{{- if .Values.nats.bundled }}
{{- $nats := dict "root" . "name" "nats" "hasClaim" true "isSpread" true }}
{{- $own := include "wakeline.program" $nats | fromJson }}
{{- $tlsSecret := include "wakeline.natsTlsSecret" . }}
{{- $reloads := include "wakeline.natsHasScript" . | empty | not }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "wakeline.metadata" $nats | nindent 2 }}
data:
  nats.conf: | {{- include "wakeline.natsConfig" . | nindent 4 }}
  {{- if $reloads }}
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
      labels: {{- include "wakeline.labels" (dict "root" . "name" "nats" "labels" $own.podLabels) | nindent 8 }}
      {{- $digest := include (ternary "wakeline.natsServer" "wakeline.natsConfig" $reloads) . | sha256sum }}
      annotations: {{ merge (dict "wakeline.io/settings" $digest) ($own.podAnnotations | default dict) | toJson }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      {{- include "wakeline.placement" $nats | trim | nindent 6 }}
      containers:
        - name: nats
          image: {{ .Values.nats.image | quote }}
          {{- if $reloads }}
          command: [sh, /etc/nats/run.sh]
          args: [/etc/nats/nats.conf{{ if $tlsSecret }}, /etc/nats-tls/tls.crt, /etc/nats-tls/ca.crt{{ end }}]
          {{- else }}
          args: [--config, /etc/nats/nats.conf]
          {{- end }}
          resources: {{ toJson $own.resources }}
          securityContext: {{ toJson $own.securityContext }}
          env:
            - { name: POD_NAME, valueFrom: { fieldRef: { fieldPath: metadata.name } } }
            - { name: ACCOUNT, value: {{ include "wakeline.natsAccount" . | quote }} }
            - { name: CAN_MOVE_LOG, value: {{ include "wakeline.natsCanMoveLog" . | quote }} }
            - { name: STORE_DIR, value: /data }
            {{- range append (include "wakeline.natsUserNames" . | trim | splitList " ") "route" }}
            - name: PASSWORD_{{ replace "-" "_" . }}
              {{- include "wakeline.fromSecret" (dict "root" $ "key" .) | nindent 14 }}
            {{- end }}
            {{- if include "wakeline.authorizesAgents" . }}
            - name: AGENT_ISSUER_PUBLIC
              {{- include "wakeline.fromSecret" (dict "root" . "key" "agent-issuer-public") | nindent 14 }}
            {{- end }}
            {{- range until (int .Values.nats.replicas) }}
            - name: ROUTE_{{ . }}
              value: nats://route:$(PASSWORD_route)@{{ $.Release.Name }}-nats-{{ . }}.{{ $.Release.Name }}-nats.{{ $.Release.Namespace }}.svc:6222
            {{- end }}
          ports: [{ name: nats, containerPort: 4222 }, { name: monitor, containerPort: 8222 }]
          readinessProbe: { httpGet: { path: /healthz, port: monitor }, periodSeconds: 3 }
          # A server that met a full disk takes no writes until it is restarted. Recovery may take an hour.
          {{- $health := ternary "/healthz" "/healthz?js-enabled-only=true" (eq (int .Values.nats.replicas) 1) }}
          startupProbe: { httpGet: { path: {{ quote $health }}, port: monitor }, periodSeconds: 3, timeoutSeconds: 3, failureThreshold: 1200 }
          livenessProbe: { httpGet: { path: {{ quote $health }}, port: monitor }, periodSeconds: 20, timeoutSeconds: 10, failureThreshold: 6 }
          volumeMounts:
            - { name: config, mountPath: /etc/nats }
            - { name: data, mountPath: /data }
            {{- if $tlsSecret }}
            - { name: tls, mountPath: /etc/nats-tls, readOnly: true }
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
