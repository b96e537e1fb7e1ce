# What ../base shares with the chart. It lives here because Helm reads nothing outside a chart.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - approvals.yaml
  - crds/plumbline.yaml
  - roles/approver.yaml
  - roles/daemon.yaml
  - roles/reader.yaml
  - roles/records.yaml
