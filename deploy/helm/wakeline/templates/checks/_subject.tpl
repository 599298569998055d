{{/* Refuses .value, at .path, unless it is a filter under .prefix that some event can fit. */}}
{{- define "wakeline.checkSubject" }}
{{- if not (regexMatch (printf `^%s(\.(\*|[-=\w]+))*\.(\*|>|[-=\w]+)$` (regexQuoteMeta .prefix)) .value) }}
  {{- fail (printf "%s: write it like `%s.k8s.*.core.pod.>`, with config.log.prefix first. A token is `*`, a final `>`, or letters, digits, `-`, `_` and `=`" .path .prefix) }}
{{- end }}
{{- $at := printf "%s: no event fits `%s`" .path .value }}
{{- $tokens := trimPrefix (print .prefix ".") .value | splitList "." }}
{{- $name := first $tokens }}
{{- if not (has $name (list "*" ">")) }}
  {{- $family := get .names.families $name }}
  {{- if not $family }}{{ fail (printf "%s. The token after the prefix is one of %s" $at (keys .names.families | sortAlpha | join ", ")) }}{{ end }}
  {{- $wanted := int $family.tokens }}
  {{- if or (gt (len $tokens) $wanted) (and (lt (len $tokens) $wanted) (ne (last $tokens) ">")) }}
    {{- fail (printf "%s. Write %d tokens after `%s`, with the cluster's or cloud's name first, or fewer with `>` last. A dot in a name is written `_`. See docs/events.md" $at (sub $wanted 1) $name) }}
  {{- end }}
  {{- /* Each token in its place, and "" for a wildcard. */}}
  {{- $words := list }}
  {{- range concat $tokens (list "" "" "" "" "" "" "") }}{{ $words = append $words (trimAll "*>" .) }}{{ end }}
  {{- range slice $words 1 (get (dict "k8s" 5 "audit" 5 "fn" 5 "openstack" 4 "sys" 4) $name | default 3) }}
    {{- if and (ne . (lower .)) (not (contains "=" .)) }}{{ fail (printf "%s. Write `%s` in lower case" $at .) }}{{ end }}
  {{- end }}
  {{- with get (dict "k8s" 2 "audit" 2 "fn" 3) $name }}
    {{- include "wakeline.checkSubjectKind" (dict "root" $.root "at" $at "family" $name "words" (slice $words .)) }}
  {{- end }}
  {{- $services := .names.cloudServices }}
  {{- if and (eq $name "openstack") (not (has (index $words 2) (append $services ""))) }}{{ fail (printf "%s. The service is one of %s" $at (join ", " $services)) }}
  {{- else if and (eq $name "openstack") (regexMatch (printf "^(%s)s$" (join "|" .names.cloudResources)) (index $words 3)) }}
    {{- fail (print $at ". Write the resource in the singular") }}
  {{- else if and (eq $name "plugin") (not (regexMatch "^(|Unknown|.*Plugin)$" (index $words 3))) }}
    {{- fail (print $at ". Write the type like CSIPlugin, DevicePlugin or DRAPlugin") }}
  {{- else if and (has $name (list "fn" "sys")) (eq (index $words 2 | trimSuffix "_dry-run") "forwarder") }}
    {{- fail (print $at ". No route carries the forwarder's own events: alert on its metrics") }}
  {{- end }}
  {{- if and $family.last (not (has (index $words (sub $wanted 1)) (append $family.last ""))) }}
    {{- fail (printf "%s. The last token is one of %s" $at (join ", " $family.last)) }}
  {{- end }}
{{- end }}
{{- end }}

{{/* Checks .words, a subject's group, kind and namespace, against files/resources.yaml. */}}
{{- define "wakeline.checkSubjectKind" }}
{{- $group := index .words 0 }}
{{- $kind := index .words 1 }}
{{- $namespace := index .words 2 }}
{{- $key := ternary "plural" "kind" (eq .family "audit") }}
{{- $named := dict }}
{{- $inGroup := list }}
{{- range .root.Files.Get "files/resources.yaml" | fromYamlArray }}
  {{- $_ := set . "group" (.group | default "core" | replace "." "_") }}
  {{- if eq .group $group }}{{ $inGroup = append $inGroup .kind }}{{ end }}
  {{- if and (has $kind (concat (list .kind .plural) .short)) (or (not $named) (eq .group $group)) }}{{ $named = . }}{{ end }}
{{- end }}
{{- /* The group of a custom resource has a dot. */}}
{{- $isBuiltIn := regexMatch `^([^_]+|_)$` $group }}
{{- if and (eq .family "fn") (has $group (list "wakeline" "openstack")) }}
{{- else if and $named (has $group (list "" $named.group)) }}
  {{- if ne $kind (get $named $key) }}{{ fail (printf "%s. Write `%s` for `%s`" .at (get $named $key) $kind) }}{{ end }}
  {{- if and (eq .family "k8s") $group $namespace (eq $named.namespaced (eq $namespace "_")) }}
    {{- fail (printf "%s. The kind `%s` has %s" .at $kind (ternary "a namespace: write its name or `*`" "no namespace: write `_`" $named.namespaced)) }}
  {{- end }}
{{- else if not $isBuiltIn }}
{{- else if $named }}{{ fail (printf "%s. The group of `%s` is `%s`" .at $named.kind $named.group) }}
{{- else if not $inGroup }}{{ fail (printf "%s. There is no API group `%s`: write a group's whole name with `_` for each dot, or `core`" .at $group) }}
{{- /* A newer Kubernetes may have a kind that the bridge is told to watch. */}}
{{- else if and $kind (eq .family "k8s") (not (contains (print "s." $group) (toJson (.root.Values.config.bridge).watch))) }}
  {{- fail (printf "%s. The kinds of `%s` are %s" .at $group (join ", " $inGroup)) }}
{{- end }}
{{- end }}
