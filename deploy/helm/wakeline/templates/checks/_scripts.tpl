{{/* Checks the script's .table, at .path, as the runner does when it loads it. */}}
{{- define "wakeline.check.script" }}
{{- $path := .path }}
{{- with .table }}
  {{- if gt (len (compact (list .script .source .catalogue .endpoint))) 1 }}{{ fail (print $path ": give only one of `script`, `source`, `catalogue` and `endpoint`") }}{{ end }}
  {{- if ne (not .endpoint) (kindIs "invalid" .meta) }}{{ fail (print $path ": `endpoint` and `meta` go together: set both or neither") }}{{ end }}
  {{- if and .signing_key (not .endpoint) }}{{ fail (print $path ".signing_key goes with `endpoint`: remove it") }}{{ end }}
  {{- if and .service_account (not (contains "/" .service_account)) }}{{ fail (print $path ".service_account: write it as `namespace/name`") }}{{ end }}
  {{- if .catalogue }}
    {{- $defaults := get $.names.catalogue (lower (trim .catalogue)) }}
    {{- if not $defaults }}{{ fail (printf "%s.catalogue: use one of %s" $path (keys $.names.catalogue | sortAlpha | join ", ")) }}{{ end }}
    {{- include "wakeline.checkParams" (dict "path" (print $path ".params") "value" .params "defaults" $defaults) }}
  {{- else if .source }}
    {{- if gt (len .source) (int $.names.longestSource) }}{{ fail (printf "%s.source is over the limit of %d KiB: split the function" $path (div $.names.longestSource 1024)) }}{{ end }}
    {{- include "wakeline.checkJavaScript" (dict "path" (print $path ".source") "value" .source) }}
  {{- else if .endpoint }}
    {{- if kindIs "string" .endpoint }}{{ include "wakeline.checkFormat" (dict "path" (print $path ".endpoint") "value" .endpoint "format" $.formats.HttpUrl) }}{{ end }}
    {{- range $key, $text := pick . "endpoint" "signing_key" }}
      {{- include "wakeline.checkVariable" (dict "root" $.root "program" "runner" "path" (print $path "." $key) "value" $text) }}
    {{- end }}
    {{- include "wakeline.checkMeta" (dict "path" (print $path ".meta") "value" .meta "names" $.names "formats" $.formats) }}
  {{- end }}
{{- end }}
{{- end }}

{{/* Refuses a parameter in .value, at .path, that is not in .defaults, or is of another type than there. */}}
{{- define "wakeline.checkParams" }}
{{- range $key, $value := .value }}
  {{- if not (hasKey $.defaults $key) }}{{ fail (printf "%s.%s is unknown: use only %s" $.path $key (keys $.defaults | sortAlpha | join ", ")) }}{{ end }}
  {{- $usual := index $.defaults $key }}
  {{- /* As JSON: what each type of default takes, and how to write that. Kubernetes takes a percentage for many numbers. */}}
  {{- $types := dict "slice" (list `^\[` "a list, such as [a]") "map" (list `^(\{|null)` "a table") "bool" (list `^(true|false)` "true or false") "float64" (list `^([-0-9]|"[0-9]+%"$)` "a number") "string" (list `^[^[{n]` "text") }}
  {{- with get $types (kindOf $usual) }}
    {{- if not (regexMatch (first .) (toJson $value)) }}{{ fail (printf "%s.%s: write %s" $.path $key (last .)) }}{{ end }}
  {{- end }}
{{- end }}
{{- end }}

