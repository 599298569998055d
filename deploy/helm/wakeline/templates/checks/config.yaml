{{- /* `config`, as the programs check it in lib/settings. */}}

{{- /* Checks .value, the setting at .path, by its type. .key is that path as files/setting-types.json writes it. */}}
{{- define "wakeline.checkSetting" }}
{{- $type := get .types .key }}
{{- if or (kindIs "map" .value) (kindIs "slice" .value) }}
  {{- $known := printf " %s." (keys .types | join ". ") }}
  {{- range $step, $value := .value }}
    {{- $prefix := ternary "" (printf "%s." $.key) (eq $.key "") }}
    {{- $key := printf "%s%v" $prefix $step }}
    {{- if not (contains (printf " %s." $key) $known) }}{{ $key = printf "%s*" $prefix }}{{ end }}
    {{- /* The keys of a function of the user's own mean what that function likes. */}}
    {{- if and (contains (printf " %s." $key) $known) (not (and (eq $key "functions.*") (kindIs "map" $value) (get $value "external"))) }}
      {{- include "wakeline.checkSetting" (dict "root" $.root "types" $.types "formats" $.formats "names" $.names "key" $key "path" (printf "%s.%v" $.path $step) "value" $value) }}
    {{- end }}
  {{- end }}
{{- else if eq $type "Secret" }}
  {{- if kindIs "string" .value }}
    {{- /* An address is a secret only if it has a login or a key, or is a chat's webhook. Most headers are none. */}}
    {{- $isOpen := not (regexMatch `(?i)://[^/]*@|[?&](sig|\w*token|password|secret|api[-_]?key)=|[?&](key|code)=[^&]{16}|api\.telegram\.org/bot|hooks\.slack\.com/|\.office\.com/webhook|discord(app)?\.com/api/(v\d+/)?webhooks/` .value) }}
    {{- $isPlainHeader := and (contains ".headers." .key) (not (regexMatch `(?i)(auth|authorization|token|secret|password|cookie|credentials?|(api|access|auth|secret|license|functions|subscription)[-_]?key)$` .path)) }}
    {{- $isPlain := ternary $isOpen $isPlainHeader (regexMatch `\.(url|endpoint|amqp)$` .key) }}
    {{- if not (or $isPlain (hasPrefix "ui." .key)) }}
      {{- $variable := printf "the variable WAKELINE_%s" (upper .key | replace "." "__") }}
      {{- $remedy := ternary "write { env: NAME } here, and set that variable" (printf "remove it, and set %s" $variable) (hasPrefix "functions." .key) }}
      {{- fail (printf "%s would be in a ConfigMap: %s from a Secret, in programs.<name>.env of each program that needs it" .path $remedy) }}
    {{- end }}
  {{- end }}
{{- else if kindIs "invalid" .value }}
{{- else if eq $type "Selector" }}{{ include "wakeline.checkSelector" . }}
{{- else if eq $type "Condition" }}{{ include "wakeline.checkCel" (set . "variables" (list "object")) }}
{{- else if eq $type "EventCondition" }}{{ include "wakeline.checkCel" (set . "variables" (list "object" "event" "previous" "namespaceObject")) }}
{{- else if $type }}
  {{- include "wakeline.checkFormat" (dict "path" .path "value" .value "format" (get .formats $type)) }}
  {{- if and (eq $type "ResourceName") (not (hasPrefix "bridge.redact." .key)) (ne (lower (trim .value)) "defaults") }}
    {{- $_ := include "wakeline.resource" (dict "root" .root "name" .value "path" .path) }}
  {{- end }}
  {{- if and (has $type (list "Period" "Rate")) (hasSuffix "M" (trim .value)) }}
    {{- fail (printf "%s: %q could be minutes or months: write `m` or `months`" .path .value) }}
  {{- end }}
{{- end }}
{{- end }}

{{- $config := .Values.config }}
{{- $formats := .Files.Get "files/setting-formats.yaml" | fromYaml }}
{{- $types := .Files.Get "files/setting-types.json" | fromJson }}
{{- $names := .Files.Get "files/setting-names.json" | fromJson }}

