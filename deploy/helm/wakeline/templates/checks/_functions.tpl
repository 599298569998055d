{{/* Each of these checks the function's .table, at .path, as its program does before it starts. */}}

{{- define "wakeline.check.node-labeller" }}
{{- include "wakeline.checkNames" (dict "path" (print .path ".rules") "value" .table.rules) }}
{{- range $index, $rule := .table.rules }}
  {{- $path := printf "%s.rules.%d" $.path $index }}
  {{- if not (or $rule.labels $rule.taints) }}{{ fail (print $path " sets nothing: give it `labels` or `taints`") }}{{ end }}
  {{- range keys ($rule.labels | default dict) }}{{ include "wakeline.checkFormat" (dict "path" (print $path ".labels") "value" . "format" $.formats.LabelKey) }}{{ end }}
{{- end }}
{{- end }}

{{- define "wakeline.check.toleration-patcher" }}
{{- range $name, $way := .table.paths }}
  {{- include "wakeline.checkFormat" (dict "path" (print $.path ".paths") "value" $name "format" $.formats.ResourceName) }}
  {{- $_ := include "wakeline.resource" (dict "root" $.root "name" $name "path" (print $.path ".paths")) }}
  {{- if regexMatch (ternary `/(\*|\d+)(/|$)` `(^|[.\[])(\*|\d+)($|[].\[])|\[\]` (hasPrefix "/" $way)) $way }}
    {{- fail (printf "%s.paths.%s leads through a list: give a path of plain keys" $.path $name) }}
  {{- end }}
{{- end }}
{{- include "wakeline.checkNames" (dict "path" (print .path ".rules") "value" .table.rules) }}
{{- range $index, $rule := .table.rules }}
  {{- if not $rule.tolerations }}{{ fail (printf "%s.rules.%d adds nothing: give it `tolerations`" $.path $index) }}{{ end }}
  {{- range $place, $toleration := $rule.tolerations }}
    {{- $path := printf "%s.rules.%d.tolerations.%d" $.path $index $place }}
    {{- range $key, $format := dict "key" $.formats.LabelKey "effect" $.formats.TaintEffect }}
      {{- with get $toleration $key }}{{ include "wakeline.checkFormat" (dict "path" (print $path "." $key) "value" . "format" $format) }}{{ end }}
    {{- end }}
    {{- $operator := lower (.operator | default "equal") }}
    {{- if not (has $operator (list "equal" "exists")) }}{{ fail (print $path ".operator: use `Equal` or `Exists`") }}
    {{- else if and (not .key) (eq $operator "equal") }}{{ fail (print $path ": give it a `key`, or the operator `Exists`") }}
    {{- else if and .value (eq $operator "exists") }}{{ fail (print $path ".value: remove it, or use the operator `Equal`") }}
    {{- else if and (not (kindIs "invalid" .tolerationSeconds)) (ne (lower (.effect | default "")) "noexecute") }}
      {{- fail (print $path ".tolerationSeconds: remove it, or use the effect `NoExecute`") }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "wakeline.check.plugin-registrar" }}
{{- range $index, $gate := .table.gates }}
  {{- if not .requires }}{{ fail (printf "%s.gates.%d would open at once: name its plugins in `requires`" $.path $index) }}{{ end }}
  {{- if hasPrefix "node.kubernetes.io/" .taint }}{{ fail (printf "%s.gates.%d.taint is Kubernetes' own: give the gate one of yours" $.path $index) }}{{ end }}
{{- end }}
{{- end }}

{{- define "wakeline.check.forwarder" }}
{{- include "wakeline.checkNames" (dict "path" (print .path ".routes") "value" .table.routes) }}
{{- range $index, $route := .table.routes }}
  {{- $path := printf "%s.routes.%d" $.path $index }}
  {{- $variables := list "event" "previous" "namespaceObject" }}
  {{- if not .subjects }}{{ fail (printf "%s.subjects: list at least one, such as `%s.k8s.*.core.pod.>`" $path $.prefix) }}{{ end }}
  {{- range $place, $subject := .subjects }}
    {{- include "wakeline.checkSubject" (dict "root" $.root "names" $.names "prefix" $.prefix "path" (printf "%s.subjects.%d" $path $place) "value" $subject) }}
  {{- end }}
  {{- range keys (.headers | default dict) }}
    {{- if not (regexMatch `^[-\w!#$%&'*+.^|~\x60]+$` .) }}{{ fail (print $path ".headers has a key that is no header's name: write it like { X-Team: shop }") }}{{ end }}
  {{- end }}
  {{- if and .group (or .deduplicate (kindIs "invalid" .body)) }}{{ fail (print $path ".group: give the route a `body` that reads `events` or `count`, and no `deduplicate`") }}{{ end }}
  {{- range $key, $window := pick $route "group" "deduplicate" }}
    {{- if $window }}
      {{- if lt (include "wakeline.seconds" .window | float64) 1.0 }}{{ fail (printf "%s.%s.window: use one second or more" $path $key) }}{{ end }}
      {{- include "wakeline.checkJinja" (dict "path" (printf "%s.%s.key" $path $key) "value" .key "variables" $variables) }}
    {{- end }}
  {{- end }}
  {{- if and .timeout (eq (include "wakeline.seconds" .timeout | float64) 0.0) }}{{ fail (print $path ".timeout: use a time above zero") }}{{ end }}
  {{- if and (kindIs "string" .url) (not (regexMatch $.formats.HttpUrl.pattern .url)) }}{{ fail (print $path ".url: write it like `https://host:8443/path`") }}{{ end }}
  {{- range $key, $text := pick $route "url" "signing_key" }}
    {{- include "wakeline.checkVariable" (dict "root" $.root "program" "forwarder" "path" (print $path "." $key) "value" $text) }}
  {{- end }}
  {{- range $key, $text := .headers }}
    {{- include "wakeline.checkVariable" (dict "root" $.root "program" "forwarder" "path" (print $path ".headers." $key) "value" $text) }}
  {{- end }}
  {{- $body := .body }}
  {{- if kindIs "string" $body }}
    {{- $parsed := printf "{\"body\": %s}" $body | fromJson }}
    {{- if not (hasKey $parsed "body") }}{{ fail (print $path ".body: write a table, or JSON with each {{ … }} inside a string") }}{{ end }}
    {{- $body = $parsed.body }}
  {{- end }}
  {{- if .group }}{{ $variables = concat $variables (list "events" "count" "key") }}{{ end }}
  {{- include "wakeline.checkJinja" (dict "path" (print $path ".body") "value" $body "variables" $variables) }}
  {{- if not (or .url (include "wakeline.mayHaveVariable" (dict "root" $.root "program" "forwarder" "variable" "K_SINK"))) }}
    {{- fail (print $path ".url is missing: write it like `https://host/path`. If a SinkBinding gives it, run `helm template` with --api-versions sources.knative.dev/v1") }}
  {{- end }}
{{- end }}
{{- end }}

{{/* Refuses two entries of the list .value, at .path, that have one name. */}}
{{- define "wakeline.checkNames" }}
{{- $seen := dict }}
{{- range $index, $entry := .value }}
  {{- if hasKey $seen .name }}{{ fail (printf "%s.%d.name: %q is taken: give each a name of its own" $.path $index .name) }}{{ end }}
  {{- $_ := set $seen .name true }}
{{- end }}
{{- end }}