{{/* Checks .value, at .path, as the `meta` of a service. */}}
{{- define "wakeline.checkMeta" }}
{{- $example := "{ watch: deployments, writes: { deployments: [patch] } }" }}
{{- include "wakeline.checkKeys" (merge (dict "keys" (list "watch" "reads" "writes" "subjects" "status" "schedule" "timeZone") "example" $example) .) }}
{{- if not (or .value.watch (and .value.subjects (not .value.schedule))) }}{{ fail (print .path ": give it `watch`, or `subjects` without a `schedule`") }}{{ end }}
{{- if not (regexMatch `^\{("[^"]+":\[?("(apply|patch|delete|evict)",?)*\]?,?)*\}$` (toJson (.value.writes | default dict))) }}
  {{- fail (printf "%s.writes: list apply, patch, delete or evict for each resource, as in %s" .path $example) }}
{{- end }}
{{- if not (has (kindOf .value.status) (list "bool" "invalid")) }}{{ fail (print .path ".status: write true or false") }}{{ end }}
{{- $families := keys .names.families | sortAlpha }}
{{- range $key, $items := pick .value "watch" "reads" "subjects" "schedule" }}
  {{- /* One item stands for a list of one. */}}
  {{- range $item := ternary $items (compact (list $items)) (kindIs "slice" $items) }}
    {{- $at := dict "path" (print $.path "." $key) "names" $.names "formats" $.formats "variables" (list "object") }}
    {{- if eq $key "schedule" }}
      {{- if not (regexMatch `^\s*(@\w+|\S+(\s+\S+){4})\s*$` (toString $item)) }}{{ fail (print $at.path ": write the five fields of a cron schedule, such as \"0 7 * * *\"") }}{{ end }}
    {{- else if eq $key "subjects" }}
      {{- if not (regexMatch (printf `(?i)^\s*(%s)\.` (join "|" $families)) (toString $item)) }}{{ fail (print $at.path ": write it like `k8s.apps.deployment.*.*.deleted`, without the prefix and the cluster") }}{{ end }}
    {{- else if and (kindIs "map" $item) (eq $key "reads") }}
      {{- include "wakeline.checkKeys" (dict "path" $at.path "value" $item "keys" (list "resource" "namespaces") "example" "{ resource: pods, namespaces: [shop] }") }}
    {{- else if kindIs "map" $item }}
      {{- with $item.selector }}{{ include "wakeline.checkSelector" (set $at "value" (toString .)) }}{{ end }}
      {{- with $item.when }}{{ include "wakeline.checkCel" (set $at "value" (toString .)) }}{{ end }}
    {{- else if not (kindIs "string" $item) }}{{ fail (print $at.path ": write a resource's name, or a table like { resource: pods, selector: app=web }") }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}

{{/*
Refuses .value, at .path, if it cannot be a JavaScript module: it exports nothing, or its quotes or brackets do not pair.
A template has no parser. So where only a parser could tell what is code, this lets it pass.
*/}}
{{- define "wakeline.checkJavaScript" }}
{{- $quoted := `"(\\(\r\n|.)|[^"\\\n])*"|'(\\(\r\n|.)|[^'\\\n])*'` }}
{{- /* A template's `${…}` may hold text, one level of braces, and another template. */}}
{{- $template := `\x60(\\.|\$*\$\{(C|\{(C)*\})*\}|\$*[^$\x60\\{]|\$*\\.|\{)*\$*\x60` }}
{{- $inner := printf `%s|[^"'\x60{}/]` $quoted }}
{{- $template = replace "C" (printf "%s|%s" $inner (replace "C" $inner $template)) $template }}
{{- $pattern := `/(\\.|\[(\\.|[^]\\\n])*\]|[^*/\\[\n])(\\.|\[(\\.|[^]\\\n])*\]|[^/\\[\n])*/` }}
{{- /* Comments and texts go. After these signs, a slash begins a pattern. Between two operands, it divides. */}}
{{- $texts := printf `(?s)(?P<sign>[(,=:[!&|?;{]|=>|\breturn)\s*%s|^#![^\n]*|//[^\n\r]*|/\*.*?\*/|%s|%s` $pattern $quoted $template }}
{{- $code := regexReplaceAll $texts .value "${sign} " }}
{{- $code = regexReplaceAll `([\w)\]]) /=? ([\w(])` $code "${1} ${2}" }}
{{- $doubt := regexFind `\x60|/\*?` $code }}
{{- $isUnclosed := or (eq $doubt "/*") (and (eq $doubt "`") (not (contains "${" .value))) }}
{{- $isSure := or (not $doubt) $isUnclosed }}
{{- if not (regexMatch `\bexport\b` (ternary $code .value $isSure)) }}
  {{- fail (printf "%s exports nothing: write the module's text after `source: |`, or give its file with --set-file %[1]s=FILE" .path) }}
{{- else if $isSure }}
  {{- $signs := regexReplaceAll `[^][(){}"']` $code "" }}
  {{- range until 100 }}{{ $signs = $signs | replace "()" "" | replace "[]" "" | replace "{}" "" }}{{ end }}
  {{- if or $isUnclosed (and $signs (not (regexMatch `\(\)|\[\]|\{\}` $signs))) }}
    {{- fail (print .path " is not valid JavaScript: close each quote, bracket and comment. For the line, save it as a file, and run `wakeline fn manifest FILE -n any`") }}
  {{- end }}
{{- end }}
{{- end }}
