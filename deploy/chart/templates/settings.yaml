{{- $_ := required "settings.repo is required" .Values.settings.repo }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "plumbline.metadata" . | nindent 2 }}
data:
  plumbline.yaml: {{ toYaml .Values.settings | quote }}
