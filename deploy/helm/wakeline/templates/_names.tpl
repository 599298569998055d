{{/* The labels that select the Pods of the program .name. A workload's selector cannot change, so nor may these. */}}
{{- define "wakeline.selector" -}}
app.kubernetes.io/name: wakeline
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
app.kubernetes.io/component: {{ .name }}
{{- end }}

{{/* The labels of its objects. .labels adds to them. */}}
{{- define "wakeline.labels" -}}
{{- mustMergeOverwrite dict (.root.Values.commonLabels | default dict) (.labels | default dict) (include "wakeline.selector" . | fromYaml) | toYaml }}
{{- end }}

{{/* A program's objects are all named <release>-<program>, perhaps with .suffix. */}}
{{- define "wakeline.metadata" -}}
name: {{ .root.Release.Name }}-{{ .name }}{{ .suffix | default "" }}
namespace: {{ .root.Release.Namespace | quote }}
labels: {{- include "wakeline.labels" . | nindent 2 }}
{{- end }}

{{/* The metadata of its Deployment, or of whatever else runs it. */}}
{{- define "wakeline.workloadMetadata" -}}
{{ include "wakeline.metadata" . }}
{{- with (include "wakeline.program" . | fromJson).annotations }}
annotations: {{ toJson . }}
{{- end }}
{{- end }}

{{- define "wakeline.secret" -}}
{{ .Values.existingSecret | default (printf "%s-passwords" .Release.Name) }}
{{- end }}

{{/* The Secret with the keys of the agents' authorizer. With the bundled NATS, nothing outside the release needs them. */}}
{{- define "wakeline.authorizerSecret" -}}
{{ if and .Values.existingSecret .Values.nats.bundled }}{{ .Release.Name }}-agent-authorizer{{ else }}{{ include "wakeline.secret" . }}{{ end }}
{{- end }}

{{- define "wakeline.image" -}}
{{- $image := .Values.image }}
{{- $name := printf "%s/wakeline:%s" $image.registry ($image.tag | default .Chart.AppVersion) }}
{{- list $name $image.digest | compact | join "@" | quote }}
{{- end }}

{{/* The path in the image of the program .name. */}}
{{- define "wakeline.command" -}}
/usr/local/bin/wakeline{{ if not (has .name (list "init" "export" "ui" "passwords" "admission-setup" "agent-authorizer" "consumer-proxy")) }}-{{ .name }}{{ end }}
{{- end }}

{{/* The log's stream, and the first tokens of its subjects. Each takes `config`. */}}
{{- define "wakeline.stream" }}{{ (.log).stream | default "WAKELINE" }}{{ end }}
{{- define "wakeline.prefix" }}{{ (.log).prefix | default "wakeline" }}{{ end }}
