{{/* The bundled server's users, in its own syntax. Each password is a variable. */}}
{{- define "wakeline.natsUsers" -}}
{{- include (ternary "wakeline.natsOneAccount" "wakeline.natsAccounts" (empty (include "wakeline.natsSeparatesUsers" .))) . | trim }}
{{- with include "wakeline.natsCallout" . }}
{{ . }}
{{- end }}
{{- end }}

{{/* What the names of the programs' temporary consumers begin with. */}}
{{- define "wakeline.cursorPrefix" }}wakeline-cursor-{{ end }}

{{/*
An account for each user. Permissions do not cover reply subjects, but a reply stays in its user's account, which
imports from the log's account only what that user may publish anyway.
*/}}
{{- define "wakeline.natsAccounts" -}}
{{- range list "domain" "api_prefix" }}
  {{- if dig "nats" . "" $.Values.config }}{{ fail (printf "config.nats.%s is for an external NATS: remove it, or set nats.bundled to false" .) }}{{ end }}
{{- end }}
{{- $stream := include "wakeline.stream" .Values.config }}
{{- $logAccount := "WAKELINE" }}
{{- $all := include "wakeline.natsNeeds" . | fromJson }}
{{- /*
A subscriber imports events from the accounts that publish them. From the log's account it would get only those that
came from another server of the cluster.
*/}}
{{- $events := printf "%s.>" (include "wakeline.prefix" .Values.config) }}
{{- $live := list (dict "stream" $events) (dict "stream" "_WAKELINE.>") }}
{{- $publishers := list }}
{{- range $name, $needs := $all }}
  {{- if contains (printf "\"%s" (trimSuffix ">" $events)) (toJson $needs.publish) }}{{ $publishers = append $publishers (print "user-" $name) }}{{ end }}
{{- end }}
{{- $exports := dict }}
{{- $authorizes := include "wakeline.authorizesAgents" . }}
accounts {
{{- if $authorizes }}
  user-agent-authorizer: { users: [{ user: agent-authorizer, password: $PASSWORD_agent_authorizer }] }
{{- end }}
{{- range $name, $needs := $all }}
  {{- $account := print "user-" $name }}
  {{- $allowed := $needs.publish }}
  {{- /* The log's subject for each that the user's account imports. */}}
  {{- $services := dict }}
  {{- range $subject := $needs.publish }}
    {{- /* Where an import has no wildcard, NATS passes replies on too, and stores a pulled event a second time. */}}
    {{- if not (regexMatch "^[$]JS|[*>]" $subject) }}{{ $subject = regexReplaceAll "[^.]+$" $subject "*" }}{{ end }}
    {{- /* Two imports that match would each pass the message on. */}}
    {{- $isCovered := false }}
    {{- range without $needs.publish $subject }}
      {{- if and (hasSuffix ">" .) (hasPrefix (trimSuffix ">" .) $subject) }}{{ $isCovered = true }}{{ end }}
    {{- end }}
    {{- if not $isCovered }}{{ $_ := set $services $subject $subject }}{{ end }}
  {{- end }}
  {{- /*
  A wildcard lets the user name consumers of its own. Those of functions and teams have `_` in their names, so a mapping
  splits such a name into tokens that the wildcard does not match. For all but `reader`, the mapping also puts the
  name's beginning in front, which must be a cursor's. The user's durable consumers are imported in that form.
  */}}
  {{- $cursor := ternary "" (include "wakeline.cursorPrefix" $) (eq $name "reader") }}
  {{- $mappings := dict }}
  {{- $any := printf ".%s.*" $stream }}
  {{- range $subject := $needs.publish }}
    {{- if and (regexMatch "^.JS.(ACK|API.CONSUMER.(CREATE|DURABLE|DELETE|MSG))" $subject) (contains $any $subject) }}
      {{- $parts := splitList $any $subject }}
      {{- $before := first $parts | replace "*" "{{wildcard(1)}}" }}
      {{- $split := printf "{{split(%d,_)}}" (ternary 2 1 (contains "*" (first $parts))) }}
      {{- $_ := set $mappings $subject (printf "%s.%s.%s%s" $before $stream $split (last $parts)) }}
      {{- if $cursor }}
        {{- $local := printf "%s.%s.%s.*" $before $stream $cursor }}
        {{- $_ := set $mappings $subject (printf "%s.%s.{{left(1,%d)}}.%s" $before $stream (len $cursor) $split) }}
        {{- /* Or the user could write the mapped form itself. */}}
        {{- $_ := set $mappings $local "_WAKELINE_DENIED.{{wildcard(1)}}" }}
        {{- $allowed = append (without $allowed $subject) $local }}
        {{- $_ := set (unset $services $subject) $local $subject }}
      {{- end }}
    {{- end }}
  {{- end }}
  {{- range $call, $consumers := dict "CREATE" $needs.owns "MSG.NEXT" $needs.pulls }}
    {{- $start := printf "$JS.API.CONSUMER.%s.%s." $call $stream }}
    {{- range $consumers }}
      {{- $local := printf "%s%s.%s" $start (trunc (len $cursor) .) (replace "_" "." .) }}
      {{- $allowed = append $allowed $local }}
      {{- $_ := set $services $local (print $start .) }}
    {{- end }}
  {{- end }}
  {{- $imports := list }}
  {{- range $local, $subject := $services }}
    {{- $subject = regexReplaceAll "^.JS.API.CONSUMER.(CREATE|DURABLE|NAMES)" $subject "_WAKELINE_PROXY.${1}" }}
    {{- $imports = append $imports (dict "service" (dict "account" $logAccount "subject" $subject) "to" $local) }}
    {{- $_ := set $exports $subject (dict "service" $subject "response_type" (ternary "stream" "singleton" (contains ".MSG.NEXT." $subject))) }}
  {{- end }}
  {{- range $subject := $needs.subscribe }}
    {{- /* A push consumer delivers to an inbox in the log's account. */}}
    {{- range ternary (list $logAccount) (without $publishers $account) (hasPrefix "_INBOX" $subject) }}
      {{- $imports = append $imports (dict "stream" (dict "account" . "subject" $subject)) }}
    {{- end }}
  {{- end }}
  {{- $permissions := dict "publish" (dict "allow" $allowed "deny" $needs.deny) "subscribe" (append $needs.subscribe (printf "_INBOX_%s.>" $name) | uniq) }}
  {{ $account }}: {
    {{- if not (and $authorizes (eq $name "plugin-agent")) }}
    users: [{ user: {{ $name }}, password: $PASSWORD_{{ replace "-" "_" $name }}, permissions: {{ toRawJson $permissions }} }]
    {{- end }}
    mappings: {{ toRawJson $mappings }}
    imports: {{ toRawJson $imports }}
    exports: {{ toRawJson $live }}
  }
{{- end }}
  {{ $logAccount }}: {
    {{- if not (include "wakeline.natsHasLeaf" .) }}
    jetstream: enabled
    {{- end }}
    users: [{ user: init, password: $PASSWORD_init }]
    {{- $exported := list (dict "stream" "_INBOX.>") (dict "stream" "_INBOX_reader.>") }}
    {{- range $exports }}{{ $exported = append $exported . }}{{ end }}
    exports: {{ toRawJson $exported }}
  }
}
{{- end }}

