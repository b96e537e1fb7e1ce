{{- $name := include "plumbline.name" . }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "plumbline.metadata" . | nindent 2 }}
  {{- with .Values.serviceAccountAnnotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- range $path, $_ := .Files.Glob "roles/*.yaml" }}
{{- $role := $.Files.Get $path | fromYaml }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $role.kind }}
metadata:
  name: {{ replace "plumbline" $name $role.metadata.name }}
  {{- if eq $role.kind "Role" }}
  namespace: {{ $.Release.Namespace | quote }}
  {{- end }}
  labels: {{- include "plumbline.selector" $ | nindent 4 }}
rules: {{- toYaml (concat $role.rules (ternary $.Values.rbac.extraRules list (eq $path "roles/daemon.yaml"))) | nindent 2 }}
{{- end }}
{{- range list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ . }}Binding
metadata:
  name: {{ $name }}
  {{- if eq . "Role" }}
  namespace: {{ $.Release.Namespace | quote }}
  {{- end }}
  labels: {{- include "plumbline.selector" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ . }}, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
---
{{ .Files.Get "approvals.yaml" | replace "plumbline-approvals" (printf "%s-approvals" $name) }}
