# Back to the provider's terms. A test edits a VM "in vCenter" by changing its input in the state, and not its output.
def as_vm(before; after): {
  address: (.address | sub("terraform_data"; "vsphere_virtual_machine")),
  type: "vsphere_virtual_machine", mode, name, action_reason: (.action_reason // ""),
  change: (.change | {actions, before: before, after: after, replace_paths: (if .replace_paths then [["clone"]] else [] end)})
};

(.resource_changes // []) as $changes
| .resource_changes = [$changes[] | as_vm(.before.input; .after.input)]
| .resource_drift = [$changes[] | select(.change.before | .input != .output) | as_vm(.before.output; .before.input)]
