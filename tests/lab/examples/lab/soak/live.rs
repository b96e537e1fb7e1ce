//! The fleet as the API server has it, and edits made to it by hand.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use plumbline_lab::fleet::{CONTROL_PLANE, ETCD};
use plumbline_lab::{ApiError, Client, Spec, text};
use serde_json::{Value, json};

use super::Soak;
use super::commits::FIRST_POOL;
use super::judge::TemplateId;

const HOLDERS: [&str; 3] = ["MachineDeployment", "KubeadmControlPlane", "EtcdadmCluster"];
const BOOTSTRAP: &str = "KubeadmConfigTemplate";
const TEMPLATES: [&str; 3] = [BOOTSTRAP, "NutanixMachineTemplate", "VSphereMachineTemplate"];
/// No sample machine has this many processors.
const BY_HAND: u32 = 7;

/// `cluster/group` for an object that holds machines. A generated cluster's name has no hyphen.
pub fn group_of(resource: &str, name: &str) -> Option<String> {
    let (cluster, pool) = name.split_once('-').unwrap_or((name, ""));
    match resource {
        "machinedeployments" => Some(format!("{cluster}/{pool}")),
        "kubeadmcontrolplanes" => Some(format!("{cluster}/{CONTROL_PLANE}")),
        "etcdadmclusters" => Some(format!("{cluster}/{ETCD}")),
        _ => None,
    }
}

pub fn references(holder: &Value) -> impl Iterator<Item = TemplateId> {
    let pointers = [
        "/spec/infrastructureTemplate",
        "/spec/machineTemplate/spec/infrastructureRef",
        "/spec/template/spec/infrastructureRef",
        "/spec/template/spec/bootstrap/configRef",
    ];
    pointers
        .into_iter()
        .filter_map(|pointer| holder.pointer(pointer))
        .map(|to| (to["kind"] == BOOTSTRAP, text(&to["name"]).to_owned()))
}

/// From a machine template's spec.
pub fn image_of(spec: &Value) -> Option<&str> {
    let machine = &spec["template"]["spec"];
    machine["image"]["name"].as_str().or_else(|| machine["template"].as_str()?.rsplit('/').next())
}

fn name_of(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

/// How the fleet differs from the specs. Until the daemon claims to be done, only its records are read.
pub fn differences(api: &Client, specs: &[Spec], is_claimed: bool) -> Result<Vec<String>> {
    let records = api.list("ClusterSync")?;
    let unfinished = records.iter().filter(|record| record["status"]["phase"] != "Synced");
    let mut found: Vec<_> = unfinished.map(|record| format!("{}: {}", name_of(record), record["status"])).collect();
    if !is_claimed || records.len() < specs.len() {
        found.push("not every cluster is Synced".to_owned());
    }
    if !found.is_empty() {
        return Ok(found);
    }

    let mut templates = BTreeMap::new();
    for kind in TEMPLATES {
        templates.extend(api.list(kind)?.into_iter().map(|one| ((kind == BOOTSTRAP, name_of(&one).to_owned()), one)));
    }
    let mut unused: BTreeSet<_> = templates.keys().cloned().collect();
    let mut wanted = BTreeMap::new();
    for spec in specs {
        wanted
            .extend(spec.machines().into_iter().map(|(group, wish)| (format!("{}/{group}", spec.name), (spec, wish))));
    }
    for kind in HOLDERS {
        for holder in api.list(kind)? {
            let id = group_of(&format!("{}s", kind.to_lowercase()), name_of(&holder)).unwrap_or_default();
            let Some((spec, (count, image))) = wanted.remove(&id) else {
                found.push(format!("{id} is not in git"));
                continue;
            };
            let live = &holder["spec"];
            if count.is_some_and(|count| live["replicas"] != count) {
                found.push(format!("{id} has {} machines, not {count:?}", live["replicas"]));
            }
            let version = live["version"].as_str().or(live["template"]["spec"]["version"].as_str());
            if version.is_some_and(|version| !version.starts_with(&format!("v{}.", spec.minor()))) {
                found.push(format!("{id} runs {version:?}, not {}", spec.minor()));
            }
            for reference in references(&holder) {
                unused.remove(&reference);
                let is_right =
                    |spec: &Value| image_of(spec) == Some(&image) && spec["template"]["spec"]["vcpuSockets"] != BY_HAND;
                match templates.get(&reference) {
                    Some(template) if reference.0 || is_right(&template["spec"]) => {}
                    Some(template) => found.push(format!("{id} is to have {image}, and has {}", template["spec"])),
                    None => found.push(format!("{id} has lost its template {}", reference.1)),
                }
            }
        }
    }
    found.extend(wanted.keys().map(|id| format!("{id} is missing")));
    found.extend(unused.iter().map(|(_, name)| format!("the template {name} is left over")));
    Ok(found)
}

impl Soak<'_> {
    /// Only edits that plumbline repairs without approval. They go round the fleet, so that none starts a fight.
    pub fn edit_by_hand(&mut self) -> Result<()> {
        self.hand_edits += 1;
        let specs = self.commits.specs();
        let pool = format!("{}-{FIRST_POOL}", specs[1 + self.hand_edits % (specs.len() - 1)].name);
        let api = self.lab.api.as_manager("kubectl-edit");
        let template = api.get("MachineDeployment", &pool)?["spec"]["template"]["spec"]["infrastructureRef"].take();
        let (kind, name) = (text(&template["kind"]), text(&template["name"]));
        let (what, result) = match self.random.u8(..3) {
            0 => ("pool emptied", api.merge("MachineDeployment", &pool, json!({"spec": {"replicas": 0}})).map(drop)),
            // vSphere's templates are immutable.
            1 if kind.starts_with("Nutanix") => {
                self.judge.touch((false, name.to_owned()));
                let edit = json!({"spec": {"template": {"spec": {"vcpuSockets": BY_HAND}}}});
                ("template edited", api.merge(kind, name, edit).map(drop))
            }
            _ => {
                self.judge.touch((false, name.to_owned()));
                ("template deleted", api.delete(kind, name))
            }
        };
        match result {
            Ok(()) => self.count(format!("hand edit: {what}")),
            // A rollout or an earlier edit has just removed it.
            Err(error) if ApiError::code_of(&error) == Some(404) => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }
}
