//! Cluster API's real managers, with their conversion and admission webhooks.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use base64::prelude::*;
use serde_json::{Value, json};

use crate::process::command;
use crate::tls::plain_agent;
use crate::{Client, Process, Server, User, free_port, text, wait_until, yaml};

const FEATURE_GATES: &str = "--feature-gates=ClusterTopology=true,MachineTaintPropagation=true";

/// What the control plane's manager does.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ControlPlanes {
    /// It makes each control plane's first Machine, which never gets a node.
    Reconciled,
    /// It only serves its webhooks, so [`Controllers::finish_control_plane`] can stand in for it.
    WebhooksOnly,
}

/// The three managers. They stop when this is dropped, and leave the server unusable: give them a fresh one.
pub struct Controllers {
    api: Client,
    managers: Vec<Process>,
}

impl Controllers {
    /// `manifests` holds `core.yaml`, `bootstrap.yaml` and `control-plane.yaml`: CRDs and webhook configurations.
    pub fn start(lab: &Server, manifests: &Path, control_planes: ControlPlanes) -> Result<Self> {
        ensure!(has_only_loopback()?, "the managers listen on every interface: run this under scripts/isolated.sh");
        let mut control_plane_flags = vec![FEATURE_GATES];
        control_plane_flags.extend((control_planes == ControlPlanes::WebhooksOnly).then_some("--watch-filter=nothing"));
        let managers = [("core", vec![FEATURE_GATES]), ("bootstrap", vec![]), ("control-plane", control_plane_flags)]
            .map(|(name, flags)| (name, flags, free_port(), free_port()));
        for (name, _, webhook_port, _) in &managers {
            let file = manifests.join(format!("{name}.yaml"));
            for mut object in yaml::parse(&fs::read_to_string(&file).with_context(|| file.display().to_string())?)? {
                redirect(&mut object, *webhook_port, &BASE64_STANDARD.encode(&lab.certificates.authority));
                lab.api.create(&object)?;
            }
        }
        lab.install(&[])?;
        let mut controllers = Self { api: lab.api.clone(), managers: Vec::new() };
        for (name, flags, webhook_port, health_port) in &managers {
            let mut manager = command(format!("capi-{name}"))?;
            // A program's name becomes its field manager, and Cluster API's images call it this.
            manager.arg0("manager").env("KUBECONFIG", lab.kubeconfig(User::Admin)?).args(flags);
            manager.arg(format!("--webhook-port={webhook_port}")).arg("--webhook-cert-dir").arg(lab.folder.path());
            manager.arg(format!("--health-addr=127.0.0.1:{health_port}"));
            manager.arg(format!("--diagnostics-address=127.0.0.1:{}", free_port())).arg("--insecure-diagnostics");
            controllers.managers.push(Process::spawn(&mut manager, &lab.folder.join(format!("capi-{name}.log")))?);
        }
        for (manager, (.., health_port)) in controllers.managers.iter_mut().zip(managers) {
            let url = format!("http://127.0.0.1:{health_port}/readyz");
            manager.wait_ready(|| plain_agent().get(&url).call().is_ok_and(|response| response.status() == 200))?;
        }
        Ok(controllers)
    }

    /// Reports an infrastructure cluster ready, as its provider would.
    pub fn provision(&self, kind: &str, name: &str) -> Result<()> {
        self.api.set_status(kind, name, json!({"ready": true})).map(drop)
    }

    /// Reports that a control plane has rolled out its current spec.
    pub fn finish_control_plane(&self, name: &str) -> Result<()> {
        let control_plane = self.api.get("KubeadmControlPlane", name)?;
        let mut status = crate::sim::finished_control_plane(&control_plane);
        // Conversion takes v1beta1's counters from here.
        status["deprecated"]["v1beta1"] =
            json!({"updatedReplicas": status["upToDateReplicas"], "readyReplicas": status["readyReplicas"]});
        self.api.set_status("KubeadmControlPlane", name, status).map(drop)
    }

    /// Waits until the controller has acted on a MachineDeployment's spec, and gives the name of its newest set.
    pub fn current_set(&self, deployment: &str) -> Result<String> {
        wait_until(&format!("{deployment} has a MachineSet for its spec"), || -> Result<_> {
            let owner = self.api.get("MachineDeployment", deployment)?;
            let revision = |object: &Value| object["metadata"]["annotations"][crate::sim::REVISION].clone();
            let is_current = |set: &Value| {
                let [found, wanted] = [set, &owner].map(|object| &object["spec"]["template"]["spec"]);
                set["metadata"]["ownerReferences"][0]["uid"] == owner["metadata"]["uid"]
                    && revision(set) == revision(&owner)
                    && ["version", "infrastructureRef", "bootstrap"].iter().all(|field| found[field] == wanted[field])
            };
            let observed = owner["status"]["observedGeneration"] == owner["metadata"]["generation"];
            let current = self.api.list("MachineSet")?.into_iter().find(|set| observed && is_current(set));
            Ok(current.map(|set| text(&set["metadata"]["name"]).to_owned()))
        })
        .with_context(|| self.managers.first().map(Process::log_tail).unwrap_or_default())
    }
}

/// Points every webhook of a CRD or webhook configuration at a loopback port.
fn redirect(object: &mut Value, port: u16, authority: &str) {
    let point = |webhook: &mut Value| {
        let url = format!("https://127.0.0.1:{port}{}", text(&webhook["clientConfig"]["service"]["path"]));
        webhook["clientConfig"] = json!({"url": url, "caBundle": authority});
    };
    object.pointer_mut("/spec/conversion/webhook").into_iter().for_each(point);
    object.get_mut("webhooks").and_then(Value::as_array_mut).into_iter().flatten().for_each(point);
}

/// No IPv4 route, and no IPv6 address but loopback's.
fn has_only_loopback() -> Result<bool> {
    let routes = fs::read_to_string("/proc/self/net/route")?;
    let addresses = fs::read_to_string("/proc/self/net/if_inet6").unwrap_or_default();
    Ok(routes.lines().count() <= 1 && addresses.lines().all(|line| line.ends_with(" lo")))
}
