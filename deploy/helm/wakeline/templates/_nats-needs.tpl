{{/*
What each NATS user but `init` needs, as JSON by name: the subjects to `publish` and to `subscribe` to, the consumers
that it `owns`, and those that it `pulls` from. The agent also has `ofNode`: its subjects, with NODE for its Node.
*/}}
{{- define "wakeline.natsNeeds" -}}
{{- $config := .Values.config }}
{{- $cluster := $config.cluster }}
{{- $stream := include "wakeline.stream" $config }}
{{- $prefix := include "wakeline.prefix" $config }}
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
{{- $bridge := list $names (printf "$O.%s_bodies.M.*" $stream) (replace "*" $cluster $announcements) }}
{{- range compact (list $cluster $cloud) | uniq }}{{ $bridge = append $bridge (printf "$O.%s_bodies.C.%v.>" $stream .) }}{{ end }}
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
{{- /* The outcomes of `wakeline restore` and `wakeline revert`. With those, `reader` could fill the log and so drop old events. */}}
{{- $ofCommands := list (printf "%s.fn.%s.wakeline-restore.>" $prefix $cluster) (printf "%s.fn.%s.wakeline-revert.>" $prefix $cluster) }}
{{- $users := dict "reader" $reader "bridge" $bridge "plugin-agent" $agent }}
{{- if or .Values.nats.restorer (not .Values.existingSecret) }}
  {{- $_ := set $users "restorer" (append $ofCommands $names) }}
{{- end }}
{{- if include "wakeline.archiveUrl" . }}
  {{- $_ := set $users "archiver" (list (printf "%s.archive.>" $state) (printf "%s.archive.>" $leases)) }}
{{- end }}

{{- $consumers := dict }}
{{- $programs := keys ($config.functions | default dict) }}
{{- range keys (include "wakeline.scripts" . | fromJson) }}{{ $programs = without $programs . }}{{ end }}
{{- if include "wakeline.forwards" . }}{{ $programs = append $programs "forwarder" }}{{ end }}
{{- if $runs }}{{ $programs = append $programs "runner" }}{{ end }}
{{- if include "wakeline.hasPage" . }}{{ $_ := set $users "ui" (list $names) }}{{ end }}
{{- /* A function's name is also its user's, and the key of its password in the Secret. */}}
{{- $taken := concat (keys $users) (list "init" "restorer" "agent-authorizer" "consumer-proxy" "route" "http-token" "digest-key" "agent-issuer" "agent-issuer-public") }}
{{- range $name := $programs | uniq | sortAlpha }}
  {{- if has $name $taken }}
    {{- fail (printf "config.functions.%s would share a NATS user or a password that the chart needs itself: give the function another name" $name) }}
  {{- end }}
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
  {{- $hears := get (dict "reader" (list "_INBOX.>" "_INBOX_reader.>" $announcements (printf "%s.>" $prefix)) "restorer" (list $announcements) "ui" (list $announcements)) $name | default list }}
  {{- $_ := set $needs $name (dict "publish" (concat $reading $subjects) "deny" $denied "subscribe" $hears "owns" (get $consumers $name | default list) "pulls" $pulls) }}
{{- end }}
{{- /* Permissions apply to a subject as the account has mapped it. */}}
{{- range $reading }}
  {{- $ofNode = append $ofNode (regexReplaceAll `^(.*(CREATE|DELETE|NEXT)\.[^.]+)\.\*$` . (printf "${1}.%s.*" (include "wakeline.cursorPrefix" $))) }}
{{- end }}
{{- $_ := set (get $needs "plugin-agent") "ofNode" $ofNode }}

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
{{- $end := printf "%s.%s.>" (include "wakeline.stream" $values.config) (last .) }}
{{- toJson (list (printf "$JS.ACK.%s" $end) (printf "$JS.ACK.%s.*.%s" (($values.nats.jetstream).domain | default "_") $end)) }}
{{- end }}

{{/* The names of the users that have a password. */}}
{{- define "wakeline.natsUserNames" -}}
{{- $names := include "wakeline.natsNeeds" . | fromJson | keys }}
{{- if include "wakeline.authorizesAgents" . }}{{ $names = append (without $names "plugin-agent") "agent-authorizer" }}{{ end -}}
init {{ sortAlpha $names | join " " }}
{{- end }}
