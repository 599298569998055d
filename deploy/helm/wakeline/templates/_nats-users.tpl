{{/*
What each NATS user but `init` needs, as JSON by name: the subjects to `publish` and to `subscribe` to, the consumers
that it `owns`, and those that it `pulls` from. The agent also has `ofNode`: its subjects, with NODE for its Node.
*/}}
{{- define "wakeline.natsNeeds" -}}
{{- $config := .Values.config }}
{{- $cluster := $config.cluster }}
{{- $stream := dig "log" "stream" "WAKELINE" $config }}
{{- $prefix := dig "log" "prefix" "wakeline" $config }}
{{- $on := include "wakeline.functions" . | fromJson }}
{{- $state := printf "$KV.%s_state" $stream }}
{{- $leases := printf "$KV.%s_leases" $stream }}
{{- $bodies := printf "OBJ_%s_bodies" $stream }}
{{- $names := printf "$JS.API.CONSUMER.NAMES.%s" $stream }}
{{- $announcements := printf "_WAKELINE.%s.*.write-problem" $stream }}

{{- $reading := list "$JS.API.INFO" "$JS.API.STREAM.NAMES" }}
{{- range list $stream $bodies (printf "KV_%s_state" $stream) (printf "KV_%s_leases" $stream) }}
  {{- $reading = concat $reading (list (printf "$JS.API.STREAM.INFO.%s" .) (printf "$JS.API.STREAM.MSG.GET.%s" .)) }}
{{- end }}
{{- range list "CREATE" "DELETE" "INFO" "MSG.NEXT" }}{{ $reading = append $reading (printf "$JS.API.CONSUMER.%s.%s.*" . $stream) }}{{ end }}

{{- $cloud := dig "bridge" "openstack" (get $on "openstack-workers" | default dict) $config }}
{{- $cloud = $cloud.name | default $cloud.cloud }}
{{- $bridge := list $names (printf "$O.%s_bodies.>" $stream) (printf "$JS.API.DIRECT.GET.%s.>" $bodies) (printf "%s.bookmark.*" $state) (replace "*" $cluster $announcements) }}
{{- range compact (list $cluster (ternary "" (printf "openstack.%v" $cloud) (empty $cloud))) }}
  {{- $bridge = concat $bridge (list (printf "%s.checkpoint.%s.>" $state .) (printf "%s.sources.%s" $state .) (printf "%s.sources.%s.>" $state .) (printf "%s.bridge.%s" $leases .)) }}
{{- end }}
{{- range list "k8s.%s.>" "audit.%s.>" "sys.%s.bridge.>" }}{{ $bridge = append $bridge (printf "%s.%s" $prefix (printf . $cluster)) }}{{ end }}
{{- with $cloud }}{{ $bridge = concat $bridge (list (printf "%s.openstack.%s.>" $prefix .) (printf "%s.sys.%s.openstack.>" $prefix .)) }}{{ end }}
{{- $runs := include "wakeline.runsScripts" . }}
{{- if $runs }}
  {{- range list "runner" "runner_dry-run" }}{{ $bridge = append $bridge (printf "%s.sys.%s.%s._.due" $prefix $cluster .) }}{{ end }}
{{- end }}
{{- $ofNode := list (printf "%s.plugin.%s.NODE.>" $prefix $cluster) (printf "%s.sys.%s.plugin-agent.NODE.>" $prefix $cluster) (printf "%s.plugin-agent.%s.NODE" $state $cluster) }}
{{- $agent := list }}
{{- range $ofNode }}{{ $agent = append $agent (regexReplaceAll "NODE(\\.>)?$" . "*${1}") }}{{ end }}
{{- /* For durable consumers of its own, in each form that names the consumer in its subject. */}}
{{- $reader := concat (list $names) (include "wakeline.natsAcks" (list $ "*") | fromJsonArray) }}
{{- $reader = concat $reader (list (printf "$JS.API.CONSUMER.CREATE.%s.*.%s.>" $stream $prefix) (printf "$JS.API.CONSUMER.DURABLE.CREATE.%s.*" $stream)) }}
{{- /* The outcomes of `wakeline restore` and `wakeline revert`. */}}
{{- $ofCommands := list (printf "%s.fn.%s.wakeline-restore.>" $prefix $cluster) (printf "%s.fn.%s.wakeline-revert.>" $prefix $cluster) }}
{{- $users := dict "reader" (concat $reader $ofCommands) "bridge" $bridge "plugin-agent" $agent }}
{{- if include "wakeline.archiveUrl" . }}
  {{- $_ := set $users "archiver" (list (printf "%s.archive.>" $state) (printf "%s.archive.>" $leases)) }}
{{- end }}

