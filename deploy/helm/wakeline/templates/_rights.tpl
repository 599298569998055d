{{/* `<plural>[.<group>]` for the name .name, which is at .path in the values, and after a space whether it can have a namespace. */}}
{{- define "wakeline.resource" -}}
{{- $name := .name | trim | lower }}
{{- /* Made once and kept in the context, since it is asked hundreds of times. */}}
{{- if not .root.resourcesByName }}
  {{- $byName := dict }}
  {{- /* Of two with one name, the first has it. */}}
  {{- range .root.Files.Get "files/resources.yaml" | fromYamlArray | reverse }}
    {{- $group := print "." .group | trimSuffix "." }}
    {{- $found := printf "%s%s %s" .plural $group (ternary "namespaced" "cluster" .namespaced) }}
    {{- range concat (list .plural .kind) .short }}{{ $_ := set (set $byName . $found) (print . $group) $found }}{{ end }}
  {{- end }}
  {{- $_ := set .root "resourcesByName" $byName }}
{{- end }}
{{- $found := get .root.resourcesByName $name }}
{{- if $found }}{{ $found }}
{{- else if regexMatch "^(\\*|[a-z0-9]+s)\\." $name }}{{ regexReplaceAll "^([^.]+)\\.v[0-9][a-z0-9]*\\." $name "${1}." | trimSuffix ".core" }} namespaced
{{- else }}{{ fail (printf "%s: the chart does not know the resource %q: check its spelling, name one resource, and write it as <plural>.<group>" .path .name) }}
{{- end }}
{{- end }}

{{/* `bridge.watch` as JSON tables, with the resources of `defaults` and of the presets. */}}
{{- define "wakeline.watch" -}}
{{- $generated := .Files.Get "files/rights.yaml" | fromYaml }}
{{- $rules := list }}
{{- $names := list }}
{{- range dig "bridge" "watch" (list "defaults") .Values.config }}
  {{- $rule := ternary (dict "resource" .) . (kindIs "string" .) }}
  {{- if eq ($rule.resource | trim | lower) "defaults" }}{{ $names = $generated.defaultWatch }}
  {{- else }}{{ $rules = append $rules $rule }}
  {{- end }}
{{- end }}
{{- range dig "bridge" "presets" list .Values.config }}
  {{- $names = concat $names (get $generated.presets (trim . | lower) | default list) }}
{{- end }}
{{- range $names }}{{ $rules = append $rules (dict "resource" .) }}{{ end }}
{{- toJson $rules }}
{{- end }}

{{/*
What the program .name needs, as YAML: entries with `verbs`, `resources`, and perhaps `namespaces`, `subresource` and
`name`. It selects the entries of files/rights.yaml that apply with these settings; that file explains their keys.
*/}}
{{- define "wakeline.rights" -}}
{{- $generated := .root.Files.Get "files/rights.yaml" | fromYaml }}
{{- $config := .root.Values.config }}
{{- if eq .name "agent-authorizer" }}
- { verbs: [create], resources: [tokenreviews.authentication.k8s.io], namespaces: [] }
{{- else }}
- { verbs: [get], resources: [namespaces], name: kube-system }
{{- end }}
{{- if eq .name "ui" }}
- { verbs: [create], resources: [tokenreviews.authentication.k8s.io, subjectaccessreviews.authorization.k8s.io], namespaces: [] }
- { verbs: [get], resources: [functions.wakeline.io, clusterfunctions.wakeline.io], namespaces: [] }
{{- end }}
{{- $watch := include "wakeline.watch" .root | fromJsonArray }}
{{- range $rule := $watch }}
  {{- if eq $.name "bridge" }}
- {{ dict "verbs" (list "list" "watch") "resources" (list $rule.resource) "namespaces" $rule.namespaces | toJson }}
  {{- end }}
{{- end }}
{{- if hasKey ($config.functions | default dict) "runner" }}
  {{- range dig .name list $generated.runner }}
- {{ merge (dict "namespaces" list) . | toJson }}
  {{- end }}
{{- end }}
{{- range $function, $table := include "wakeline.functions" .root | fromJson }}
  {{- range $right := dig $function $.name list $generated.functions }}
    {{- $applies := true }}
    {{- $items := list }}
    {{- with $right.ifAbsent }}{{ $applies = kindIs "invalid" (index $table .) }}{{ end }}
    {{- with $right.ifSet }}
      {{- $value := index $table . }}
      {{- $applies = and (not (empty $value)) (not $right.ifAnyItemHas) }}
      {{- if kindIs "slice" $value }}{{ $items = $value }}{{ end }}
      {{- if kindIs "map" $value }}{{ $items = keys $value | sortAlpha }}{{ end }}
    {{- end }}
    {{- with $field := $right.ifAnyItemHas }}
      {{- range $items }}{{ $applies = or $applies (not (kindIs "invalid" (index . $field))) }}{{ end }}
    {{- end }}
    {{- if $applies }}
      {{- range $rule := ternary $watch list (has "$watched" $right.resources) }}
- {{ merge (dict "resources" (list $rule.resource) "namespaces" ($rule.namespaces | default list)) (omit $right "resources") | toJson }}
      {{- end }}
      {{- $resources := list }}
      {{- range $right.resources }}
        {{- $resources = concat $resources (dig . (list .) (dict "$items" $items "$watched" list)) }}
      {{- end }}
      {{- $namespaces := ternary $items (compact (list $right.namespace)) (eq "$items" ($right.namespace | default "")) }}
      {{- $entry := merge (dict "resources" $resources "namespaces" $namespaces) (omit $right "resources") }}
      {{- if and $table.confined (eq $function $.name) }}
{{ include (printf "wakeline.confined.%s" $function) (dict "root" $.root "table" $table "right" $entry) }}
      {{- else }}
- {{ toJson $entry }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}
