{{/*
A digest of the settings that the program .name reads. It is an annotation of the Pods, so a change of other settings
does not restart them. A key that is not listed here concerns every program.
*/}}
{{- define "wakeline.settingsDigest" -}}
{{- $all := include "wakeline.settings" .root | fromJson }}
{{- $tables := $all.functions | default dict }}
{{- $bridge := $all.bridge | default dict }}
{{- $scripts := merge (pick $tables "runner") (include "wakeline.scripts" .root | fromJson) }}
{{- /* The bridge and the workers each take the cloud's login from the other's table. */}}
{{- $cloud := ternary (pick (get $tables "openstack-workers" | default dict) "cloud" "region" "name") nil (hasKey $tables "openstack-workers") }}
{{- $own := dict "table" (get $tables .name) }}
{{- if has .name (list "init" "export") }}{{ $own = omit $all "ui" }}
{{- else if eq .name "bridge" }}
  {{- /* It learns what functions need from NATS. With nothing to watch, it follows the cluster only if there is a function. */}}
  {{- $follows := or (dig "watch" true $bridge) (omit $tables "forwarder") | empty | not }}
  {{- $own = dict "bridge" $bridge "cloud" $cloud "archives" (not (empty $all.archive)) "follows" $follows }}
{{- else if eq .name "archiver" }}{{ $own = pick $all "archive" }}
{{- else if eq .name "ui" }}{{ $own = set (pick $all "ui" "archive") "scripts" $scripts }}
{{- else if eq .name "runner" }}{{ $own = $scripts }}
{{- else if eq .name "forwarder" }}
  {{- /* It posts to the functions that have a URL, and checks each route against what the others publish. */}}
  {{- range $name, $table := $tables }}{{ $_ := set $own (printf "functions.%s" $name) (ternary $table true (not (empty ($table).url))) }}{{ end }}
  {{- $own = merge $own (pick $all "bridge" "http") (dict "cloud" $cloud) }}
{{- else if not (has .name (list "plugin-agent" "agent-authorizer" "consumer-proxy")) }}
  {{- $own = merge $own (pick $all "http") (pick (ternary $bridge dict (eq .name "openstack-workers")) "openstack") }}
{{- end }}
{{- list (omit $all "functions" "bridge" "archive" "ui" "http") $own | toJson | sha256sum }}
{{- end }}