{{- $consumers := dict }}
{{- $programs := keys ($config.functions | default dict) }}
{{- range keys (include "wakeline.scripts" . | fromJson) }}{{ $programs = without $programs . }}{{ end }}
{{- if include "wakeline.forwards" . }}{{ $programs = append $programs "forwarder" }}{{ end }}
{{- if $runs }}{{ $programs = append $programs "runner" }}{{ end }}
{{- if include "wakeline.hasPage" . }}
  {{- if has "ui" $programs }}{{ fail "config.functions.ui would share the page's NATS user: give the function another name" }}{{ end }}
  {{- $_ := set $users "ui" (list $names) }}
{{- end }}
{{- range $name := $programs | uniq | sortAlpha }}
  {{- $own := include "wakeline.consumers" (dict "root" $ "name" $name) | fromJsonArray }}
  {{- $subjects := list (printf "%s.fn.%s.%s.>" $prefix $cluster $name) (printf "%s.sys.%s.%s.>" $prefix $cluster $name) (printf "%s.sys.%s.%s_dry-run.>" $prefix $cluster $name) }}
  {{- if eq $name "forwarder" }}{{ $subjects = append $subjects $names }}{{ end }}
  {{- if eq $name "runner" }}{{ $subjects = concat $subjects (list (printf "%s.fn.%s.>" $prefix $cluster) (printf "%s.custom.%s.>" $prefix $cluster)) }}{{ end }}
  {{- if dig "functions" $name dict $config | default dict | dig "external" false }}
    {{- $subjects = append $subjects (printf "%s.custom.%s.%s.*" $prefix $cluster $name) }}
    {{- $due := list (printf "%s.sys.%s.%s._.due" $prefix $cluster $name) (printf "%s.sys.%s.%s_dry-run._.due" $prefix $cluster $name) }}
    {{- $_ := set $users "bridge" (concat $users.bridge $due) }}
  {{- end }}
  {{- range $own }}
    {{- $subjects = concat $subjects (list (printf "%s.bookmark.%s" $state .) (printf "%s.budget.%s.>" $state .) (printf "%s.work.%s.>" $leases .)) }}
    {{- if eq $name "forwarder" }}{{ $subjects = append $subjects (printf "%s.backlog.%s" $state .) }}{{ end }}
  {{- end }}
  {{- $_ := set $users $name $subjects }}
  {{- $_ := set $consumers $name $own }}
{{- end }}

{{- $needs := dict }}
{{- range $name, $subjects := $users }}
  {{- $denied := ternary $ofCommands list (eq $name "runner") }}
  {{- $pulls := list }}
  {{- range $owner, $own := $consumers }}
    {{- /* Functions come and go, so the runner may publish the outcomes of all but the other programs. */}}
    {{- if and (eq $name "runner") (ne $owner $name) }}{{ $denied = append $denied (printf "%s.fn.%s.%s.>" $prefix $cluster $owner) }}{{ end }}
    {{- $feeds := and (eq $name "forwarder") (eq $.Values.scaling.mode "knative") (hasKey $on $owner) }}
    {{- if or $feeds (eq $owner $name) }}{{ $pulls = concat $pulls $own }}{{ end }}
  {{- end }}
  {{- range $pulls }}
    {{- $subjects = concat $subjects (include "wakeline.natsAcks" (list $ .) | fromJsonArray) (list (printf "$JS.API.CONSUMER.RESET.%s.%s" $stream .)) }}
  {{- end }}
  {{- $hears := get (dict "reader" (list "_INBOX.>" "_INBOX_reader.>" $announcements (printf "%s.>" $prefix)) "ui" (list $announcements)) $name | default list }}
  {{- $_ := set $needs $name (dict "publish" (concat $reading $subjects) "deny" $denied "subscribe" $hears "owns" (get $consumers $name | default list) "pulls" $pulls) }}
{{- end }}
{{- $_ := set (get $needs "plugin-agent") "ofNode" (concat $reading $ofNode) }}

