# Data sources become locals, and each VM a terraform_data that is replaced when the provider would replace the VM.
def found: {
  id: .name, guest_id: "otherGuest", scsi_type: "pvscsi", network_interface_types: ["e1000"],
  disks: [{eagerly_scrub: false, thin_provisioned: true}]
};

def stand_in: {
  count,
  input: (del(.count) + {default_ip_address: "192.0.2.${count.index + 1}"}),
  triggers_replace: (.clone | del(.[0].customize[0].network_interface)),
  provisioner: [{"local-exec": {
    command: "while [ -e \"$STAND_IN/slow\" ]; do touch \"$STAND_IN/creating\"; sleep 0.1; done"
  }}]
};

{terraform: {backend: .terraform.backend}} + if .resource then {
  locals: ((.locals // {}) + (.data | map_values(map_values(found)) | .vsphere_virtual_machine[].id += $generation)),
  resource: {terraform_data: (.resource.vsphere_virtual_machine | map_values(stand_in))},
  output: (.output | .[].value |= (
    gsub("vsphere_virtual_machine"; "terraform_data") | gsub("= vm\\."; "= vm.input.") | gsub("\\[0\\]\\."; "[0].input.")
  ))
} else {} end
| walk(if type == "string" then gsub("\\$\\{data\\."; "${local.") else . end)
