# For a cluster with the Prometheus operator: kubectl apply -k deploy/monitoring
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: plumbline-system
resources:
  - podmonitor.yaml
  - alerts.yaml
  - ../../dashboards
