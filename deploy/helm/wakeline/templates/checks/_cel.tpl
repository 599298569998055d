{{/*
Refuses .value, at .path, unless it is a CEL condition over .variables, as lib/settings/src/condition reads one.
A template has no parser, so this turns each token into one letter, and then each innermost pair of brackets into another.
*/}}
{{- define "wakeline.checkCel" }}
{{- $at := printf "%s: " .path }}
{{- if gt (len .value) 4096 }}{{ fail (print $at "the condition is over the limit of 4096 bytes: split it into several rules") }}{{ end }}
{{- $escape := `\\([abfnrtv?"'\\\x60]|[0-3][0-7]{2}|[xX][[:xdigit:]]{2}|u[[:xdigit:]]{4}|U[[:xdigit:]]{8})` }}
{{- $raw := `(?i:\bb?r|\brb)(""".*?"""|'''.*?'''|"[^"\n]*"|'[^'\n]*')` }}
{{- $plain := replace "E" $escape `(\b[bB])?("""(E|[^\\])*?"""|'''(E|[^\\])*?'''|"(E|[^"\\\n])*"|'(E|[^'\\\n])*')` }}
{{- $texts := printf "(?s)(%s|%s)|//[^\n]*" $raw $plain }}
{{- $source := regexReplaceAll $texts .value "${1}" }}
{{- $code := regexReplaceAllLiteral $texts $source " 0 " }}

{{- /* n is a name, x another value, and + an operator with two operands. */}}
{{- $form := regexReplaceAll `\b0[xX][[:xdigit:]]+[uU]?|\b\d+[uU]|(\b\d+(\.\d+)?|\B\.\d+)([eE][-+]?\d+)?|\b(true|false|null)\b` $code "§" }}
{{- $form = regexReplaceAll `\bin\b|&&|\|\||[=!<>]=|[*/%<>]` $form "+" }}
{{- $form = regexReplaceAll `\w+` $form "n" | replace "§" "x" | nospace }}
{{- $operand := `[!-]*(n[pa]?|[xpil])(\.n[pa]?|\.\?n|i)*` }}
{{- $chain := replace "U" $operand `U([+-]U)*` }}
{{- $expression := replace "B" $chain `B(\?B:B)*` }}
{{- $groups := list (list "p" `\(E\)`) (list "a" `\((E(,E)+)?\)`) (list "i" `\[\??E\]`) (list "l" `\[(\??E(,\??E)*,?)?\]`) (list "x" `\{(\??E:E(,\??E:E)*,?)?\}`) }}
{{- $before := "" }}
{{- range until (min 160 (len $form) | int) }}
  {{- $goesOn := ne $form $before }}
  {{- $before = $form }}
  {{- range $groups }}
    {{- /* One kind at a time, or a list's pattern would take an index whose inside has only just become plain. */}}
    {{- if and $goesOn (eq $form $before) }}{{ $form = regexReplaceAll (replace "E" $expression (last .)) $form (first .) }}{{ end }}
  {{- end }}
{{- end }}
{{- if not (regexMatch (printf "^%s$" $expression) $form) }}
  {{- fail (printf "%s%q is not valid CEL: write it like `object.kind == 'Pod' && has(object.spec)`, close each quote and bracket, and double each backslash in a text" $at .value) }}
{{- end }}
{{- include "wakeline.checkCelNames" (dict "at" $at "source" $source "code" $code "variables" .variables "names" .names) }}
{{- end }}
