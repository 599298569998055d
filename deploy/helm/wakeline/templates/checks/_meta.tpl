{{/* Checks .value, at .path, as the `meta` of a service. */}}
{{- define "wakeline.checkMeta" }}
{{- $example := "{ watch: deployments, writes: { deployments: [patch] } }" }}
{{- include "wakeline.checkKeys" (merge (dict "keys" (list "watch" "reads" "writes" "subjects" "status" "schedule" "timeZone") "example" $example) .) }}
{{- if not (or .value.watch (and .value.subjects (not .value.schedule))) }}{{ fail (print .path ": give it `watch`, or `subjects` without a `schedule`") }}{{ end }}
{{- if not (regexMatch `^\{("[^"]+":\[?("(apply|patch|delete|evict)",?)*\]?,?)*\}$` (toJson (.value.writes | default dict))) }}
  {{- fail (printf "%s.writes: list apply, patch, delete or evict for each resource, as in %s" .path $example) }}
{{- end }}
{{- range $name, $verbs := .value.writes }}
  {{- $at := dict "root" $.root "path" (print $.path ".writes") "name" $name }}
  {{- include "wakeline.checkScriptResource" $at }}
  {{- if and (contains "evict" (toJson $verbs)) (not (hasPrefix "pods " (include "wakeline.resource" $at))) }}{{ fail (printf "%s.writes.%s: only pods can be evicted. Use `delete`" $.path $name) }}{{ end }}
{{- end }}
{{- if not (has (kindOf .value.status) (list "bool" "invalid")) }}{{ fail (print .path ".status: write true or false") }}{{ end }}
{{- with .value.timeZone }}{{ include "wakeline.checkText" (merge (dict "path" (print $.path ".timeZone") "type" "TimeZone" "value" .) (omit $ "value")) }}{{ end }}
{{- range $key, $items := pick .value "watch" "reads" "subjects" "schedule" }}
  {{- /* One item stands for a list of one. */}}
  {{- range $item := ternary $items (compact (list $items)) (kindIs "slice" $items) }}
    {{- $at := merge (dict "path" (print $.path "." $key) "key" $key) (pick $ "root" "names" "formats") }}
    {{- $_ := set $at "value" $item }}
    {{- if eq $key "schedule" }}{{ include "wakeline.checkText" (set $at "type" "Cron") }}
    {{- else }}{{ include (ternary "wakeline.checkMetaSubject" "wakeline.checkMetaRule" (eq $key "subjects")) $at }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}

{{/* Checks .value, at .path, as an item of `watch` or `reads`, which .key says. */}}
{{- define "wakeline.checkMetaRule" }}
{{- $rule := ternary .value (dict "resource" .value) (kindIs "map" .value) }}
{{- $example := "{ resource: pods, namespaces: [shop] }" }}
{{- $keys := concat (list "resource" "namespaces") (ternary (list "selector" "when") list (eq .key "watch")) }}
{{- include "wakeline.checkKeys" (dict "path" .path "value" $rule "keys" $keys "example" $example) }}
{{- if not (and (kindIs "string" $rule.resource) (kindIs "slice" ($rule.namespaces | default list))) }}
  {{- fail (printf "%s: write a resource's name, or a table like %s" .path $example) }}
{{- end }}
{{- include "wakeline.checkScriptResource" (set . "name" $rule.resource) }}
{{- range $rule.namespaces }}{{ include "wakeline.checkFormat" (dict "path" (print $.path ".namespaces") "value" . "format" $.formats.DnsLabel) }}{{ end }}
{{- with $rule.selector }}{{ include "wakeline.checkText" (set (set $ "type" "Selector") "value" .) }}{{ end }}
{{- with $rule.when }}{{ include "wakeline.checkCel" (set (set $ "variables" (list "object")) "value" (toString .)) }}{{ end }}
{{- end }}

{{/* Checks .value, at .path, as an item of `subjects`. */}}
{{- define "wakeline.checkMetaSubject" }}
{{- $subject := toString .value | trim }}
{{- $tokens := splitList "." $subject }}
{{- $name := first $tokens | lower }}
{{- $wanted := sub (dig $name "tokens" 0 .names.families) 1 }}
{{- $isOpen := eq (last $tokens) ">" }}
{{- if not (and (regexMatch `^\w+(\.(\*|[-=\w]+))*\.(\*|>|[-=\w]+)$` $subject) (ternary (le (len $tokens) $wanted) (eq (len $tokens) $wanted) $isOpen)) }}
  {{- fail (printf "%s: write `%s` like `k8s.apps.deployment.*.*.deleted`, without the prefix and the cluster. See docs/events.md" .path $subject) }}
{{- end }}
{{- if eq $name "k8s" }}
  {{- $at := printf "%s: no event fits `%s`" .path $subject }}
  {{- $words := list }}
  {{- range concat (rest $tokens) (list "" "" "" "") }}{{ $words = append $words (trimAll "*>" .) }}{{ end }}
  {{- if has "" (slice $words 0 2) }}{{ fail (printf "%s: in `%s`, name the group and the kind, such as `apps.deployment`" .path $subject) }}{{ end }}
  {{- include "wakeline.checkSubjectKind" (dict "root" .root "at" $at "family" $name "words" (join "." $words | lower | splitList ".")) }}
  {{- if not (has (index $words 4) (append .names.families.k8s.last "")) }}{{ fail (printf "%s. The last token is one of %s" $at (join ", " .names.families.k8s.last)) }}{{ end }}
{{- end }}
{{- end }}
