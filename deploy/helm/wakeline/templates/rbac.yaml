{{- $on := include "wakeline.functions" . | fromJson }}
{{- $withoutRights := list }}
{{- if include "wakeline.forwards" . }}{{ $withoutRights = append $withoutRights "forwarder" }}{{ end }}
{{- if hasKey $on "plugin-registrar" }}{{ $withoutRights = append $withoutRights "plugin-agent" }}{{ end }}
{{- if include "wakeline.archiveUrl" . }}{{ $withoutRights = append $withoutRights "archiver" }}{{ end }}
{{- if include "wakeline.hasConsumerProxy" . }}{{ $withoutRights = append $withoutRights "consumer-proxy" }}{{ end }}
{{- if .Values.export.enabled }}{{ $withoutRights = append $withoutRights "export" }}{{ end }}
{{- if include "wakeline.runsScripts" . }}{{ $_ := set $on "runner" (get .Values.config.functions "runner" | default dict) }}{{ end }}
{{- $others := list "init" "bridge" }}
{{- if include "wakeline.hasPage" . }}{{ $others = append $others "ui" }}{{ end }}
{{- if include "wakeline.authorizesAgents" . }}{{ $others = append $others "agent-authorizer" }}{{ end }}
{{- range $name := concat $others (keys $on | sortAlpha) $withoutRights }}
{{- $program := dict "root" $ "name" $name }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "wakeline.metadata" $program | nindent 2 }}
  {{- with (include "wakeline.program" $program | fromJson).serviceAccountAnnotations }}
  annotations: {{ toJson . }}
  {{- end }}
automountServiceAccountToken: {{ not (has $name $withoutRights) }}
{{- if not (has $name $withoutRights) }}
{{- $isDryRun := and (hasKey $on $name) (or $.Values.config.dry_run (get $on $name).dry_run) }}
{{- /* By namespace; "" is the whole cluster. */}}
{{- $rules := dict "" (include "wakeline.program" $program | fromJson).rules }}
{{- range $right := include "wakeline.rights" $program | fromYamlArray }}
  {{- $verbs := ternary (without $right.verbs "create" "update" "patch" "delete" "deletecollection") $right.verbs (not (empty $isDryRun)) }}
  {{- range ternary $right.resources list (not (empty $verbs)) }}
    {{- $found := include "wakeline.resource" (dict "root" $ "name" .) | splitList " " }}
    {{- $parts := first $found | splitn "." 2 }}
    {{- $resource := compact (list $parts._0 $right.subresource) | join "/" }}
    {{- $rule := dict "apiGroups" (list ($parts._1 | default "")) "resources" (list $resource) "verbs" $verbs }}
    {{- with $right.name }}{{ $_ := set $rule "resourceNames" (list .) }}{{ end }}
    {{- range ternary list $right.namespaces (eq (last $found) "cluster") | default (list "") }}
      {{- $_ := set $rules . (append (get $rules . | default list) $rule | uniq) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- $role := printf "%s:%s-%s" $.Release.Namespace $.Release.Name $name }}
{{- range $namespace, $own := $rules }}
{{- $kind := ternary "ClusterRole" "Role" (eq $namespace "") }}
{{- $metadata := dict "name" $role "labels" (include "wakeline.labels" $program | fromYaml) }}
{{- with $namespace }}{{ $_ := set $metadata "namespace" . }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{ toJson $metadata }}
rules:
  {{- range $own }}
  - {{ toJson . }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{ toJson $metadata }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ quote $role }} }
subjects: [{ kind: ServiceAccount, name: {{ $.Release.Name }}-{{ $name }}, namespace: {{ quote $.Release.Namespace }} }]
{{- end }}
{{- end }}
{{- end }}
