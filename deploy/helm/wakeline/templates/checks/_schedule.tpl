{{/* Refuses .value, at .path, unless it is a cron schedule as the runner reads it, or with .isJob, as a CronJob does. */}}
{{- define "wakeline.checkSchedule" }}
{{- $text := trim .value }}
{{- $at := printf "%s: %q is not a cron schedule" .path $text }}
{{- $fields := regexSplit `\s+` (lower $text) -1 }}
{{- if regexMatch (ternary `^@(yearly|annually|monthly|weekly|daily|midnight|hourly|every \S+)$` `^(?i)@(yearly|annually|monthly|weekly|daily|hourly)$` .isJob) $text }}
{{- else if ne (len $fields) 5 }}{{ fail (print $at ": write five fields, such as `30 7 * * mon-fri`") }}
{{- else }}
  {{- range $index, $field := list (dict "name" "minute" "least" 0 "most" 59) (dict "name" "hour" "least" 0 "most" 23) (dict "name" "day" "least" 1 "most" 31)
    (dict "name" "month" "least" 1 "most" 12 "words" (splitList " " "jan feb mar apr may jun jul aug sep oct nov dec"))
    (dict "name" "weekday" "least" 0 "most" (ternary 6 7 $.isJob) "words" (splitList " " "sun mon tue wed thu fri sat")) }}
    {{- range index $fields $index | splitList "," | compact }}
      {{- include "wakeline.checkScheduleTerm" (dict "at" (printf "%s. The %s `%s`" $at $field.name .) "term" . "field" $field "isJob" $.isJob) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}

{{/* Checks .term, one item of a schedule's .field. */}}
{{- define "wakeline.checkScheduleTerm" }}
{{- $term := .term }}
{{- $field := .field }}
{{- /* The runner also knows the last day, the nearest weekday, the nth weekday, and Sunday at the end of a range. */}}
{{- if .isJob }}{{ $term = replace "?" "*" $term }}
{{- else if eq $field.name "day" }}{{ $term = regexReplaceAll `^(\?|lw?)$` $term "*" | trimSuffix "w" }}
{{- else if eq $field.name "weekday" }}{{ $term = regexReplaceAll `^\+|(.)(#[1-5l]|l)$` $term "${1}" | replace "l" "*" | replace "?" "*" | replace "-sun" "-7" }}
{{- end }}
{{- range $index, $word := $field.words }}{{ $term = replace $word (add $index $field.least | toString) $term }}{{ end }}
{{- $remedy := printf "%s is wrong: use `*`, or %d to %d%s" .at $field.least $field.most (ternary "" ", or a name of three letters" (not $field.words)) }}
{{- if not (regexMatch `^(\*|\d+(-\d+)?)(/0*[1-9]\d*)?$` $term) }}{{ fail (print $remedy ", and perhaps a range like `1-5` or a step like `*/2`") }}{{ end }}
{{- if and (not .isJob) (regexMatch `^\d+/` $term) }}{{ fail (printf "%s has a step with no range: write it like `*/15` or `5-59/15`" .at) }}{{ end }}
{{- $previous := $field.least }}
{{- range regexFindAll `\d+` (splitList "/" $term | first) -1 }}
  {{- if or (lt (atoi .) $field.least) (gt (atoi .) $field.most) }}{{ fail $remedy }}{{ end }}
  {{- if lt (atoi .) $previous }}{{ fail (printf "%s runs backwards: split it in two, such as `22-23,0-6`" $.at) }}{{ end }}
  {{- $previous = atoi . }}
{{- end }}
{{- end }}
