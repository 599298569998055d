{{/* Refuses .name, at .path, unless it is one of .known, a size of huge pages, or has a domain as `nvidia.com/gpu` has. */}}
{{- define "wakeline.checkResourceName" }}
{{- if not (or (has .name .known) (contains "/" .name) (regexMatch .hugePages .name)) }}
  {{- fail (printf "%s is unknown to Kubernetes: use %s, or a name like `%s`" .path (join ", " .known) .example) }}
{{- end }}
{{- end }}

{{/* Checks a container's `requests` and `limits` in .value, at .path. */}}
{{- define "wakeline.checkResources" }}
{{- $names := dict "known" (list "cpu" "memory" "ephemeral-storage") "hugePages" "^hugepages-" "example" "nvidia.com/gpu" }}
{{- $limits := dict }}
{{- range $side := list "limits" "requests" }}
  {{- range $name, $value := get $.value $side | default dict }}
    {{- $at := dict "path" (printf "%s.%s.%s" $.path $side $name) "name" $name "value" $value }}
    {{- include "wakeline.checkResourceName" (merge $at $names) }}
    {{- $amount := include "wakeline.quantity" $at | float64 }}
    {{- if eq $side "limits" }}{{ $_ := set $limits $name $amount }}
    {{- else if and (hasKey $limits $name) (gt $amount (get $limits $name)) }}
      {{- fail (printf "%s: the %s request %v is above the limit %v. Set both, or remove one with null" $.path $name $value (get $.value.limits $name)) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}

{{/* Checks the `hard` of a ResourceQuota in .value, at .path. */}}
{{- define "wakeline.checkQuota" }}
{{- $counts := splitList " " "pods services services.loadbalancers services.nodeports configmaps secrets persistentvolumeclaims replicationcontrollers resourcequotas" }}
{{- $known := append $counts "requests.storage" }}
{{- range list "cpu" "memory" "ephemeral-storage" }}{{ $known = concat $known (list . (print "requests." .) (print "limits." .)) }}{{ end }}
{{- $names := dict "known" (sortAlpha $known) "hugePages" `^(requests\.)?hugepages-` "example" "count/deployments.apps" }}
{{- range $name, $value := .value }}
  {{- $at := dict "path" (print $.path "." $name) "name" $name "value" $value }}
  {{- include "wakeline.checkResourceName" (merge $at $names) }}
  {{- $amount := include "wakeline.quantity" $at | float64 }}
  {{- if and (has $name $counts) (ne $amount (floor $amount)) }}{{ fail (print $at.path " counts objects: write a whole number") }}{{ end }}
{{- end }}
{{- end }}
