# How changes reach the clusters. A policy selects clusters by their labels; later ones override earlier ones.
apiVersion: plumbline.dev/v1alpha1
kind: Fleet
metadata:
  name: fleet
spec:
  namespace: eksa-system # where the generated objects go, and where the credentials are
  maxRolling: 5 # clusters that replace machines at the same time
  policies:
    - selector:
        matchLabels:
          env: prod
      wave: 1 # after all other clusters,
      soak: 1h # and an hour later,
      approval: required # once someone has run `plumbline approve`
---
apiVersion: v1
kind: Namespace
metadata:
  name: eksa-system
