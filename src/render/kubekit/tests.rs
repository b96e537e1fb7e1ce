use std::sync::Arc;

use serde_json::{Value, json};

use super::render;
use crate::model::{Input, LiveInputs, ObjectType, Offline, Problem, Rendered, UnitId};
use crate::spec::yaml::{Secrecy, parse};
use crate::spec::{Unit, UnitKind};

const SPEC: &str = r#"
version: "1.1"
kind: cluster
name: Shop_1
platforms:
  vsphere:
    datacenter: dc
    datastore: ds
    resource_pool: rp
    vsphere_net: net
    domain: example.com
    dns_servers: 192.0.2.53, 192.0.2.54
    public_key: "ssh-ed25519 AAAA ops\n"
    kube_api_ssl_port: 6443
    kube_vip_api_ssl_port: 8443
    default_node_pool: {count: 9, template_name: os-1, cpus: 2, memory: 4096, root_vol_size: 20, linked_clone: true}
    node_pools:
      master: {count: 1}
      worker:
        count: 2
        cpus: 8
        ip_netmask: 24
        ip_gateway: 192.0.2.1
        address_pool: [{ip: 192.0.2.10, hostname: first}, {ip: 192.0.2.11}]
"#;

fn rendered_with(edits: &[(&str, &str)], inputs: &dyn LiveInputs) -> Result<Rendered, Vec<Problem>> {
    let text = edits.iter().fold(SPEC.to_owned(), |text, (from, to)| {
        assert!(text.contains(from), "{from}");
        text.replace(from, to)
    });
    let root = parse("cluster.yaml", text.as_bytes(), Secrecy::Open).unwrap().remove(0);
    render(&Unit::new(UnitId::cluster("plumbline-system", "shop-1"), UnitKind::KubeKit, root), inputs)
}

fn configuration(edits: &[(&str, &str)]) -> Value {
    rendered_with(edits, &Offline).unwrap().vms.unwrap().configuration
}

#[test]
fn the_configuration_is_laid_out_as_kubekit_lays_it_out() {
    insta::assert_snapshot!(serde_json::to_string_pretty(&configuration(&[])).unwrap());
}

#[test]
fn version_1_0_renames_two_addresses_and_no_vm() {
    let cluster = rendered_with(&[("\"1.1\"", "1.0")], &Offline).unwrap().vms.unwrap();
    let names: Vec<_> = cluster.vms.iter().map(|(address, vm)| (address.as_str(), vm.text("hostname"))).collect();
    let expected = [
        ("vsphere_virtual_machine.dumb-master[0]", "shop-1-master-01"),
        ("vsphere_virtual_machine.dumb-worker[0]", "first"),
        ("vsphere_virtual_machine.dumb-worker[1]", "shop-1-worker-02"),
    ];
    assert_eq!(names, expected);
    assert!(cluster.configuration["output"]["nodes"].to_string().contains(r#"\"dumb-worker\", role = \"worker\""#));
}

#[test]
fn the_service_is_the_virtual_ip_then_the_labelled_pool_then_master() {
    let service = |edits: &[(&str, &str)]| {
        let outputs = &configuration(edits)["output"];
        json!([outputs["service_ip"]["value"], outputs["service_port"]["value"]])
    };
    let label = ("cpus: 8", "kubelet_node_labels: ['node-role.kubernetes.io/master=\"\"']");
    assert_eq!(service(&[label]), json!(["${vsphere_virtual_machine.worker[0].default_ip_address}", "6443"]));
    assert_eq!(service(&[("domain: example.com", "kube_virtual_ip_api: 192.0.2.9")]), json!(["192.0.2.9", "8443"]));
}

#[test]
fn count_is_not_inherited_and_false_does_not_override() {
    let edits = [("master: {count: 1}", "master: {count: 1, linked_clone: false}\n      spare: {}")];
    let pools = &configuration(&edits)["resource"]["vsphere_virtual_machine"];
    assert_eq!((&pools["spare"]["count"], &pools["master"]["clone"][0]["linked_clone"]), (&json!(0), &json!(true)));
    assert_eq!(rendered_with(&edits, &Offline).unwrap().warnings.len(), 2);
}

#[test]
fn values_stay_text() {
    let hostile = r#"'${file("/etc/passwd")}%{if}'"#;
    let edits = ["dc", "os-1", "example.com", "first", "192.0.2.53, 192.0.2.54", r#""ssh-ed25519 AAAA ops\n""#];
    for from in edits {
        let text = configuration(&[(&format!(": {from}"), &format!(": {hostile}"))]).to_string();
        assert!(text.contains("$${file(") && text.contains("%%{if}"), "{from}");
        assert!(!text.replace("$${file(", "").contains("${file("), "{from}");
    }
}

#[test]
fn each_fault_is_named_at_its_line() {
    for (from, to, line, message) in [
        ("\"1.1\"", "\"2.0\"", 2, "version must be"),
        ("Shop_1", "../x", 4, "name must be"),
        ("datastore: ds", "datastore: '# Required value. Example: a'", 8, "placeholder"),
        ("datastore: ds", "vsphere_password: hunter2", 8, "belongs in the Secret"),
        ("datastore: ds", "provisioner: local-exec", 8, "provisioner"),
        ("public_key: ", "public_key_file: ", 13, "never read"),
        ("master: {count: 1}", "main: {count: 1}", 17, "no master VM"),
        ("master: {count: 1}", "master: {count: 1001}", 17, "at most 1000"),
        ("master: {count: 1}", "master: {count: -1}", 18, "at least 0"),
        ("master: {count: 1}", "'a\"b': {count: 1}", 18, "a pool's name"),
        ("master: {count: 1}", "Worker: {count: 1}", 19, "resource address"),
        ("template_name: os-1, ", "", 18, "needs template_name"),
        ("ip_netmask: 24", "ip_netmask: 255.255.255.0", 22, "number of bits"),
        ("192.0.2.11", "192.0.2.10", 24, "uses the ip"),
        ("192.0.2.11", "nowhere", 24, "IPv4"),
    ] {
        let problems = rendered_with(&[(from, to)], &Offline).unwrap_err();
        let found = problems.iter().any(|problem| problem.line == line && problem.message.contains(message));
        assert!(found && !format!("{problems:?}").contains("hunter2"), "{to}: {problems:?}");
    }
}

struct Login(Value);

impl LiveInputs for Login {
    fn get(&self, _: &ObjectType, namespace: &str, name: &str) -> Input {
        assert_eq!((namespace, name), ("plumbline-system", "kubekit-vsphere"));
        let mut data = json!({"server": "vc.test\n", "username": "admin", "password": "hunter2\r\n"});
        json_patch::merge(&mut data, &self.0);
        Input::Present(Arc::new(json!({"stringData": data})))
    }
}

#[test]
fn the_login_stays_out_of_the_configuration_and_verifies_tls_by_default() {
    let cluster = rendered_with(&[], &Login(json!({}))).unwrap().vms.unwrap();
    assert!(!format!("{cluster:?}").contains("hunter2"));
    let login = cluster.login.unwrap();
    assert_eq!((login.server.as_str(), login.password.as_str(), login.insecure), ("vc.test", "hunter2", false));
    for (fault, message) in [
        (json!({"password": null}), "has no key \"password\""),
        (json!({"insecure": "maybe"}), "\"true\" or \"false\""),
        (json!({"insecure": "true", "ca.crt": "x"}), "both"),
        (json!({"server": "https://vc.test"}), "not a URL"),
    ] {
        assert!(rendered_with(&[], &Login(fault)).unwrap_err()[0].message.contains(message));
    }
}
