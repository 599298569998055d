{{/* Refuses .value, at .path, unless each text in it is a Jinja template over .variables. It shows only code, since a body may hold a key. */}}
{{- define "wakeline.checkJinja" }}
{{- if or (kindIs "map" .value) (kindIs "slice" .value) }}
  {{- range $step, $value := .value }}{{ include "wakeline.checkJinja" (dict "path" (printf "%s.%v" $.path $step) "value" $value "variables" $.variables) }}{{ end }}
{{- else if kindIs "string" .value }}
  {{- $text := `"(\\.|[^"\\])*"|'(\\.|[^'\\])*'` }}
  {{- $inside := printf `%s|[^"'{}]` $text }}
  {{- range until 4 }}{{ $inside = printf `%s|[^"'{}]|\{(%s)*\}` $text $inside }}{{ end }}
  {{- $tags := printf `(?s)\{#.*?#\}|\{%%[-+]?\s*raw\s*[-+]?%%\}.*?\{%%[-+]?\s*endraw\s*[-+]?%%\}|\{\{(%[1]s)*\}\}|\{%%(%[1]s)*?%%\}|\{[{%%#]` $inside }}
  {{- $open := list "" }}
  {{- $all := "" }}
  {{- range $index, $tag := regexFindAll $tags .value -1 }}
    {{- if eq (len $tag) 2 }}{{ fail (printf "%s: its tag number %d is not closed: close each quote, and end {{ with }}, {%% with %%} and {# with #}" $.path (add1 $index)) }}{{ end }}
    {{- $code := regexReplaceAll `^..[-+]?|[-+]?..$` $tag "" }}
    {{- $name := ternary (regexFind `^\w*` (trim $code)) "" (hasPrefix "{%" $tag) }}
    {{- $form := include "wakeline.jinjaForm" (dict "code" (trimPrefix $name (trim $code)) "text" $text) }}
    {{- $isValid := eq $form "x" }}
    {{- if or (hasPrefix "{#" $tag) (and (eq $name "raw") (contains "endraw" $tag)) }}{{ $isValid = true }}{{ $code = "" }}
    {{- else if has $name (list "if" "for") }}{{ $open = append $open $name }}
    {{- else if has $name (list "with" "filter" "autoescape") }}{{ $open = append $open $name }}{{ $isValid = has $form (list "" "x" "=") }}
    {{- else if eq $name "set" }}{{ if $isValid }}{{ $open = append $open $name }}{{ end }}{{ $isValid = has $form (list "x" "=") }}
    {{- else if eq $name "elif" }}{{ $isValid = and $isValid (eq (last $open) "if") }}
    {{- else if eq $name "else" }}{{ $isValid = and (not $form) (has (last $open) (list "if" "for")) }}
    {{- else if and (last $open) (eq $name (print "end" (last $open))) }}{{ $open = initial $open }}{{ $isValid = not $form }}
    {{- else if and (hasPrefix "{%" $tag) (ne $name "do") }}{{ $isValid = false }}
    {{- end }}
    {{- if not $isValid }}
      {{- fail (printf "%s: %s cannot stand here: write tags like {{ event.name | upper }} or {%% if a and not b %%}…{%% endif %%}. The blocks are if, for, set, with, filter and raw" $.path (regexReplaceAll (print "(?s)" $text) $tag "'…'")) }}
    {{- end }}
    {{- $all = printf "%s ; %s" $all (regexReplaceAll (print "(?s)" $text) (ternary (regexReplaceAll `^\s*filter` $code "|") $code (eq $name "filter")) "0") }}
  {{- end }}
  {{- with last $open }}{{ fail (printf "%s: its `%s` has no end: add {%% end%s %%}" $.path . .) }}{{ end }}
  {{- include "wakeline.checkJinjaNames" (dict "path" .path "code" $all "variables" .variables) }}
{{- end }}
{{- end }}

{{/* Refuses an unknown filter, test or variable in .code, which has no text in quotes. */}}
{{- define "wakeline.checkJinjaNames" }}
{{- $filters := splitList " " "abs attr batch bool capitalize chain count d default dictsort e escape first float format groupby indent int items join last length lines list lower map max min pprint reject rejectattr replace required reverse round safe select selectattr slack slice sort split string sum title tojson trim unique upper value zip" }}
{{- $tests := splitList " " "boolean defined divisibleby endingwith eq equalto escaped even false filter float ge greaterthan gt in int integer iterable le lessthan lower lt mapping ne none number odd safe sameas sequence startingwith string test true undefined upper" }}
{{- $words := splitList " " "and autoescape do elif else endautoescape endfilter endfor endif endset endwith for if in not or recursive set with true false none True False None debug dict loop namespace range self" }}
{{- range regexFindAll `\b(for\b.*?\bin\b|(set|with)\b[\w\s,()]*|\w+\s*=[^=])` (replace "\n" " " .code) -1 }}{{ $words = concat $words (regexFindAll `\w+` . -1) }}{{ end }}
{{- range regexFindAll `([|.]\s*|\bis\s+(not\s+)?)?\b\w+` .code -1 }}
  {{- $name := regexFind `\w+$` . }}
  {{- if hasPrefix "|" . }}
    {{- if not (has $name $filters) }}{{ fail (printf "%s: `%s` is not a filter: use one of %s" $.path $name (join ", " $filters)) }}{{ end }}
  {{- else if regexMatch `^is\s` . }}
    {{- if not (has $name $tests) }}{{ fail (printf "%s: `%s` is not a test: use one of %s" $.path $name (join ", " $tests)) }}{{ end }}
  {{- else if not (or (regexMatch `^[.\d]` .) (has $name (concat $.variables $words))) }}
    {{- fail (printf "%s: `%s` is unknown: begin with `%s`, as in `event.data.object.kind`" $.path $name (join "` or `" $.variables)) }}
  {{- end }}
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
