apiVersion: v1
kind: Service
metadata:
  name: plumbline
spec:
  selector: {app.kubernetes.io/name: plumbline, app.kubernetes.io/instance: plumbline}
  ports:
    - {name: metrics, port: 8080, targetPort: metrics}
    - {name: webhook, port: 9292, targetPort: webhook}
---
# Metrics are for the cluster's pods, and push hooks, which are signed, for anyone.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: plumbline
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: plumbline, app.kubernetes.io/instance: plumbline}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8080}]
      from:
        - namespaceSelector: {}
    - ports: [{port: 9292}]
      from: []
