{{/*
What becomes of .right for a function whose .table has `confined`, as entries of "wakeline.rights".
These follow each function's rights(), and a test compares the two.
*/}}

{{/* A list of namespaces as JSON. RBAC has no patterns, so with one it is empty, which stands for all. */}}
{{- define "wakeline.exactNamespaces" -}}
{{- ternary list (. | default list) (contains "*" (toJson .)) | toJson }}
{{- end }}

{{/* It still reads everywhere: an owner, or an object that uses a dependent, may be in any namespace. */}}
{{- define "wakeline.confined.cascade-cleaner" -}}
{{- if has "delete" .right.verbs }}
  {{- range ternary .right.resources list (not (empty .table.namespaces)) }}
    {{- if hasSuffix " cluster" (include "wakeline.resource" (dict "root" $.root "name" .)) }}
      {{- fail (printf "config.functions.cascade-cleaner.dependents: %s has no namespace, and the cleaner deletes only in its `namespaces`. Remove it, or set config.functions.cascade-cleaner.confined to false" .) }}
    {{- end }}
  {{- end }}
- {{ dict "verbs" (list "delete") "resources" .right.resources "namespaces" (include "wakeline.exactNamespaces" .table.namespaces | fromJsonArray) | toJson }}
{{- end }}
- {{ set .right "verbs" (without .right.verbs "delete") | toJson }}
{{- end }}

{{/* With no rules, its only work is to remove what earlier rules added, wherever that is. */}}
{{- define "wakeline.confined.toleration-patcher" -}}
{{- if and .table.rules (has "patch" .right.verbs) }}
  {{- range .table.rules }}
    {{- $resources := ternary (list "pods") $.right.resources (eq (lower .target) "pod") }}
- {{ dict "verbs" $.right.verbs "resources" $resources "namespaces" (include "wakeline.exactNamespaces" .namespaces | fromJsonArray) | toJson }}
  {{- end }}
{{- else }}
- {{ toJson .right }}
{{- end }}
{{- end }}
