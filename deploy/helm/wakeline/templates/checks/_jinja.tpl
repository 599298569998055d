{{/* Refuses .value, at .path, unless each text in it is a Jinja template. It quotes none, since a body may hold a key. */}}
{{- define "wakeline.checkJinja" }}
{{- if or (kindIs "map" .value) (kindIs "slice" .value) }}
  {{- range $step, $value := .value }}{{ include "wakeline.checkJinja" (dict "path" (printf "%s.%v" $.path $step) "value" $value) }}{{ end }}
{{- else if kindIs "string" .value }}
  {{- $text := `"(\\.|[^"\\])*"|'(\\.|[^'\\])*'` }}
  {{- $inside := printf `%s|[^"'{}]` $text }}
  {{- range until 4 }}{{ $inside = printf `%s|[^"'{}]|\{(%s)*\}` $text $inside }}{{ end }}
  {{- $tags := printf `(?s)\{#.*?#\}|\{%%[-+]?\s*raw\s*[-+]?%%\}.*?\{%%[-+]?\s*endraw\s*[-+]?%%\}|\{\{(%[1]s)*\}\}|\{%%(%[1]s)*?%%\}|\{[{%%#]` $inside }}
  {{- $open := list "" }}
  {{- range $index, $tag := regexFindAll $tags .value -1 }}
    {{- if eq (len $tag) 2 }}{{ fail (printf "%s: its tag number %d is not closed: close each quote, and end {{ with }}, {%% with %%} and {# with #}" $.path (add1 $index)) }}{{ end }}
    {{- $code := regexReplaceAll `^..[-+]?|[-+]?..$` $tag "" }}
    {{- $name := ternary (regexFind `^\w*` (trim $code)) "" (hasPrefix "{%" $tag) }}
    {{- $form := include "wakeline.jinjaForm" (dict "code" (trimPrefix $name (trim $code)) "text" $text) }}
    {{- $isValid := eq $form "x" }}
    {{- if or (hasPrefix "{#" $tag) (and (eq $name "raw") (contains "endraw" $tag)) }}{{ $isValid = true }}
    {{- else if has $name (list "if" "for") }}{{ $open = append $open $name }}
    {{- else if has $name (list "with" "filter" "autoescape") }}{{ $open = append $open $name }}{{ $isValid = has $form (list "" "x" "=") }}
    {{- else if eq $name "set" }}{{ if $isValid }}{{ $open = append $open $name }}{{ end }}{{ $isValid = has $form (list "x" "=") }}
    {{- else if eq $name "elif" }}{{ $isValid = and $isValid (eq (last $open) "if") }}
    {{- else if eq $name "else" }}{{ $isValid = and (not $form) (has (last $open) (list "if" "for")) }}
    {{- else if and (last $open) (eq $name (print "end" (last $open))) }}{{ $open = initial $open }}{{ $isValid = not $form }}
    {{- else if and (hasPrefix "{%" $tag) (ne $name "do") }}{{ $isValid = false }}
    {{- end }}
    {{- if not $isValid }}
      {{- fail (printf "%s: its tag number %d is not valid Jinja: write tags like {{ event.name | upper }} or {%% if a and not b %%}…{%% endif %%}" $.path (add1 $index)) }}
    {{- end }}
  {{- end }}
  {{- with last $open }}{{ fail (printf "%s: its `%s` has no end: add {%% end%s %%}" $.path . .) }}{{ end }}
{{- end }}
{{- end }}

{{/* `x` if .code is an expression, `=` for an assignment, and nothing for nothing. It works as the check of CEL does. */}}
{{- define "wakeline.jinjaForm" }}
{{- $form := regexReplaceAll (printf `(?s)((%s)\s*)+` .text) .code " x " }}
{{- range list (list `\|\s*[a-zA-Z_]\w*|\.\s*\w+` ".x") (list `\bis\s+(not\s+)?[a-zA-Z_]\w*` "§") (list `\b(not\s+in|and|or|in|if|else)\b|\*\*|//|[=!<>]=|[*/%~<>]` "+")
  (list `\bnot\b` "¬") (list `(\S)\s+recursive$` "${1}") (list `\w+` "x") (list `\s` "") }}
  {{- $form = regexReplaceAll (first .) $form (last .) }}
{{- end }}
{{- $expression := replace "U" `[¬-]*[xg](\.x|g|§x?)*` `(U([+-]U)*)` }}
{{- $groups := `\((A(,A)*,?)?\)|\[(E?(:E?){0,2}|E(,E)*,?)\]|\{(E:E(,E:E)*,?)?\}` | replace "A" `(\+|x=)?E` | replace "E" $expression }}
{{- range until (len (regexFindAll `[(\[{]` $form 32)) }}{{ $form = regexReplaceAll $groups $form "g" }}{{ end }}
{{- if regexMatch (replace "E" $expression `^E(,E)*,?$`) $form }}x
{{- else if regexMatch (replace "E" $expression `^E([,=]E)*,?$`) $form }}=
{{- else if $form }}?
{{- end }}
{{- end }}
