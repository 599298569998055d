{{- /* The values beside `config`. */}}
{{- $values := .Values }}
{{- $formats := .Files.Get "files/setting-formats.yaml" | fromYaml }}

{{- $programs := .Files.Get "files/programs.json" | fromJsonArray }}
{{- range $name, $_ := $values.programs }}
  {{- if not (has $name $programs) }}
    {{- $hint := include "wakeline.suggestion" (dict "name" $name "known" $programs) }}
    {{- if hasKey (include "wakeline.scripts" $ | fromJson) $name }}{{ $hint = " Scripts run in `runner`." }}{{ end }}
    {{- if eq $name "nats" }}{{ $hint = " NATS's Pod settings go under `nats`." }}{{ end }}
    {{- fail (printf "programs.%s: unknown program.%s Use one of %s" $name $hint (join ", " $programs)) }}
  {{- end }}
{{- end }}

{{- range $team, $lists := $values.nats.teams }}
  {{- include "wakeline.checkFormat" (dict "path" (printf "nats.teams.%s" $team) "value" $team "format" $formats.DnsLabel) }}
  {{- range $key, $names := $lists }}
    {{- range $index, $name := $names }}
      {{- include "wakeline.checkFormat" (dict "path" (printf "nats.teams.%s.%s.%d" $team $key $index) "value" $name "format" $formats.DnsLabel) }}
    {{- end }}
  {{- end }}
{{- end }}

{{- /* Another version may have other keys. */}}
{{- if contains ":2.15" $values.nats.image }}
  {{- $keys := splitList " " "cipher domain ek enable enabled encryption_key extension_hint info_queue_limit key limits max_buffered_msgs max_buffered_size max_concurrent_io max_file max_file_store max_mem max_mem_store max_memory_store max_outstanding_catchup meta_compact meta_compact_size meta_compact_sync prev_ek prev_encryption_key prev_key request_queue_limit store store_dir storedir strict sync sync_interval tpm unique_tag" }}
  {{- range $key, $_ := $values.nats.jetstream }}
    {{- if not (has (lower $key) $keys) }}{{ fail (printf "nats.jetstream.%s is unknown: use only %s" $key (join ", " $keys)) }}{{ end }}
  {{- end }}
{{- end }}
{{- range $key, $value := $values.nats.jetstream }}
  {{- $path := print "nats.jetstream." $key }}
  {{- if and (regexMatch "^(?i)max_(file|mem)" $key) (not (or (regexMatch "^(float|int)" (kindOf $value)) (regexMatch "^[0-9]+[KMGT]$" (toString $value)))) }}
    {{- fail (print $path ": write a number of bytes without quotes, or a size like 10G") }}
  {{- else if and (regexMatch "^(?i)sync" $key) (not (regexMatch `^((?i:always)|([0-9.]+(ns|us|ms|s|m|h))+|[0-9]+)$` (toString $value))) }}
    {{- fail (print $path ": write `always`, or a time like 10s") }}
  {{- end }}
{{- end }}

{{- $image := $values.image }}
{{- range $key, $rule := dict
  "registry" (list `^[a-zA-Z0-9[][]a-zA-Z0-9.:-]*(/[a-z0-9._-]+)*$` "registry.example.com/team, with no scheme and no final /")
  "tag" (list `^(\w[\w.-]{0,127})?$` "0.1.0, and put a digest in image.digest")
  "digest" (list `^(sha256:[0-9a-f]{64})?$` "sha256: and 64 hexadecimal digits") }}
  {{- if not (regexMatch (first $rule) (get $image $key | default "")) }}{{ fail (printf "image.%s: write it like %s" $key (last $rule)) }}{{ end }}
{{- end }}

{{- $labels := dict "commonLabels" $values.commonLabels "monitoring.labels" $values.monitoring.labels }}
{{- $places := dict "defaults" "defaults" "nats" "nats" }}
{{- range $name, $_ := $values.programs }}{{ $_ := set $places $name (printf "programs.%s" $name) }}{{ end }}
{{- /* `defaults` comes first, so that a mistake in it is not blamed on a program. */}}
{{- range $name := prepend (keys $places | sortAlpha) "defaults" | uniq }}
  {{- $path := get $places $name }}
  {{- $own := include "wakeline.program" (dict "root" $ "name" $name) | fromJson }}
  {{- range $key := list "podLabels" "nodeSelector" }}{{ $_ := set $labels (printf "%s.%s" $path $key) (get $own $key | default dict) }}{{ end }}
  {{- include "wakeline.checkResources" (dict "path" (print $path ".resources") "value" $own.resources) }}
{{- end }}

