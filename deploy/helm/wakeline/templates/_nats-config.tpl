{{/* Nine tenths of the volume, in bytes. The rest is for the file system and for replication. */}}
{{- define "wakeline.natsStorage" -}}
{{- $bytes := mulf (include "wakeline.quantity" (dict "value" .Values.nats.storage.size "path" "nats.storage.size") | float64) 0.9 | int64 }}
{{- if le $bytes 0 }}{{ fail "nats.storage.size is too small: write it like 10Gi" }}{{ end }}
{{- $bytes }}
{{- end }}

{{/* A `tls` block, if NATS has TLS. With .isPeer, it is for a server that connects to others. */}}
{{- define "wakeline.natsTls" -}}
{{- if include "wakeline.natsTlsSecret" .root -}}
tls { cert_file: "/etc/nats-tls/tls.crt", key_file: "/etc/nats-tls/tls.key"{{ if .isPeer }}, ca_file: "/etc/nats-tls/ca.crt"{{ end }} }
{{- end }}
{{- end }}

{{/* With several servers, the block that joins them on .port as the cluster .name. */}}
{{- define "wakeline.natsCluster" -}}
{{- if gt (int .root.Values.nats.replicas) 1 -}}
cluster {
  name: {{ .name }}
  listen: 0.0.0.0:{{ .port }}
  authorization { user: route, password: $PASSWORD_route }
  routes: [{{ range until (int .root.Values.nats.replicas) }}$ROUTE_{{ . }}, {{ end }}]
  {{- with include "wakeline.natsTls" (dict "root" .root "isPeer" true) }}
  {{ . }}
  {{- /* It would tell clients the Pods' addresses, which the certificate does not name. */}}
  no_advertise: true
  {{- end }}
}
{{- end }}
{{- end }}

{{/* For each end of the link to a leaf node, which has the account of this name there. */}}
{{- define "wakeline.natsLink" -}}
{{- /* Otherwise JetStream's subjects do not cross the link. */ -}}
default_js_domain: { {{ quote . }}: "" }
{{- /* Requests are lost until it notices that the other end has gone. */}}
ping_interval: 5s
{{- end }}

{{/* The configuration of the server that has the log, without its users. A change of this needs a restart. */}}
{{- define "wakeline.natsServer" -}}
server_name: $POD_NAME
http: 0.0.0.0:8222
lame_duck_duration: 30s
{{- /* A server is unhealthy while its folder has streams of an account that it does not know. */}}
{{- $folder := ternary "/data" "/data/accounts" (eq (include "wakeline.natsLogAccount" .) "$G") }}
{{- $jetstream := merge (dict "store_dir" $folder) (.Values.nats.jetstream | default dict) }}
{{- /* Without a limit, the server takes one from the free space at each start, which the log itself has lowered. */}}
{{- if not (or $jetstream.max_file_store $jetstream.max_file) }}
  {{- $_ := set $jetstream "max_file_store" (include "wakeline.natsStorage" . | int64) }}
{{- end }}
jetstream: {{ toJson $jetstream }}
{{ include "wakeline.natsCluster" (dict "root" . "name" "wakeline" "port" 6222) }}
{{- if include "wakeline.natsHasLeaf" . }}
{{- /* Clients have no way in but the leaf node. KEDA finds the other servers by the address that each advertises. */}}
listen: 127.0.0.1:4223
client_advertise: $LEAF_ADDRESS
authorization { user: route, password: $PASSWORD_route }
{{ include "wakeline.natsLink" "$G" }}
leafnodes {
  listen: 0.0.0.0:7422
  no_advertise: true
  compression: off
  authorization { user: route, password: $PASSWORD_route }
  {{ include "wakeline.natsTls" (dict "root" .) }}
}
{{- else }}
listen: 0.0.0.0:4222
{{ include "wakeline.natsTls" (dict "root" .) }}
{{- end }}
{{- end }}

{{/* Changes with all that the servers do not reload. */}}
{{- define "wakeline.natsDigest" -}}
{{- $parts := list (include "wakeline.natsServer" .) }}
{{- if include "wakeline.natsHasLeaf" . }}{{ $parts = append $parts (include "wakeline.natsLeaf" .) }}{{ end }}
{{- if not (include "wakeline.natsHasScript" .) }}{{ $parts = append $parts (include "wakeline.natsUsers" .) }}{{ end }}
{{- toJson $parts | sha256sum | trunc 32 }}
{{- end }}

{{/*
The configuration of the leaf node, without its users. With a `server_name`, a single one would call itself a cluster,
and the bridge would not notice its restart.
*/}}
{{- define "wakeline.natsLeaf" -}}
listen: 0.0.0.0:4222
http: 0.0.0.0:8223
{{ include "wakeline.natsTls" (dict "root" .) }}
{{ include "wakeline.natsCluster" (dict "root" . "name" "wakeline-leaves" "port" 6223) }}
{{ include "wakeline.natsLink" "WAKELINE" }}
leafnodes {
  remotes: [{
    urls: [$OWN_SERVER, $ANY_SERVER]
    no_randomize: true
    account: WAKELINE
    compression: off
    {{ include "wakeline.natsTls" (dict "root" . "isPeer" true) }}
  }]
}
{{- end }}
