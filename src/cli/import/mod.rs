//! A live Cluster API cluster as manifests for git.

mod clean;

use std::{
    collections::{BTreeSet, HashMap, VecDeque, hash_map::Entry},
    process::ExitCode,
};

use anyhow::{Context as _, ensure};
use kube::{
    Client, Resource as _,
    api::{DynamicObject, ListParams},
    core::Request,
    discovery::{self, ApiGroup},
};
use serde_json::Value;

use super::{
    OutputArgs,
    records::{self, explain},
};
use crate::{
    kinds::{self, CAPI},
    live::KubeArgs,
    model::{CLUSTER_NAME_LABEL, ObjectKey},
};

/// These name their cluster, and not the other way round.
const MEMBER_KINDS: [&str; 3] = ["MachineDeployment", "MachinePool", "MachineHealthCheck"];

/// Print a live Cluster API cluster as manifests whose first sync changes no spec
#[derive(clap::Args)]
pub struct Args {
    /// NAME, or NAMESPACE/NAME where that is ambiguous
    cluster: String,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    kube: KubeArgs,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let objects = super::block_on(async {
        let mut reader = Reader { client: args.kube.client().await?, groups: HashMap::new() };
        let cluster = reader.cluster(&args.cluster).await?;
        reader.with_parts(cluster).await
    })?;
    let manifests: Vec<_> = objects.into_iter().map(clean::manifest).collect();
    warn_of_what_needs_care(&manifests);
    super::output::print_manifests(&manifests, args.output.output)?;
    Ok(ExitCode::SUCCESS)
}

fn warn_of_what_needs_care(manifests: &[Value]) {
    let keyed: Vec<_> = manifests.iter().filter_map(|object| Some((ObjectKey::of(object)?, object))).collect();
    let mut left_out: BTreeSet<_> = keyed.iter().flat_map(|(key, object)| kinds::references(key, object)).collect();
    for (key, object) in &keyed {
        left_out.remove(key);
        if clean::may_hold_credentials(object) {
            tracing::warn!("{key} may hold a credential in its files, commands or users: look before you commit it");
        }
    }
    for key in left_out {
        tracing::info!("{key} is referenced but not imported: it stays as it is");
    }
}

struct Reader {
    client: Client,
    groups: HashMap<String, ApiGroup>,
}

impl Reader {
    async fn cluster(&mut self, wanted: &str) -> anyhow::Result<Value> {
        let (namespace, name) = records::split_name(wanted);
        let found = self.list("Cluster", namespace, records::field_is("metadata.name", name)).await?;
        let full_name =
            |cluster: &Value| format!("{}/{name}", cluster["metadata"]["namespace"].as_str().unwrap_or_default());
        let cluster = records::only(found, wanted, full_name)?.with_context(|| format!("found no Cluster {wanted}"))?;
        ensure!(cluster["metadata"]["deletionTimestamp"].is_null(), "Cluster {wanted} is being deleted");
        ensure!(
            clean::is_declared(&cluster),
            "Cluster {wanted} belongs to a controller: put its owner into git instead"
        );
        Ok(cluster)
    }

    /// The cluster, its members, and what they reference now. Templates that only old MachineSets name are not reached.
    async fn with_parts(&mut self, cluster: Value) -> anyhow::Result<Vec<Value>> {
        let root = ObjectKey::of(&cluster).context("the Cluster has no name")?;
        let mut queue = VecDeque::from([cluster]);
        let (mut seen, mut objects) = (BTreeSet::new(), Vec::new());
        for kind in MEMBER_KINDS {
            // Cluster API sets the label from `spec.clusterName`, but may do so only between these two lists.
            for selector in [format!("!{CLUSTER_NAME_LABEL}"), format!("{CLUSTER_NAME_LABEL}={}", root.name)] {
                let found = self.list(kind, Some(&root.namespace), ListParams::default().labels(&selector)).await?;
                let members = found.into_iter().filter(|member| member["spec"]["clusterName"] == root.name);
                queue.extend(members.filter(|member| ObjectKey::of(member).is_some_and(|key| seen.insert(key))));
            }
        }
        while let Some(object) = queue.pop_front() {
            let Some(key) = ObjectKey::of(&object).filter(|_| clean::is_declared(&object)) else { continue };
            let parts = kinds::references(&key, &object).into_iter().filter(|target| kinds::is_part(&key, target));
            for target in parts.filter(|target| seen.insert(target.clone())) {
                let part = self.get(&target).await?;
                queue.push_front(part.with_context(|| format!("{key} names {target}, which does not exist"))?);
            }
            objects.push(object);
        }
        Ok(objects)
    }

    /// From the server's cache, since etcd has no index and would be read for the whole fleet. Should the cache lag,
    /// the first sync holds whatever difference would cost machines.
    async fn list(&mut self, kind: &str, namespace: Option<&str>, options: ListParams) -> anyhow::Result<Vec<Value>> {
        let Some(request) = self.request(CAPI, kind, namespace).await? else { return Ok(Vec::new()) };
        let list = self.client.request::<records::List<Value>>(request.list(&options.match_any())?);
        Ok(list.await.map_err(explain)?.items)
    }

    async fn get(&mut self, key: &ObjectKey) -> anyhow::Result<Option<Value>> {
        let Some(request) = self.request(&key.group, &key.kind, Some(&key.namespace)).await? else { return Ok(None) };
        records::get(&self.client, &request, &key.name).await
    }

    /// In the first version that serves the kind: providers share a group, but not their versions.
    async fn request(&mut self, group: &str, kind: &str, namespace: Option<&str>) -> anyhow::Result<Option<Request>> {
        let served = match self.groups.entry(group.into()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => {
                let found = discovery::group(&self.client, group).await.map_err(explain);
                unknown.insert(found.with_context(|| format!("cannot read the API group {group}"))?)
            }
        };
        let versions = served.preferred_version().into_iter().chain(served.versions());
        let found = versions
            .flat_map(|version| served.versioned_resources(version))
            .find(|(resource, _)| resource.kind == kind);
        Ok(found.map(|(resource, _)| Request::new(DynamicObject::url_path(&resource, namespace))))
    }
}
