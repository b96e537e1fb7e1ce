//! A KubeKit `cluster.yaml` as an OpenTofu configuration, with the resource addresses and values that KubeKit gives,
//! so that its state can be brought along without touching a VM.

use std::collections::BTreeMap;

use base64::{Engine as _, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use crate::model::{
    Input, LiveInputs, ObjectKey, ObjectType, Problem, Rendered, VM_RESOURCE, VcenterLogin, Vm, VmCluster, VmEffect,
};
use crate::spec::Unit;
use crate::spec::kubekit::{KubeKitCluster, KubeKitPool, KubeKitVsphere, dashed};

pub fn render(unit: &Unit, inputs: &dyn LiveInputs) -> Result<Rendered, Vec<Problem>> {
    let cluster = KubeKitCluster::read(&unit.root)?;
    let namespace = unit.id.namespace();
    let mut rendered = Rendered::new(unit.id.clone(), ObjectKey::new("", "KubeKit", namespace, &unit.id.name()));
    let unusable = |fault: String| {
        let message = format!("the vCenter login, Secret {namespace}/{}, {fault}", cluster.credentials);
        vec![unit.root.problem_at("/metadata/annotations/plumbline.dev~1credentials", message)]
    };
    let login = match inputs.get(&ObjectType::new("v1", "Secret"), namespace, &cluster.credentials) {
        Input::Offline => None,
        Input::Pending | Input::Absent => return Err(unusable("does not exist".into())),
        Input::Present(secret) => Some(login(&secret).map_err(unusable)?),
    };
    rendered.provider = "kubekit".into();
    rendered.labels = unit.labels.clone();
    rendered.decommission = unit.decommission().map_err(|problem| vec![problem])?;
    rendered.generated = true;
    rendered.vms = Some(VmCluster { configuration: configuration(&cluster, namespace), vms: vms(&cluster), login });
    rendered.warnings = cluster.warnings;
    Ok(rendered)
}

fn login(secret: &Value) -> Result<VcenterLogin, String> {
    let optional = |key: &str| {
        let decoded = || String::from_utf8(STANDARD.decode(secret["data"][key].as_str()?).ok()?).ok();
        let text = secret["stringData"][key].as_str().map(str::to_owned).or_else(decoded)?;
        // `--from-file` keeps the line end that an editor adds.
        Some(text.trim_end_matches(['\r', '\n']).to_owned()).filter(|text| !text.is_empty())
    };
    let required = |key: &str| optional(key).ok_or_else(|| format!("has no key {key:?}"));
    let insecure = optional("insecure").map_or(Ok(false), |text| text.to_lowercase().parse());
    let login = VcenterLogin {
        server: required("server")?,
        username: required("username")?,
        password: required("password")?,
        ca: optional("ca.crt"),
        insecure: insecure.map_err(|_| "must have \"true\" or \"false\" as its key \"insecure\"")?,
    };
    if login.server.contains('/') {
        return Err("must have a host name, not a URL, as its key \"server\"".into());
    }
    if login.insecure && login.ca.is_some() {
        return Err("has both \"ca.crt\" and \"insecure\"".into());
    }
    Ok(login)
}

/// Every string in `.tf.json` is a template.
fn literal(text: &str) -> String {
    text.replace("${", "$${").replace("%{", "%%{")
}

fn configuration(cluster: &KubeKitCluster, namespace: &str) -> Value {
    let platform = &cluster.platform;
    let found = |name: &str| json!({"name": literal(name), "datacenter_id": "${data.vsphere_datacenter.dc.id}"});
    let mut configuration = json!({
        "terraform": {
            "required_providers": {"vsphere": {"source": "vmware/vsphere", "version": "~> 2.16"}},
            "backend": {"kubernetes": {"secret_suffix": dashed(&cluster.name), "namespace": namespace}},
        },
        // The login comes from the environment: a variable would be saved in the plan.
        "provider": {"vsphere": {}},
        "data": {
            "vsphere_datacenter": {"dc": {"name": literal(&platform.datacenter)}},
            "vsphere_datastore": {"datastore": found(&platform.datastore)},
            "vsphere_resource_pool": {"pool": found(&platform.resource_pool)},
            "vsphere_network": {"network": found(&platform.vsphere_net)},
        },
        "output": outputs(cluster),
    });
    for pool in &cluster.pools {
        let resource = pool.resource();
        configuration["data"][VM_RESOURCE][format!("{resource}-template")] = found(&pool.spec.template_name);
        configuration["resource"][VM_RESOURCE][&resource] = virtual_machines(platform, pool);
        if !pool.spec.address_pool.is_empty() {
            let host = |index| json!({"name": literal(&pool.hostname(index)), "ip": pool.ip(index)});
            configuration["locals"][format!("{resource}-hosts")] = (0..pool.count()).map(host).collect();
        }
    }
    configuration
}

fn virtual_machines(platform: &KubeKitVsphere, pool: &KubeKitPool) -> Value {
    let (spec, resource) = (&pool.spec, pool.resource());
    let template = |field: &str| format!("${{data.{VM_RESOURCE}.{resource}-template.{field}}}");
    let host = |field: &str| format!("${{local.{resource}-hosts[count.index].{field}}}");
    let generated = format!("{}${{format(\"%02d\", count.index + 1)}}", pool.prefix);
    let (name, ip) = match spec.address_pool.is_empty() {
        true => (generated.clone(), String::new()),
        false => (host("name"), host("ip")),
    };
    let mut interface = json!({"ipv4_address": ip});
    if let Some(bits) = pool.netmask() {
        interface["ipv4_netmask"] = bits.into();
    }
    let mut customize = json!({
        "network_interface": [interface],
        "linux_options": [{"host_name": name, "domain": literal(&platform.domain)}],
        "dns_server_list": platform.dns_servers.entries().into_iter().map(literal).collect::<Vec<_>>(),
    });
    if !spec.ip_gateway.is_empty() {
        customize["ipv4_gateway"] = spec.ip_gateway.as_str().into();
    }
    let user_data = format!("#cloud-config\nhostname: {generated}\n{}", literal(&ssh_keys(&platform.public_key)));
    json!({
        "count": pool.count(),
        "name": name,
        "resource_pool_id": "${data.vsphere_resource_pool.pool.id}",
        "datastore_id": "${data.vsphere_datastore.datastore.id}",
        "folder": literal(&platform.folder),
        "num_cpus": spec.cpus,
        "memory": spec.memory,
        "enable_disk_uuid": true,
        "guest_id": template("guest_id"),
        "scsi_type": template("scsi_type"),
        "network_interface": [{
            "network_id": "${data.vsphere_network.network.id}",
            "adapter_type": template("network_interface_types[0]"),
        }],
        "disk": [{
            "label": format!("{generated}.vmdk"),
            "size": spec.root_vol_size,
            "unit_number": 0,
            "eagerly_scrub": template("disks[0].eagerly_scrub"),
            "thin_provisioned": template("disks[0].thin_provisioned"),
        }],
        "extra_config": {"guestinfo.cloudinit.userdata": user_data},
        "clone": [{"linked_clone": spec.linked_clone, "template_uuid": template("id"), "customize": [customize]}],
    })
}

/// Byte for byte as KubeKit has it, with the line break inside the quotes: any difference reboots the VMs.
fn ssh_keys(key: &str) -> String {
    let quoted = Value::from(key.trim()).to_string();
    match quoted.strip_suffix('"') {
        Some(open) if !key.trim().is_empty() => format!("\nssh_authorized_keys:\n  - {open}\n\""),
        _ => String::new(),
    }
}

fn outputs(cluster: &KubeKitCluster) -> Value {
    let platform = &cluster.platform;
    let virtual_ip = &platform.kube_virtual_ip_api;
    let service_ip = match cluster.master_pool() {
        Some(master) if virtual_ip.is_empty() => {
            format!("${{{VM_RESOURCE}.{}[0].default_ip_address}}", master.resource())
        }
        _ => literal(virtual_ip),
    };
    let behind_virtual_ip = !virtual_ip.is_empty() && platform.kube_vip_api_ssl_port != 0;
    let port = if behind_virtual_ip { platform.kube_vip_api_ssl_port } else { platform.kube_api_ssl_port };
    let nodes = |pool: &KubeKitPool| {
        let (resource, name, role) = (pool.resource(), &pool.name, dashed(&pool.key));
        format!(
            "[for vm in {VM_RESOURCE}.{resource} : jsonencode({{private_ip = vm.default_ip_address, \
             public_ip = vm.default_ip_address, public_dns = vm.name, private_dns = vm.name, \
             pool = \"{name}\", role = \"{role}\"}})]"
        )
    };
    json!({
        "service_ip": {"value": service_ip},
        "service_port": {"value": port.to_string()},
        "nodes": {"value": format!("${{concat({})}}", cluster.pools.iter().map(nodes).collect::<Vec<_>>().join(", "))},
    })
}

fn vms(cluster: &KubeKitCluster) -> BTreeMap<String, Vm> {
    use VmEffect::{Reboot, Replace, Update};
    let platform = &cluster.platform;
    let master = cluster.master_pool().map(|pool| &pool.key);
    let vm = |pool: &KubeKitPool, index| {
        let spec = &pool.spec;
        let settings = BTreeMap::from([
            ("template_name", (Replace, json!(spec.template_name))),
            ("linked_clone", (Replace, json!(spec.linked_clone))),
            ("hostname", (Replace, json!(pool.hostname(index)))),
            ("domain", (Replace, json!(platform.domain))),
            ("dns_servers", (Replace, json!(platform.dns_servers.entries()))),
            ("ip_gateway", (Replace, json!(spec.ip_gateway))),
            ("datacenter", (Replace, json!(platform.datacenter))),
            ("cpus", (Reboot, json!(spec.cpus))),
            ("memory", (Reboot, json!(spec.memory))),
            ("public_key", (Reboot, json!(platform.public_key.trim()))),
            ("root_vol_size", (Update, json!(spec.root_vol_size))),
            ("ip", (Update, json!(pool.ip(index)))),
            ("ip_netmask", (Update, json!(pool.netmask()))),
            ("folder", (Update, json!(platform.folder))),
            ("datastore", (Update, json!(platform.datastore))),
            ("resource_pool", (Update, json!(platform.resource_pool))),
            ("vsphere_net", (Update, json!(platform.vsphere_net))),
        ]);
        (
            format!("{VM_RESOURCE}.{}[{index}]", pool.resource()),
            Vm { pool: pool.resource(), is_master: master == Some(&pool.key), settings },
        )
    };
    cluster.pools.iter().flat_map(|pool| (0..pool.count()).map(move |index| vm(pool, index))).collect()
}

#[cfg(test)]
mod tests;
