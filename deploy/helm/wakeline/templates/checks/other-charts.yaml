{{- /* Values as other charts take them. values.schema.json lets these through, so that they get a remedy here. */}}
{{- $values := .Values }}

{{- range $path := list "admission" "certManager" "export" "networkPolicy" "ui" "nats.tls" }}
  {{- $value := $values }}
  {{- range splitList "." $path }}{{ $value = get $value . }}{{ end }}
  {{- if kindIs "bool" $value }}{{ fail (printf "%s: write %s.enabled" $path $path) }}{{ end }}
{{- end }}
{{- range $key, $value := omit $values.monitoring "labels" }}
  {{- if kindIs "map" $value }}{{ fail (printf "monitoring.%s: write true or false, and put labels in monitoring.labels" $key) }}{{ end }}
{{- end }}

{{- range list "podLabels" "podAnnotations" "nodeSelector" "tolerations" "affinity" "priorityClassName" "topologySpreadConstraints" "resources" "securityContext" "podSecurityContext" }}
  {{- if hasKey $values . }}{{ fail (printf "%s: write defaults.%s for Wakeline's programs, and nats.%s for NATS" . . .) }}{{ end }}
{{- end }}

{{- $renamed := dict "serviceAccount" "serviceAccountAnnotations" "replicaCount" "replicas" "extraEnv" "env" "extraVolumes" "volumes" "extraVolumeMounts" "volumeMounts" "podDisruptionBudget" "disruptionBudget" }}
{{- $programs := dict "defaults" $values.defaults }}
{{- range $name, $own := $values.programs }}{{ $_ := set $programs (print "programs." $name) $own }}{{ end }}
{{- range $key, $ours := $renamed }}
  {{- if hasKey $values $key }}{{ fail (printf "%s: write programs.<name>.%s" $key $ours) }}{{ end }}
  {{- range $path, $own := $programs }}
    {{- if hasKey $own $key }}{{ fail (printf "%s.%s: write %s.%s" $path $key $path $ours) }}{{ end }}
  {{- end }}
{{- end }}

{{- range $path, $own := $programs }}
  {{- if hasKey $own "image" }}{{ fail (printf "%s.image: one image holds every program, so set image.registry and image.tag" $path) }}{{ end }}
{{- end }}
{{- if hasKey $values.image "repository" }}{{ fail "image.repository: write image.registry, without the final /wakeline" }}{{ end }}
{{- if hasKey $values "imagePullSecrets" }}{{ fail "imagePullSecrets: write image.pullSecrets" }}{{ end }}
{{- range $index, $secret := $values.image.pullSecrets }}
  {{- if kindIs "string" $secret }}{{ fail (printf "image.pullSecrets.%d: write it like { name: registry-login }" $index) }}{{ end }}
{{- end }}
