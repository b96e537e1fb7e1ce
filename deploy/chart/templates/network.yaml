apiVersion: v1
kind: Service
metadata: {{- include "plumbline.metadata" . | nindent 2 }}
spec:
  selector: {{- include "plumbline.selector" . | nindent 4 }}
  ports:
    - {name: metrics, port: 8080, targetPort: metrics}
    {{- if .Values.secrets.webhook }}
    - {name: webhook, port: 9292, targetPort: webhook}
    {{- end }}
{{- $policy := .Values.networkPolicy }}
{{- if $policy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "plumbline.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "plumbline.selector" . | nindent 6 }}
  policyTypes: [Ingress{{ if $policy.egress }}, Egress{{ end }}]
  ingress:
    - ports: [{port: 8080}]
      from: {{ toJson $policy.metricsFrom }}
    {{- if .Values.secrets.webhook }}
    - ports: [{port: 9292}]
      from: {{ toJson $policy.webhookFrom }}
    {{- end }}
  {{- with $policy.egress }}
  egress: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
