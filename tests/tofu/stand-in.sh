#!/bin/sh
# The real OpenTofu, with its built-in terraform_data in place of each VM. Tests steer it by files in $STAND_IN:
#   generation    its content is part of every template's id
#   slow          a VM is not created while it exists; `creating` appears meanwhile
#   refuse-login  planning fails with a message that has the password in it
# It leaves there the environment of each command, and the process id of the last one.
set -eu
here=$(dirname "$0")
env >"$STAND_IN/$1.env"
echo $$ >"$STAND_IN/$1.pid"

if jq -e .provider main.tf.json >/dev/null; then
    generation=$(cat "$STAND_IN/generation" 2>/dev/null || true)
    jq --arg generation "$generation" -f "$here/stand-in-configuration.jq" main.tf.json >translated
    mv translated main.tf.json
fi
for argument; do
    shift
    set -- "$@" "$(echo "$argument" | sed s/vsphere_virtual_machine/terraform_data/)"
done

if [ "$1" = show ]; then
    tofu "$@" >shown
    exec jq -f "$here/stand-in-plan.jq" shown
elif [ "$1" = plan ] && [ -e "$STAND_IN/refuse-login" ]; then
    echo "Error: login refused for $VSPHERE_USER with $VSPHERE_PASSWORD" >&2
    exit 1
fi
exec tofu "$@"
