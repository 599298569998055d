{{- if and (not .Values.existingSecret) (or .Values.nats.bundled (eq .Values.scaling.mode "knative")) }}
{{- $job := dict "root" . "name" "passwords" }}
{{- $name := printf "%s-passwords" .Release.Name }}
{{- $own := include "wakeline.program" $job | fromJson }}
{{- $hook := "annotations: { helm.sh/hook: 'pre-install,pre-upgrade', helm.sh/hook-delete-policy: 'before-hook-creation,hook-succeeded', helm.sh/hook-weight: '%d' }" }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "wakeline.metadata" $job | nindent 2 }}
  {{ printf $hook 0 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "wakeline.metadata" $job | nindent 2 }}
  {{ printf $hook 0 }}
rules:
  - { apiGroups: [""], resources: [secrets], verbs: [create] }
  - { apiGroups: [""], resources: [secrets], verbs: [get, patch], resourceNames: [{{ $name }}] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "wakeline.metadata" $job | nindent 2 }}
  {{ printf $hook 1 }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }} }
subjects: [{ kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }} }]
---
apiVersion: batch/v1
kind: Job
metadata: {{- include "wakeline.metadata" $job | nindent 2 }}
  {{ printf $hook 2 }}
spec:
  template:
    metadata:
      annotations: {{ toJson $own.podAnnotations }}
    spec:
      serviceAccountName: {{ $name }}
      restartPolicy: OnFailure
      enableServiceLinks: false
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ toJson $own.nodeSelector }}
      tolerations: {{ toJson $own.tolerations }}
      containers:
        - name: passwords
          image: {{ include "wakeline.image" $job }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: {{ concat (list "passwords" $name "route" "http-token") (include "wakeline.natsUserNames" . | trim | splitList " ") | toJson }}
          resources: {{ toJson $own.resources }}
          securityContext: {{- include "wakeline.restricted" . | nindent 12 }}
{{- end }}