{{- $builtIn := concat (keys (.Files.Get "files/rights.yaml" | fromYaml).functions) (list "forwarder" "runner") | uniq | sortAlpha }}
{{- range $name, $table := $config.functions }}
  {{- $table = $table | default dict }}
  {{- $path := printf "config.functions.%s" $name }}
  {{- if not (or (has $name $builtIn) $table.external $table.script $table.source $table.catalogue $table.endpoint) }}
    {{- $suggestion := include "wakeline.suggestion" (dict "name" $name "known" $builtIn) }}
    {{- fail (printf "%s: unknown function.%s The built-in ones are %s. For your own, give a `source`, a `catalogue` entry or an `endpoint`, or add `external: true`" $path $suggestion (join ", " $builtIn)) }}
  {{- end }}
  {{- include "wakeline.checkFormat" (dict "path" "config.functions" "value" $name "format" $formats.DnsLabel) }}
  {{- if lt (dig "attempts" 1 $table | int) 1 }}{{ fail (printf "%s.attempts: use 1 or more" $path) }}{{ end }}
  {{- $concurrency := dig "concurrency" 1 $table | int }}
  {{- if or (lt $concurrency 1) (gt $concurrency 1024) }}{{ fail (printf "%s.concurrency: use 1 to 1024" $path) }}{{ end }}
  {{- if and $table.url (ne $.Values.scaling.mode "knative") }}
    {{- include "wakeline.checkFormat" (dict "path" (print $path ".url") "value" $table.url "format" $formats.HttpUrl) }}
  {{- end }}
{{- end }}
{{- include "wakeline.checkSetting" (dict "root" . "types" $types "formats" $formats "names" $names "key" "" "path" "config" "value" $config) }}

{{- range $key, $limit := .Files.Get "files/setting-limits.yaml" | fromYaml }}
  {{- $value := $config }}
  {{- range splitList "." $key }}{{ if kindIs "map" $value }}{{ $value = index $value . }}{{ end }}{{ end }}
  {{- $isWrong := false }}
  {{- if kindIs "invalid" $value }}
  {{- else if $limit.pattern }}{{ $isWrong = not (regexMatch $limit.pattern $value) }}
  {{- else if regexMatch "[0-9]" (toString $value) }}
    {{- with get (dict "Period" "wakeline.seconds" "MaxBytes" "wakeline.bytes") (get $types $key) }}{{ $value = include . $value }}{{ end }}
    {{- $isWrong = or (lt (float64 $value) (float64 $limit.least)) (and $limit.most (gt (float64 $value) (float64 $limit.most))) }}
  {{- end }}
  {{- if $isWrong }}{{ fail (printf "config.%s: %s" $key $limit.remedy) }}{{ end }}
{{- end }}

{{- with $config.otlp_endpoint }}{{ include "wakeline.checkFormat" (dict "path" "config.otlp_endpoint" "value" . "format" $formats.HttpUrl) }}{{ end }}

{{- $scripts := include "wakeline.scripts" . | fromJson }}
{{- range $name, $table := $config.functions }}
  {{- $kind := ternary "script" $name (hasKey $scripts $name) }}
  {{- if and $table (or (hasKey $scripts $name) (has $name (list "node-labeller" "toleration-patcher" "plugin-registrar" "forwarder"))) }}
    {{- include (print "wakeline.check." $kind) (dict "root" $ "path" (print "config.functions." $name) "table" $table "formats" $formats "names" $names "prefix" (include "wakeline.prefix" $config)) }}
  {{- end }}
{{- end }}

{{- range $index, $rule := ($config.bridge).watch }}
  {{- if and (kindIs "map" $rule) (eq (lower (trim $rule.resource)) "defaults") (or $rule.namespaces $rule.selector $rule.when $rule.metadata_only) }}
    {{- fail (printf "config.bridge.watch.%d: `defaults` takes no filter: name each resource" $index) }}
  {{- end }}
{{- end }}
{{- range $key := list "exchanges" "topics" }}
  {{- $list := get (($config.bridge).openstack | default dict) $key }}
  {{- if and (kindIs "slice" $list) (not (regexMatch `^\["[-.\w]{1,200}"(,"[-.\w]{1,200}")*\]$` (toJson $list))) }}
    {{- fail (printf "config.bridge.openstack.%s: list names of letters, digits, `-`, `_` and `.`; a wildcard would catch RPC calls" $key) }}
  {{- end }}
{{- end }}