{{- range $team, $settings := .Values.nats.teams }}
  {{- $name := printf "reader-%s" $team }}
  {{- if hasKey $needs $name }}{{ fail (printf "nats.teams.%s would share the NATS user of the function %s: give one of them another name" $team $name) }}{{ end }}
  {{- $events := list }}
  {{- range $settings.namespaces | uniq }}
    {{- $events = concat $events (list (printf "%s.k8s.%s.*.*.%s.>" $prefix $cluster .) (printf "%s.audit.%s.*.*.%s.>" $prefix $cluster .) (printf "%s.fn.%s.*.*.*.%s.>" $prefix $cluster .)) }}
  {{- end }}
  {{- $subjects := list "$JS.API.INFO" "$JS.API.STREAM.NAMES" }}
  {{- range $settings.consumers | default list | uniq }}
    {{- /* No cluster's name has capitals, so no bridge takes this for a function's consumer. */}}
    {{- $consumer := printf "TEAM_%s_%s" $team . }}
    {{- /* NATS holds a consumer to the filter that the request's subject ends with. */}}
    {{- range $events }}{{ $subjects = append $subjects (printf "$JS.API.CONSUMER.CREATE.%s.%s.%s" $stream $consumer .) }}{{ end }}
    {{- range list "DELETE" "INFO" "MSG.NEXT" }}{{ $subjects = append $subjects (printf "$JS.API.CONSUMER.%s.%s.%s" . $stream $consumer) }}{{ end }}
    {{- $subjects = concat $subjects (include "wakeline.natsAcks" (list $ $consumer) | fromJsonArray) }}
  {{- end }}
  {{- $_ := set $needs $name (dict "publish" $subjects "deny" list "subscribe" $events "owns" list "pulls" list) }}
{{- end }}
{{- toJson $needs }}
{{- end }}

{{/* For a list of the root and a consumer, as JSON: the two forms of subject that acknowledge its messages. */}}
{{- define "wakeline.natsAcks" -}}
{{- $values := (first .).Values }}
{{- $end := printf "%s.%s.>" (dig "log" "stream" "WAKELINE" $values.config) (last .) }}
{{- toJson (list (printf "$JS.ACK.%s" $end) (printf "$JS.ACK.%s.*.%s" ($values.nats.jetstream.domain | default "_") $end)) }}
{{- end }}

{{/*
The account that has the log. NATS cannot move a stream to another, so an installation keeps the one that it has. Where
Helm cannot see the cluster, there may be one that never set the value.
*/}}
{{- define "wakeline.natsAccount" -}}
{{- $separate := .Values.nats.accounts }}
{{- if not (kindIs "bool" $separate) }}
  {{- $installed := lookup "v1" "ConfigMap" .Release.Namespace (printf "%s-nats" .Release.Name) }}
  {{- $claim := printf "data-%s-nats-0" .Release.Name }}
  {{- if $installed }}
    {{- $separate = contains "accounts {" (toJson $installed.data) }}
  {{- else if lookup "v1" "PersistentVolumeClaim" .Release.Namespace $claim }}
    {{- fail (printf "nats.accounts: the claim %s has an earlier log. Set true if its volume has the folder jetstream/WAKELINE, or else false" $claim) }}
  {{- else }}
    {{- /* With a cluster, even an empty list has fields. */}}
    {{- $separate = not (empty (lookup "v1" "PersistentVolumeClaim" .Release.Namespace "")) }}
  {{- end }}
{{- end }}
{{- ternary "WAKELINE" "$G" $separate }}
{{- end }}

{{/* The bundled server's users, in its own syntax. Each password is a variable. */}}
{{- define "wakeline.natsUsers" -}}
{{- include (ternary "wakeline.natsOneAccount" "wakeline.natsAccounts" (eq (include "wakeline.natsAccount" .) "$G")) . }}
{{- end }}

