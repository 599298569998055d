{{/* Checks the script's .table, at .path, as the runner does when it loads it. */}}
{{- define "wakeline.check.script" }}
{{- $path := .path }}
{{- with .table }}
  {{- if gt (len (compact (list .script .source .catalogue .endpoint))) 1 }}{{ fail (print $path ": give only one of `script`, `source`, `catalogue` and `endpoint`") }}{{ end }}
  {{- if ne (not .endpoint) (kindIs "invalid" .meta) }}{{ fail (print $path ": `endpoint` and `meta` go together: set both or neither. A script or a catalogue entry has its own `meta`") }}{{ end }}
  {{- if and .signing_key (not .endpoint) }}{{ fail (print $path ".signing_key goes with `endpoint`: remove it") }}{{ end }}
  {{- if and .service_account (not (contains "/" .service_account)) }}{{ fail (print $path ".service_account: write it as `namespace/name`") }}{{ end }}
  {{- if .catalogue }}
    {{- $entries := $.root.Files.Get "files/catalogue-params.yaml" | fromYaml }}
    {{- $types := get $entries (lower (trim .catalogue)) }}
    {{- if not $types }}{{ fail (printf "%s.catalogue: use one of %s" $path (keys $entries | sortAlpha | join ", ")) }}{{ end }}
    {{- include "wakeline.checkParams" (merge (dict "path" (print $path ".params") "value" .params "types" $types) (pick $ "root" "names" "formats")) }}
    {{- if eq (lower (trim .catalogue)) "namespace-defaults" }}
      {{- $params := .params | default dict }}
      {{- include "wakeline.checkQuota" (dict "path" (print $path ".params.quota") "value" $params.quota) }}
      {{- /* Limits that are set alone must cover the entry's default requests. */}}
      {{- $requests := ternary $params.requests (fromJson `{"cpu":"100m","memory":"128Mi"}`) (hasKey $params "requests") }}
      {{- include "wakeline.checkResources" (dict "path" (print $path ".params") "value" (dict "requests" $requests "limits" $params.limits)) }}
    {{- end }}
  {{- else if .source }}
    {{- if gt (len .source) (int $.names.longestSource) }}{{ fail (printf "%s.source is over the limit of %d KiB: split the function" $path (div $.names.longestSource 1024)) }}{{ end }}
    {{- include "wakeline.checkJavaScript" (dict "path" (print $path ".source") "value" .source) }}
  {{- else if .endpoint }}
    {{- if kindIs "string" .endpoint }}{{ include "wakeline.checkFormat" (dict "path" (print $path ".endpoint") "value" .endpoint "format" $.formats.HttpUrl) }}{{ end }}
    {{- range $key, $text := pick . "endpoint" "signing_key" }}
      {{- include "wakeline.checkVariable" (dict "root" $.root "program" "runner" "path" (print $path "." $key) "value" $text) }}
    {{- end }}
    {{- include "wakeline.checkMeta" (merge (dict "path" (print $path ".meta") "value" .meta) (pick $ "root" "names" "formats")) }}
  {{- end }}
{{- end }}
{{- end }}

{{/* Checks each parameter in .value, at .path, by its type in .types, an entry of files/catalogue-params.yaml. */}}
{{- define "wakeline.checkParams" }}
{{- /* How each is written as JSON, and the remedy. */}}
{{- $scalars := dict "Switch" (list `^(true|false)$` "true or false") "Count" (list `^[0-9]+$` "a number without quotes: 0, 1, 2 and so on") "CountOrShare" (list `^([0-9]+|"(100|[0-9]{1,2})%")$` "a number without quotes, or a share like 25%") }}
{{- range $key, $value := .value }}
  {{- $path := print $.path "." $key }}
  {{- $type := get $.types $key }}
  {{- if not $type }}{{ fail (printf "%s is unknown: use only %s" $path (keys $.types | sortAlpha | join ", ")) }}{{ end }}
  {{- $at := set (pick $ "root" "names" "formats") "path" $path }}
  {{- if kindIs "slice" $type }}
    {{- if not (kindIs "slice" $value) }}{{ fail (print $path ": write a list, such as [a]") }}{{ end }}
    {{- if and (not $value) (has "ResourceName" $type) }}{{ fail (print $path ": name at least one resource") }}{{ end }}
    {{- range $value }}{{ include "wakeline.checkText" (set (set $at "type" (first $type)) "value" .) }}{{ end }}
  {{- else if eq $type "Quantities" }}
    {{- if not (has (kindOf $value) (list "map" "invalid")) }}{{ fail (print $path ": write a table, such as { cpu: 100m }") }}{{ end }}
  {{- else if hasKey $scalars $type }}
    {{- with get $scalars $type }}{{ if not (regexMatch (first .) (toJson $value)) }}{{ fail (printf "%s: write %s" $path (last .)) }}{{ end }}{{ end }}
  {{- else }}{{ include "wakeline.checkText" (set (set $at "type" $type) "value" $value) }}
  {{- end }}
{{- end }}
{{- end }}

{{/* Checks .value, at .path, as a text of .type that a script gets. The runner takes a number as its text. */}}
{{- define "wakeline.checkText" }}
{{- if has (kindOf .value) (list "map" "slice" "invalid") }}{{ fail (print .path ": write text" (ternary ", such as `team=shop`" "" (eq .type "Selector"))) }}{{ end }}
{{- $at := set (omit . "value") "value" (toString .value) }}
{{- if eq .type "Selector" }}{{ include "wakeline.checkSelector" $at }}
{{- else if eq .type "ResourceName" }}{{ include "wakeline.checkScriptResource" (set $at "name" $at.value) }}
{{- else if eq .type "Cron" }}{{ include "wakeline.checkSchedule" (set $at "isJob" false) }}
{{- else if eq .type "TimeZone" }}
  {{- if not (has (lower $at.value) .names.timeZones) }}{{ fail (printf "%s: %q is not a time zone: write it like `Europe/Berlin`" .path $at.value) }}{{ end }}
{{- else if ne .type "Text" }}{{ include "wakeline.checkFormat" (set $at "format" (get .formats .type)) }}
{{- end }}
{{- end }}

{{/* Checks .name, at .path, as a resource that a script uses. The group of a custom resource has a dot. */}}
{{- define "wakeline.checkScriptResource" }}
{{- $full := include "wakeline.resource" . | splitList " " | first }}
{{- $plurals := list }}
{{- range .root.Files.Get "files/resources.yaml" | fromYamlArray }}
  {{- if eq .group (regexReplaceAll `^[^.]*\.?` $full "") }}{{ $plurals = append $plurals .plural }}{{ end }}
{{- end }}
{{- $parts := splitList "." $full }}
{{- /* A newer Kubernetes may have a resource that the bridge is told to watch. */}}
{{- if and $plurals (le (len $parts) 2) (not (has (first $parts) (append $plurals "*"))) (not (contains (quote .name) (toJson (.root.Values.config.bridge).watch))) }}
  {{- fail (printf "%s: the group of %q has only %s. For a newer resource, add it to config.bridge.watch too" .path .name (join ", " $plurals)) }}
{{- end }}
{{- end }}
