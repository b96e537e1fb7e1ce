#!/usr/bin/env bash
# Usage: scripts/isolated.sh COMMAND...
# Runs a command in a network namespace that has only loopback. Linux only.
set -euo pipefail

flags=(--net)
[ "$(id -u)" = 0 ] || flags+=(--map-root-user)
exec unshare "${flags[@]}" sh -c 'ip link set lo up && exec "$@"' isolated "$@"
