{{/*
The files of this folder render nothing. They find the mistakes that values.schema.json cannot find, or cannot give the
remedy for. Helm renders the deepest folder first, and each from Z to A, so no other template meets a wrong `config`.
*/}}

{{/* Refuses .value, at .path, unless it is text in .format, an entry of files/setting-formats.yaml. */}}
{{- define "wakeline.checkFormat" }}
{{- $isText := kindIs "string" .value }}
{{- $text := ternary (toString .value) (toJson .value) $isText }}
{{- if not (regexMatch .format.pattern $text) }}
  {{- fail (printf "%s: %s is not %s" .path (ternary "this" (quote $text) (eq true (.format.isHidden | default false))) .format.remedy) }}
{{- else if not $isText }}{{ fail (printf "%s: put it in quotes, as %q. It must be %s" .path $text .format.remedy) }}
{{- end }}
{{- end }}

{{/* A question that names the one of .known that .name resembles, if any does. */}}
{{- define "wakeline.suggestion" }}
{{- $name := regexReplaceAll "[^a-z0-9]" (lower .name) "" }}
{{- $found := "" }}
{{- range .known }}
  {{- $known := regexReplaceAll "[^a-z0-9]" (lower .) "" }}
  {{- if or (eq $name $known) (and (not $found) (gt (len $name) 3) (or (contains $name $known) (eq (trunc 7 $name) (trunc 7 $known)))) }}{{ $found = . }}{{ end }}
{{- end }}
{{- with $found }} Did you mean `{{ . }}`?{{ end }}
{{- end }}

{{/* A time, such as `1h 30m`, in seconds. */}}
{{- define "wakeline.seconds" }}
{{- $units := dict `^n` 1e-9 `^[uµ]` 1e-6 `^(ms|mil)` 1e-3 `^s` 1 `^m(in.*)?$` 60 `^h` 3600 `^d` 86400 `^w` 604800 `^mo` 2630016 `^y` 31557600 }}
{{- $sum := 0.0 }}
{{- range $part := regexFindAll `[0-9.]+[^0-9.]+` (regexReplaceAll `\s` (lower .) "") -1 }}
  {{- $count := regexFind `[0-9.]+` $part }}
  {{- range $unit, $seconds := $units }}
    {{- if regexMatch $unit (trimPrefix $count $part) }}{{ $sum = addf $sum (mulf $count $seconds) }}{{ end }}
  {{- end }}
{{- end }}
{{- $sum }}
{{- end }}

{{/* A size, such as `10GB`, in bytes. */}}
{{- define "wakeline.bytes" }}
{{- $bytes := regexFind `[0-9.]+` . | float64 }}
{{- $unit := regexFind `[kmgtpe]i?` (lower .) }}
{{- range until (get (dict "k" 1 "m" 2 "g" 3 "t" 4 "p" 5 "e" 6) (trunc 1 $unit) | int) }}{{ $bytes = mulf $bytes (ternary 1024 1000 (hasSuffix "i" $unit)) }}{{ end }}
{{- $bytes }}
{{- end }}

{{/* Refuses a key of the table .value, at .path, that is not in .keys. */}}
{{- define "wakeline.checkKeys" }}
{{- if not (kindIs "map" .value) }}{{ fail (printf "%s: write it like %s" .path .example) }}{{ end }}
{{- range $key, $_ := .value }}
  {{- if not (has $key $.keys) }}{{ fail (printf "%s.%s is unknown: use only %s, as in %s" $.path $key (join ", " $.keys) $.example) }}{{ end }}
{{- end }}
{{- end }}

{{/* Refuses .value, at .path, unless it is a label selector as kubectl takes it. */}}
{{- define "wakeline.checkSelector" }}
{{- $term := `\s*(!\s*<key>|<key>(\s*(==?|!=)\s*<value>|\s+(?i:(not)?in)\s*\(\s*<value>\s*(,\s*<value>\s*)*\)|\s*[<>]\s*[-+]?\d+)?)\s*` }}
{{- $term = $term | replace "<key>" (trimAll "^$" .formats.LabelKey.pattern) | replace "<value>" (trimAll "^$" .formats.LabelValue.pattern) }}
{{- if not (regexMatch (printf `^(\s*|%[1]s(,%[1]s)*)$` $term) .value) }}
  {{- fail (printf "%s: %q is not a label selector: write it like `tier=web,env in (a,b),!canary`" .path .value) }}
{{- end }}
{{- end }}

{{/* Not empty if .program may get .variable. The chart cannot see into envFrom, nor a SinkBinding of Knative's. */}}
{{- define "wakeline.mayHaveVariable" }}
{{- $own := include "wakeline.program" (dict "root" .root "name" .program) | fromJson }}
{{- $mayBeBound := and (eq .variable "K_SINK") (or (.root.Capabilities.APIVersions.Has "sources.knative.dev/v1") (contains "SinkBinding" (toJson .root.Values.extraObjects))) }}
{{- if or $own.envFrom $mayBeBound (contains (printf "\"name\":%s" (toJson .variable)) (toJson $own.env)) }}true{{ end }}
{{- end }}

{{/* Refuses .value, at .path, if it names a variable that .program does not get. It may be a secret written by mistake. */}}
{{- define "wakeline.checkVariable" }}
{{- if and (kindIs "map" .value) .value.env }}
  {{- if not (include "wakeline.mayHaveVariable" (set . "variable" .value.env)) }}
    {{- fail (printf "%s.env names a variable that is not set: add it to programs.%s.env" .path .program) }}
  {{- end }}
{{- end }}
{{- end }}