{{- /* The API server may drop a key that it does not know, and a selector that is left empty admits everyone. */}}
{{- $policy := $values.networkPolicy | default dict }}
{{- $peers := pick $policy "natsFrom" "metricsFrom" "webhooksFrom" "uiFrom" }}
{{- range $index, $rule := $policy.egress }}
  {{- $_ := set $peers (printf "egress.%d.to" $index) $rule.to }}
  {{- range $place, $port := $rule.ports }}
    {{- $path := printf "networkPolicy.egress.%d.ports.%d" $index $place }}
    {{- include "wakeline.checkKeys" (dict "path" $path "value" $port "keys" (list "port" "endPort" "protocol") "example" "{ port: 443, protocol: TCP }") }}
    {{- if not (has ($port.protocol | default "TCP") (list "TCP" "UDP" "SCTP")) }}{{ fail (printf "%s.protocol: use TCP, UDP or SCTP" $path) }}{{ end }}
    {{- if and (kindIs "string" $port.port) (not (regexMatch "[a-z]" $port.port)) }}{{ fail (printf "%s.port: write one number without quotes, or a port's name" $path) }}{{ end }}
  {{- end }}
{{- end }}
{{- range $list, $entries := $peers }}
  {{- range $index, $peer := $entries }}
    {{- $path := printf "networkPolicy.%s.%d" $list $index }}
    {{- if hasKey $peer "ipBlock" }}
      {{- if gt (len $peer) 1 }}{{ fail (printf "%s: give ipBlock an entry of its own, without selectors" $path) }}{{ end }}
      {{- $example := "{ cidr: 10.0.0.0/8, except: [10.1.0.0/16] }" }}
      {{- include "wakeline.checkKeys" (dict "path" (print $path ".ipBlock") "value" $peer.ipBlock "keys" (list "cidr" "except") "example" $example) }}
      {{- $except := $peer.ipBlock.except | default list }}
      {{- range append (ternary $except (list "") (kindIs "slice" $except)) $peer.ipBlock.cidr }}
        {{- if not (regexMatch `^(([0-9]{1,3}\.){3}[0-9]{1,3}|[0-9a-fA-F]*:[0-9a-fA-F:.]+)/[0-9]{1,3}$` (toString .)) }}
          {{- fail (printf "%s.ipBlock: write it like %s. One address is a range with /32" $path $example) }}
        {{- end }}
      {{- end }}
    {{- end }}
    {{- range $kind, $selector := omit $peer "ipBlock" }}
      {{- $path := printf "%s.%s" $path $kind }}
      {{- $example := printf "{ matchLabels: { %s: shop } }" (ternary "app" "kubernetes.io/metadata.name" (eq $kind "podSelector")) }}
      {{- include "wakeline.checkKeys" (dict "path" $path "value" $selector "keys" (list "matchLabels" "matchExpressions") "example" $example) }}
      {{- with $selector.matchLabels }}
        {{- if not (kindIs "map" .) }}{{ fail (printf "%s: write it like %s" $path $example) }}{{ end }}
        {{- $_ := set $labels (print $path ".matchLabels") . }}
      {{- end }}
      {{- $example = "{ key: team, operator: In, values: [shop] }" }}
      {{- if not (kindIs "slice" ($selector.matchExpressions | default list)) }}{{ fail (printf "%s.matchExpressions: write it like [%s]" $path $example) }}{{ end }}
      {{- range $place, $term := $selector.matchExpressions }}
        {{- $path := printf "%s.matchExpressions.%d" $path $place }}
        {{- include "wakeline.checkKeys" (dict "path" $path "value" $term "keys" (list "key" "operator" "values") "example" $example) }}
        {{- $operators := ternary (list "Exists" "DoesNotExist") (list "In" "NotIn") (empty $term.values) }}
        {{- if not (and $term.key (has $term.operator $operators) (kindIs "slice" ($term.values | default list))) }}
          {{- fail (printf "%s: write it like %s. In and NotIn need values, and Exists and DoesNotExist take none" $path $example) }}
        {{- end }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}

{{- range $path, $table := $labels }}
  {{- range $key, $value := $table }}
    {{- if not (and (regexMatch $formats.LabelKey.pattern $key) (kindIs "string" $value) (regexMatch $formats.LabelValue.pattern (toString $value))) }}
      {{- fail (printf "%s.%s is not a label: use up to 63 letters, digits and inner `-`, `_` or `.`, in quotes" $path $key) }}
    {{- end }}
  {{- end }}
{{- end }}

{{- /* Kubernetes appends to the names of these, and a label must hold the result. */}}
{{- $room := 63 }}
{{- range $suffix, $isUsed := dict "-admission-setup-secret" (include "wakeline.admissionPort" .) "-export-0123456789" $values.export.enabled "-nats-0123456789" $values.nats.bundled "-toleration-patcher" (eq $values.scaling.mode "knative") "-init-01234567" true }}
  {{- if $isUsed }}{{ $room = min $room (sub 63 (len $suffix)) }}{{ end }}
{{- end }}
{{- if or (gt (len .Release.Name) $room) (not (regexMatch `^[a-z][-a-z0-9]*$` .Release.Name)) }}
  {{- fail (printf "the release's name begins the name of each object: use up to %d lower-case letters, digits and `-`, with a letter first" $room) }}
{{- end }}
{{- if eq (($values.admission).port | int) 9090 }}{{ fail "admission.port: use another, such as 8444, since the bridge serves its metrics on 9090" }}{{ end }}
{{- if not (isAbs $values.kubeletRoot) }}{{ fail "kubeletRoot: write an absolute path, such as /var/lib/kubelet" }}{{ end }}
{{- include "wakeline.checkSchedule" (dict "path" "export.schedule" "value" $values.export.schedule "isJob" true) }}
{{- $copies := ($values.config.log).replicas | default 1 | int }}
{{- if and $values.nats.bundled (gt $copies (int $values.nats.replicas)) }}
  {{- fail "config.log.replicas is above nats.replicas: remove it, and the log gets a copy on each server" }}
{{- end }}
{{- if and (not $values.nats.bundled) $values.nats.externalUsers (not $values.existingSecret) (ne $values.scaling.mode "knative") }}
  {{- fail (printf "nats.externalUsers needs the users' passwords: set existingSecret to a Secret with the keys %s" (include "wakeline.natsUserNames" . | trim | replace " " ", ")) }}
{{- end }}
{{- with include "wakeline.auditPort" . }}
  {{- if or (not (regexMatch `^(0\.0\.0\.0|\[::\]):[0-9]+$` $values.config.bridge.audit.listen)) (has . (list "9090" (include "wakeline.admissionPort" $))) }}
    {{- fail "config.bridge.audit.listen: write it like 0.0.0.0:8443, with a port other than 9090 and admission.port" }}
  {{- end }}
{{- end }}
