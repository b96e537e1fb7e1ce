# The daemon's settings, keyed by flag name: see config/plumbline.yaml. `repo` is required.
# They go into a ConfigMap, so keep passwords out of the URL. Quote a value that looks like a number: ref: "1.30".
settings: {}

# The names of Secrets in the release's namespace. The chart creates none, and a change in one needs no restart.
secrets:
  # Laid out as for Flux: username, password, bearerToken, ca.crt, identity, known_hosts.
  git: ""
  # With the key `token`. Naming one opens POST /hooks/git on port 9292.
  webhook: ""
  # Mounted at /etc/plumbline/keys. SOPS uses the key `age.agekey`; settings can name the other files.
  keys: ""

image:
  repository: plumbline
  # Defaults to the chart's appVersion. A digest takes precedence.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# One leads, and the others stand by.
replicas: 2

# The request covers 1,000 clusters: see "Sizing" in docs/performance.md.
resources:
  requests: {cpu: 100m, memory: 128Mi}
  limits: {memory: 1Gi}

# Holds the clone and OpenTofu's providers. Allow five times the repository's packed size.
cacheSize: 2Gi

# Use "[::]" in an IPv6 cluster.
bindAddress: 0.0.0.0

rbac:
  # Rules for any further kinds that the repository holds.
  extraRules: []

networkPolicy:
  enabled: true
  # Who may scrape: by default any pod of the cluster.
  metricsFrom:
    - namespaceSelector: {}
  # Who may send push hooks: by default anyone.
  webhookFrom: []
  # If there are rules, all other outgoing traffic is blocked.
  egress: []

# See docs/alerts.md. The alerts and dashboards cover every instance: turn them on in one release.
monitoring:
  # These two need the Prometheus operator.
  podMonitor: false
  alerts: false
  # Labels by which your Prometheus selects them.
  labels: {}
  # Put before each alert's docs/operations.md link: the address of your copy of this repository, ending in a slash.
  runbookBase: ""
  # A ConfigMap for Grafana's sidecar.
  dashboards: false

# On OpenShift, set runAsUser and runAsGroup to null.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile: {type: RuntimeDefault}

serviceAccountAnnotations: {}
podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
env: []
volumes: []
volumeMounts: []
