apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: plumbline
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: plumbline
      app.kubernetes.io/instance: plumbline
  podMetricsEndpoints:
    - port: metrics
      interval: 30s