{{/* The names of those users. */}}
{{- define "wakeline.natsUserNames" -}}
{{- $names := include "wakeline.natsNeeds" . | fromJson | keys }}
{{- if include "wakeline.authorizesAgents" . }}{{ $names = append (without $names "plugin-agent") "agent-authorizer" }}{{ end -}}
init {{ sortAlpha $names | join " " }}
{{- end }}

{{/*
An account for each user. Permissions do not cover reply subjects, but a reply stays in its user's account, which
imports from the log's account only what that user may publish anyway.
*/}}
{{- define "wakeline.natsAccounts" -}}
{{- range list "domain" "api_prefix" }}
  {{- if dig "nats" . "" $.Values.config }}{{ fail (printf "config.nats.%s is for an external NATS: remove it, or set nats.bundled to false" .) }}{{ end }}
{{- end }}
{{- $stream := dig "log" "stream" "WAKELINE" .Values.config }}
{{- $log := include "wakeline.natsAccount" . }}
{{- $all := include "wakeline.natsNeeds" . | fromJson }}
{{- /*
A subscriber imports events from the accounts that publish them. From the log's account it would get only those that
came from another server of the cluster.
*/}}
{{- $events := printf "%s.>" (dig "log" "prefix" "wakeline" .Values.config) }}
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
  A wildcard lets the user name consumers of its own. Those of functions and teams have `_` in their names, so the
  mapping splits such a name into tokens that the wildcard does not match. The user's own are imported in that form.
  */}}
  {{- $mappings := dict }}
  {{- range $subject := $needs.publish }}
    {{- $any := printf ".%s.*" $stream }}
    {{- if and (regexMatch "^.JS.(ACK|API.CONSUMER.(CREATE|DURABLE|DELETE|MSG))" $subject) (contains $any $subject) }}
      {{- $parts := splitList $any $subject }}
      {{- $before := first $parts | replace "*" "{{wildcard(1)}}" }}
      {{- $_ := set $mappings $subject (printf "%s.%s.{{split(%d,_)}}%s" $before $stream (ternary 2 1 (contains "*" (first $parts))) (last $parts)) }}
    {{- end }}
  {{- end }}
  {{- range $call, $consumers := dict "CREATE" $needs.owns "MSG.NEXT" $needs.pulls }}
    {{- $start := printf "$JS.API.CONSUMER.%s.%s." $call $stream }}
    {{- range $consumers }}
      {{- $split := print $start (replace "_" "." .) }}
      {{- $allowed = append $allowed $split }}
      {{- $_ := set $services $split (print $start .) }}
    {{- end }}
  {{- end }}
  {{- $imports := list }}
  {{- range $local, $subject := $services }}
    {{- $imports = append $imports (dict "service" (dict "account" $log "subject" $subject) "to" $local) }}
    {{- $_ := set $exports $subject (dict "service" $subject "response_type" (ternary "stream" "singleton" (contains ".MSG.NEXT." $subject))) }}
  {{- end }}
  {{- range $subject := $needs.subscribe }}
    {{- /* A push consumer delivers to an inbox in the log's account. */}}
    {{- range ternary (list $log) (without $publishers $account) (hasPrefix "_INBOX" $subject) }}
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
  {{ $log }}: {
    jetstream: enabled
    users: [{ user: init, password: $PASSWORD_init }]
    {{- $exported := list (dict "stream" "_INBOX.>") (dict "stream" "_INBOX_reader.>") }}
    {{- range $exports }}{{ $exported = append $exported . }}{{ end }}
    exports: {{ toRawJson $exported }}
  }
}
{{- end }}

{{/* All users in the server's one account. */}}
{{- define "wakeline.natsOneAccount" -}}
{{- if .Values.nats.teams }}{{ fail "nats.teams needs an account for each user, or a team could write to the log: for a new installation, set nats.accounts to true. See docs/nats.md" }}{{ end }}
{{- $stream := dig "log" "stream" "WAKELINE" .Values.config }}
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
