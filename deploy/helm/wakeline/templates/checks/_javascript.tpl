{{/*
Refuses .value, at .path, if it cannot be a JavaScript module: it exports nothing, or its quotes or brackets do not pair.
A template has no parser. So where only a parser could tell what is code, this lets it pass.
*/}}
{{- define "wakeline.checkJavaScript" }}
{{- $quoted := `"(\\(\r\n|.)|[^"\\\n])*"|'(\\(\r\n|.)|[^'\\\n])*'` }}
{{- /* A template's `${…}` may hold text, one level of braces, and another template. */}}
{{- $template := `\x60(\\.|\$*\$\{(C|\{(C)*\})*\}|\$*[^$\x60\\{]|\$*\\.|\{)*\$*\x60` }}
{{- $inner := printf `%s|[^"'\x60{}/]` $quoted }}
{{- $template = replace "C" (printf "%s|%s" $inner (replace "C" $inner $template)) $template }}
{{- $pattern := `/(\\.|\[(\\.|[^]\\\n])*\]|[^*/\\[\n])(\\.|\[(\\.|[^]\\\n])*\]|[^/\\[\n])*/` }}
{{- /* Comments and texts go. After these signs, a slash begins a pattern. Between two operands, it divides. */}}
{{- $texts := printf `(?s)(?P<sign>[(,=:[!&|?;{]|=>|\breturn)\s*%s|^#![^\n]*|//[^\n\r]*|/\*.*?\*/|%s|%s` $pattern $quoted $template }}
{{- $code := regexReplaceAll $texts .value "${sign} " }}
{{- $code = regexReplaceAll `([\w)\]]) /=? ([\w(])` $code "${1} ${2}" }}
{{- $doubt := regexFind `\x60|/\*?` $code }}
{{- $isUnclosed := or (eq $doubt "/*") (and (eq $doubt "`") (not (contains "${" .value))) }}
{{- $isSure := or (not $doubt) $isUnclosed }}
{{- if not (regexMatch `\bexport\b` (ternary $code .value $isSure)) }}
  {{- fail (printf "%s exports nothing: write the module's text after `source: |`, or give its file with --set-file %[1]s=FILE" .path) }}
{{- else if $isSure }}
  {{- $signs := regexReplaceAll `[^][(){}"']` $code "" }}
  {{- range until 100 }}{{ $signs = $signs | replace "()" "" | replace "[]" "" | replace "{}" "" }}{{ end }}
  {{- if or $isUnclosed (and $signs (not (regexMatch `\(\)|\[\]|\{\}` $signs))) }}
    {{- fail (print .path " is not valid JavaScript: close each quote, bracket and comment. For the line, save it as a file, and run `wakeline fn manifest FILE -n any`") }}
  {{- end }}
{{- end }}
{{- end }}
