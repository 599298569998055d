{{- if hasKey (include "wakeline.functions" . | fromJson) "plugin-registrar" }}
{{- $agent := dict "root" . "name" "plugin-agent" "kind" "server" "args" (list "--node" "$(NODE_NAME)") "volumes" list "mounts" list }}
{{- $_ := set $agent "env" (list (dict "name" "NODE_NAME" "valueFrom" (dict "fieldRef" (dict "fieldPath" "spec.nodeName")))) }}
{{- /* The kubelet keeps device-plugins here whatever its root. */}}
{{- range $folder, $parent := dict "plugins_registry" .Values.kubeletRoot "device-plugins" "/var/lib/kubelet" }}
  {{- $name := replace "_" "-" $folder }}
  {{- $_ := set $agent "volumes" (append $agent.volumes (dict "name" $name "hostPath" (dict "path" (printf "%s/%s" $parent $folder) "type" "Directory"))) }}
  {{- $_ := set $agent "mounts" (append $agent.mounts (dict "name" $name "mountPath" (printf "/var/lib/kubelet/%s" $folder) "readOnly" true)) }}
{{- end }}
{{- if include "wakeline.authorizesAgents" . }}
  {{- $token := dict "serviceAccountToken" (dict "path" "token" "audience" "wakeline-nats") }}
  {{- $_ := set $agent "volumes" (append $agent.volumes (dict "name" "nats-login" "projected" (dict "sources" (list $token)))) }}
  {{- $_ := set $agent "mounts" (append $agent.mounts (dict "name" "nats-login" "mountPath" "/etc/wakeline/login" "readOnly" true)) }}
  {{- $env := append $agent.env (dict "name" "POD_UID" "valueFrom" (dict "fieldRef" (dict "fieldPath" "metadata.uid"))) }}
  {{- range $key, $value := dict "USER" "plugin-agent" "PASSWORD_FILE" "/etc/wakeline/login/token" "INBOX_PREFIX" "_INBOX_plugin-agent.$(POD_UID)" }}
    {{- $env = append $env (dict "name" (print "WAKELINE_NATS__" $key) "value" $value) }}
  {{- end }}
  {{- $_ := set (set $agent "env" $env) "hasOwnLogin" true }}
{{- end }}
apiVersion: apps/v1
kind: DaemonSet
metadata: {{- include "wakeline.workloadMetadata" $agent | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "wakeline.selector" $agent | nindent 6 }}
  template: {{- include "wakeline.pod" $agent | trim | nindent 4 }}
{{- end }}
