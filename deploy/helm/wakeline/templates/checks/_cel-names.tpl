{{/*
Refuses a condition that names an unknown function, variable, attribute, kind or time zone. .source is the condition
without its comments, and .code is also without its texts. Each error begins with .at.
*/}}
{{- define "wakeline.checkCelNames" }}
{{- $at := .at }}
{{- $code := .code }}
{{- $macros := list "all" "exists" "exists_one" "existsOne" "filter" "map" }}
{{- $bound := list }}
{{- range regexFindAll (printf `\.\s*(%s)\s*\(\s*\w+\s*,` (join "|" $macros)) $code -1 }}{{ $bound = append $bound (regexReplaceAll `.*\(|,` (nospace .) "") }}{{ end }}
{{- $constants := splitList " " "true false null in bool bytes double int list map null_type optional_type string type uint optional strings" }}
{{- $inZone := splitList " " "getDate getDayOfMonth getDayOfWeek getDayOfYear getFullYear getHours getMilliseconds getMinutes getMonth getSeconds" }}
{{- $functions := concat $macros $inZone (splitList " " "bool bytes charAt contains double duration dyn endsWith format has hasValue indexOf int join lastIndexOf lowerAscii matches none of ofNonZeroValue or orValue quote replace reverse size split startsWith string substring timestamp trim type uint upperAscii value") }}
{{- range regexFindAll `(\.\s*\??\s*)?\b[a-zA-Z_]\w*(\s*\()?` (regexReplaceAll `\bin\b` $code "+") -1 }}
  {{- $name := regexFind `\w+` . }}
  {{- if hasSuffix "(" . }}
    {{- if and (not (hasPrefix "." .)) (has $name (without $functions "bool" "bytes" "double" "duration" "dyn" "has" "int" "matches" "size" "string" "timestamp" "type" "uint")) }}
      {{- fail (printf "%s`%[2]s` is a method: write it like `object.kind.%[2]s(…)`" $at $name) }}
    {{- else if not (has $name $functions) }}
      {{- fail (printf "%s`%s` is not a function of CEL or of its string extension.%s" $at $name (include "wakeline.suggestion" (dict "name" $name "known" $functions) | default " See docs/settings.md")) }}
    {{- end }}
  {{- else if not (or (hasPrefix "." .) (has $name (concat $.variables $bound $constants))) }}
    {{- fail (printf "%s`%s` is unknown: begin with `%s`, as in `object.metadata.labels['example.com/a']`, or put text in quotes" $at $name (join "` or `" $.variables)) }}
  {{- end }}
{{- end }}
{{- if regexMatch `\bhas\((\w+|[^()]*\])\)` (nospace $code) }}{{ fail (print $at "`has` takes a field, as in `has(object.spec)`. For a key, write `'a' in object.metadata.labels`") }}{{ end }}
{{- if regexMatch `^([\d.]+|(object|event)(\.(metadata(\.name(space)?)?|kind|name(space)?|type))?)$` (nospace $code) }}
  {{- fail (print $at "it gives neither true nor false: compare it with something") }}
{{- end }}
{{- if and (has "event" .variables) (not (has "event" $bound)) }}
  {{- range regexFindAll `(^|[^.?\w])event\.\w+\(?` (regexReplaceAll `\s*\.\s*` $code ".") -1 }}
    {{- if not (or (hasSuffix "(" .) (has (splitList "." . | last) $.names.eventAttributes)) }}
      {{- fail (printf "%s`event` has no attribute `%s`: use one of %s" $at (splitList "." . | last) (join ", " $.names.eventAttributes)) }}
    {{- end }}
  {{- end }}
{{- end }}

{{- /* Text that is written out beside an attribute or as an argument. Go's regular expressions are almost Rust's. */}}
{{- $quoted := `('[^'\\]*'|"[^"\\]*")` }}
{{- range regexFindAll (printf `(^|[^.\w])(event\.type|(event|object)\.kind)\s*[=!]=\s*%[1]s\s*($|[&|?),])|\.(matches|%[2]s)\(\s*%[1]s\s*\)` $quoted (join "|" $inZone)) .source -1 }}
  {{- $text := regexReplaceAll `^.|.$` (regexFind $quoted .) "" }}
  {{- if regexMatch `^\.matches` . }}
    {{- if not (or (regexMatch `\(\?[-a-zA-Z]|\[.*\[|[*+?}][*+?{]` $text) (regexMatch (print $text "|") "")) }}
      {{- fail (printf "%s%q is not a regular expression: write `.*` for any text, close each bracket, and use no look-around" $at $text) }}
    {{- end }}
  {{- else if regexMatch `^\.get` . }}
    {{- if not (or (regexMatch `^([-+]?\d+:\d+)?$` $text) (has (lower $text) $.names.timeZones)) }}
      {{- fail (printf "%s%q is not a time zone: write one like \"Europe/Berlin\" or \"+02:00\"" $at $text) }}
    {{- end }}
  {{- else if regexMatch `^.?event\.type` . }}
    {{- if not (hasPrefix "io.wakeline." $text) }}{{ fail (printf "%sno event has the type %q: write it like \"io.wakeline.k8s.deleted\"" $at $text) }}{{ end }}
  {{- else }}
    {{- range splitList " " "Pod Deployment StatefulSet DaemonSet ReplicaSet Job CronJob ConfigMap Ingress Namespace" }}
      {{- if eq (lower .) $text }}{{ fail (printf "%sno object has the kind %q: write %q" $at $text .) }}{{ end }}
    {{- end }}
  {{- end }}
{{- end }}
{{- if regexMatch (printf `(^|[^.\w])event\.time\.(%s)\(` (join "|" $inZone)) $code }}
  {{- fail (print $at "a time is text until it is converted: write `timestamp(event.time).getHours(…)` or the like") }}
{{- end }}
{{- end }}