{{/* All users in the server's one account. */}}
{{- define "wakeline.natsOneAccount" -}}
{{- if .Values.nats.teams }}{{ fail "nats.teams needs an account for each user, or a team could write to the log: set nats.accounts to true" }}{{ end }}
{{- $stream := include "wakeline.stream" .Values.config }}
{{- $all := include "wakeline.natsNeeds" . | fromJson }}
authorization {
  users: [
    { user: init, password: $PASSWORD_init }
{{- range $name, $needs := $all }}
  {{- /* A wildcard cannot tell a user's own consumers from the functions'. So these are barred by name. */}}
  {{- $denied := $needs.deny }}
  {{- range $all }}
    {{- range $consumer := .owns }}
      {{- range $call, $isAllowed := dict "DELETE" false "CREATE" (has $consumer $needs.owns) "MSG.NEXT" (has $consumer $needs.pulls) }}
        {{- if not $isAllowed }}{{ $denied = append $denied (printf "$JS.API.CONSUMER.%s.%s.%s" $call $stream $consumer) }}{{ end }}
      {{- end }}
      {{- if eq $name "reader" }}
        {{- range list "CREATE.%s.%s.>" "DURABLE.CREATE.%s.%s" }}{{ $denied = append $denied (printf (print "$JS.API.CONSUMER." .) $stream $consumer) }}{{ end }}
        {{- $denied = concat $denied (include "wakeline.natsAcks" (list $ $consumer) | fromJsonArray) }}
      {{- end }}
    {{- end }}
  {{- end }}
  {{- /* NATS's own clients read an object through a push consumer. */}}
  {{- $allowed := $needs.publish }}
  {{- range list "FC.%s.>" "API.CONSUMER.CREATE.%s" "API.CONSUMER.CREATE.%s.>" "API.CONSUMER.DELETE.%s.*" "API.DIRECT.GET.%s.>" }}
    {{- $allowed = append $allowed (printf (print "$JS." .) (printf "OBJ_%s_bodies" $stream)) }}
  {{- end }}
  {{- $permissions := dict "publish" (dict "allow" (uniq $allowed) "deny" $denied) "subscribe" (append $needs.subscribe (printf "_INBOX_%s.>" $name) | uniq) }}
    { user: {{ $name }}, password: $PASSWORD_{{ replace "-" "_" $name }}, permissions: {{ toRawJson $permissions }} }
{{- end }}
  ]
}
{{- end }}
