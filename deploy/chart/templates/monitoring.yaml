{{- $monitoring := .Values.monitoring }}
{{- $metadata := include "plumbline.metadata" . | fromYaml }}
{{- $selected := mergeOverwrite (deepCopy $metadata) (dict "labels" $monitoring.labels) }}
{{- if $monitoring.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{- toYaml $selected | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "plumbline.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      interval: 30s
{{- end }}
{{- if $monitoring.alerts }}
{{- $rules := .Files.Get "alerts.yaml" | fromYaml }}
{{- range $group := $rules.spec.groups }}
{{- range $group.rules }}
{{- $_ := set .annotations "runbook_url" (print $monitoring.runbookBase .annotations.runbook_url) }}
{{- end }}
{{- end }}
---
{{ set $rules "metadata" $selected | toYaml }}
{{- end }}
{{- if $monitoring.dashboards }}
{{- $own := dict "name" (print $metadata.name "-dashboards") "labels" (dict "grafana_dashboard" "1") }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- mergeOverwrite (deepCopy $metadata) $own | toYaml | nindent 2 }}
data: {{- (.Files.Glob "dashboards/*.json").AsConfig | nindent 2 }}
{{- end }}
