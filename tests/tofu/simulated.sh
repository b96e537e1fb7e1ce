#!/bin/sh
# The real OpenTofu and provider, with the settings that govmomi's vCenter simulator needs: its VMs have no guest to
# wait for, it forgets their swap policy, and it creates one at a time.
set -eu
jq 'if .resource then .resource.vsphere_virtual_machine[] |= (
      .wait_for_guest_net_timeout = 0
      | .clone[0].customize[0].timeout = 0
      | .lifecycle.ignore_changes = ["swap_placement_policy"]
    ) else . end' main.tf.json >adjusted
mv adjusted main.tf.json
TF_CLI_ARGS_apply=-parallelism=1 exec tofu "$@"
