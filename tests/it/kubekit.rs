//! KubeKit clusters: the fixture, and what needs no OpenTofu.

use std::ops::{Deref, DerefMut};

use plumbline_lab::{RECORDS_NAMESPACE, yaml};

use crate::support::*;

pub const DEPOT: &str = "plumbline-system/depot";
pub const FILE: &str = "depot/cluster.yaml";
pub const PASSWORD: &str = "correct horse & staple";

pub fn starter() -> Value {
    yaml::parse(include_str!("../../config/kubekit/depot/cluster.yaml")).unwrap().remove(0)
}

/// A scenario with the starter's cluster in git.
pub struct Kit {
    scenario: Scenario,
    pub spec: Value,
    /// For every command that may run OpenTofu.
    pub flags: Vec<String>,
    pub folder: Scratch,
}

impl Kit {
    pub fn new(flags: &[&str]) -> Self {
        let flags = flags.iter().map(ToString::to_string).collect();
        let mut kit = Self { scenario: Scenario::new([]), spec: starter(), flags, folder: Scratch::new().unwrap() };
        kit.login(json!({"server": "127.0.0.1:1", "username": "plumber", "password": PASSWORD}));
        kit.edit(json!({}));
        kit
    }

    pub fn login(&self, data: Value) {
        let metadata = json!({"name": "kubekit-vsphere", "namespace": RECORDS_NAMESPACE});
        self.api.delete("Secret", "plumbline-system/kubekit-vsphere").unwrap();
        self.api
            .create(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data}))
            .unwrap();
    }

    /// Pushes a merge patch of the spec.
    pub fn edit(&mut self, patch: Value) {
        json_patch::merge(&mut self.spec, &patch);
        self.scenario.push_file(FILE, &yaml::stream(std::slice::from_ref(&self.spec)));
    }

    pub fn edit_pools(&mut self, pools: Value) {
        self.edit(json!({"platforms": {"vsphere": {"node_pools": pools}}}));
    }

    pub fn decommission(&mut self) {
        self.edit(json!({"metadata": {"annotations": {"plumbline.dev/decommission": "depot"}}}));
    }

    fn with_flags<'a>(&'a self, arguments: &[&'a str]) -> Vec<&'a str> {
        arguments.iter().copied().chain(self.flags.iter().map(String::as_str)).collect()
    }

    pub fn try_sync(&self) -> Output {
        let cache = self.folder.join("cache");
        self.scenario.try_sync(&self.with_flags(&["--bootstrap", "--cache-dir", cache.to_str().unwrap()]))
    }

    /// Gives the phase that the cluster is left in.
    pub fn sync(&self) -> String {
        self.try_sync().success().unwrap();
        self.phase(DEPOT)
    }

    pub fn start(&mut self, arguments: &[&str]) {
        let arguments: Vec<_> = self.with_flags(arguments).into_iter().map(str::to_owned).collect();
        self.scenario.start(&arguments.iter().map(String::as_str).collect::<Vec<_>>());
    }

    /// The cluster's entry in `plumbline plan`; null if there is nothing to do.
    pub fn plan(&self) -> Value {
        let plan = self.run(&self.with_flags(&["plan", ".", "-o", "json"])).success().unwrap().json().unwrap();
        plan["clusters"][0].clone()
    }

    pub fn approve(&self) {
        self.run(&["approve", "depot", text(&self.status(DEPOT)["planId"]), "--yes"]).success().unwrap();
    }

    pub fn message(&self) -> String {
        text(&self.status(DEPOT)["message"]).to_owned()
    }
}

impl Deref for Kit {
    type Target = Scenario;

    fn deref(&self) -> &Scenario {
        &self.scenario
    }
}

impl DerefMut for Kit {
    fn deref_mut(&mut self) -> &mut Scenario {
        &mut self.scenario
    }
}

#[test]
fn a_missing_tofu_fails_that_cluster_only() {
    let kit = Kit::new(&["--tofu", "/nowhere/tofu"]);
    kit.push(&Spec::nutanix("edge"));
    assert_eq!(kit.try_sync().code, Some(1));
    assert_eq!(kit.phase(DEPOT), "Failed");
    assert!(kit.message().contains("/nowhere/tofu was not found"), "{}", kit.message());
    assert_eq!(kit.names("Cluster"), ["edge"]);
}

#[test]
fn a_pull_request_is_planned_from_its_two_specs() {
    let mut kit = Kit::new(&[]);
    let base = kit.repo.head().unwrap();
    kit.edit_pools(json!({"master": {"cpus": 8}, "worker": {"count": 3, "template_name": "kubekit-os-2"}}));
    let plan = |base: &str| {
        let offline = plumbline().in_folder(kit.repo.path());
        offline.run(&["plan", "--base", base, "-o", "json"]).unwrap().success().unwrap().json().unwrap()["clusters"]
            .clone()
    };
    let expected = json!([
        {"name": "master", "replace": 0, "add": 0, "remove": 0, "reboot": 1, "causes": ["cpus changed"]},
        {"name": "worker", "replace": 2, "add": 1, "remove": 0, "causes": ["template_name changed"]},
    ]);
    assert_eq!(plan(&base)[0]["pools"], expected);
    assert_eq!(plan(&format!("{base}~1"))[0]["machines"]["add"], 4);
    assert_eq!(plan("HEAD"), json!([]));
}
