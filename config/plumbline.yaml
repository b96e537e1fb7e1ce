# Settings for `plumbline run --config plumbline.yaml`. Each key is a flag: see `plumbline run --help` for all of them.
# Flags win over PLUMBLINE_* variables, and those over this file. An unknown key or a wrong value stops the start.
# Where a setting has a default, that is the value shown.

# An HTTP(S) or SSH URL, a local repository or a plain folder.
repo: https://git.example.com/platform/fleet.git
# A branch, a tag or a full commit id.
#ref: main
#path: .
#include: ["clusters/prod/**"]
#exclude: [examples, "*.tmpl.yaml"]
#poll-interval: 30s
# Keeps the clone between runs. Without it, a temporary folder is used.
#cache-dir: /var/cache/plumbline

# Files named username, password, bearerToken, ca.crt, identity and known_hosts, read again for every fetch.
#git-credentials-dir: /etc/plumbline/git
#git-proxy: http://proxy.example.com:3128
#git-timeout: 60s
#git-clone-timeout: 10m

# With either file, a commit that no key in them has signed is refused.
#allowed-signers-file: /etc/plumbline/keys/allowed_signers
#pgp-keyring-file: /etc/plumbline/keys/keyring.asc

# Shows each commit's outcome on the git host: github, gitlab or gitea.
#commit-status: github
#commit-status-token-file: /etc/plumbline/keys/status-token

# /metrics, /healthz and /readyz.
#metrics-addr: 127.0.0.1:8080
# POST /hooks/git. It is off without an address, and needs the secret.
#webhook-addr: 0.0.0.0:9292
#webhook-secret-file: /etc/plumbline/webhook/token

# Where the Lease and the records are kept.
#namespace: plumbline-system
# How long a leader that has died keeps the Lease.
#lease-duration: 15s
# To split a fleet, give each instance a name and a selector that overlaps no other's.
#instance: default
#selector: region=eu

# Reports drift and writes to no cluster, whatever git says.
#observe: false
# Creates clusters on the first run without approval. Leave it off where a management cluster may be rebuilt.
#bootstrap: false

#log-format: text
#log-level: info