{{- $nats := $config.nats | default dict }}
{{- range $key, $other := dict "url" "url_file" "domain" "api_prefix" }}
  {{- if and (get $nats $key) (get $nats $other) }}{{ fail (printf "config.nats.%s: set it or config.nats.%s, not both" $key $other) }}{{ end }}
{{- end }}

{{- /* A variable may give what a table lacks, and the chart cannot see into envFrom. The bridge always runs, and checks every table. */}}
{{- $bridge := include "wakeline.program" (dict "root" . "name" "bridge") | fromJson }}
{{- $variables := toJson $bridge.env }}
{{- if not $bridge.envFrom }}
  {{- if and (ne (empty ($nats.tls).cert_file) (empty ($nats.tls).key_file)) (not (contains "WAKELINE_NATS__TLS" $variables)) }}
    {{- fail "config.nats.tls: `cert_file` and `key_file` go together: set both or neither" }}
  {{- end }}
  {{- if not (or .Values.nats.bundled .Values.nats.externalUsers (eq (empty $nats.user) (empty $nats.password_file)) (regexMatch "WAKELINE_NATS__(USER|PASSWORD)" $variables)) }}
    {{- fail "config.nats.user and a password go together: set both or neither. For the password, set the variable WAKELINE_NATS__PASSWORD from a Secret in defaults.env" }}
  {{- end }}
  {{- range $key, $webhook := pick ($config.bridge | default dict) "audit" "admission" }}
    {{- if and $webhook (not (or .token_file .client_ca_file (contains (print "WAKELINE_BRIDGE__" (upper $key)) $variables))) }}
      {{- fail (printf "config.bridge.%s: set `token_file` or `client_ca_file`, or anyone could say who did what" $key) }}
    {{- end }}
  {{- end }}
  {{- $cloud := pick ($config.functions | default dict) "openstack-workers" }}
  {{- if kindIs "map" ($config.bridge).openstack }}{{ $cloud = dict "" $config.bridge.openstack }}{{ end }}
  {{- range $name, $table := $cloud }}
    {{- if not (or ($table).name (regexMatch $formats.DnsLabel.pattern (($table).cloud | default "")) (regexMatch "WAKELINE_[A-Z_]*OPENSTACK[A-Z_]*__(NAME|CLOUD)" $variables)) }}
      {{- fail (printf "config.%s: set `cloud`, and also `name` unless that is a DNS label such as `prod-1`" (ternary "bridge.openstack" (print "functions." $name) (not $name))) }}
    {{- end }}
  {{- end }}
  {{- if and ($config.archive).retention (not (regexMatch "WAKELINE_(LOG|ARCHIVE)__RETENTION" $variables)) }}
    {{- $ofLog := ($config.log).retention | default "7d" }}
    {{- if lt (include "wakeline.seconds" $config.archive.retention | float64) (include "wakeline.seconds" $ofLog | float64) }}
      {{- fail (printf "config.archive.retention is shorter than config.log.retention, %s: raise it, or leave it out to keep all" $ofLog) }}
    {{- end }}
  {{- end }}
{{- end }}

{{- /* NATS refuses a stream that may outgrow its storage. A limit of the user's own may stand for a volume that has grown. */}}
{{- $log := $config.log | default dict }}
{{- if and .Values.nats.bundled (not $nats.url) $log.max_bytes (dig "manage" true $log) (not (or (.Values.nats.jetstream).max_file_store (.Values.nats.jetstream).max_file)) }}
  {{- $room := include "wakeline.natsStorage" . | float64 }}
  {{- if gt (include "wakeline.bytes" $log.max_bytes | float64) $room }}
    {{- fail (printf "config.log.max_bytes: %s is more than NATS may use, which is 90%% of %s. Lower it to about %dMiB, remove it, or raise nats.storage.size. Once installed, expand the claims and set nats.jetstream.max_file_store instead" $log.max_bytes .Values.nats.storage.size (divf $room 1.5 1048576 | int)) }}
  {{- end }}
{{- end }}
