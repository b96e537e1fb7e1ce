# An overlay names the image and replaces the settings: see docs/install.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: plumbline-system
labels:
  - pairs: {app.kubernetes.io/name: plumbline, app.kubernetes.io/instance: plumbline}
resources:
  - ../chart
  - account.yaml
  - deployment.yaml
  - network.yaml
configMapGenerator:
  - name: plumbline
    literals: [plumbline.yaml=]
