{{- define "plumbline.name" -}}
{{ ternary .Release.Name (printf "plumbline-%s" .Release.Name) (contains "plumbline" .Release.Name) }}
{{- end }}

{{- define "plumbline.selector" -}}
app.kubernetes.io/name: plumbline
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "plumbline.metadata" -}}
name: {{ include "plumbline.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels: {{- include "plumbline.selector" . | nindent 2 }}
{{- end }}
