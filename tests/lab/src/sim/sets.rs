//! A pool's MachineSets: one for each shape that has machines or is wanted.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use serde_json::{Map, Value, json};

use super::machines::{Machines, Shape};
use super::reconcile::{CLUSTER_LABEL, owner_reference};
use super::status::{self, is_v1beta1};
use super::store::{Kind, Store, beside};
use crate::text;

pub const REVISION: &str = "machinedeployment.clusters.x-k8s.io/revision";
const NOT_COPIED: [&str; 2] = [REVISION, "kubectl.kubernetes.io/last-applied-configuration"];

fn revision(set: &Value) -> u64 {
    text(&set["metadata"]["annotations"][REVISION]).parse().unwrap_or_default()
}

pub fn belongs_to(set: &Value, deployment: &Value) -> bool {
    set["metadata"]["ownerReferences"][0]["uid"] == deployment["metadata"]["uid"]
}

pub fn publish(store: &mut Store, deployment: Arc<Value>, machines: &Machines) -> Result<()> {
    let cluster = beside(&deployment, &deployment["spec"]["clusterName"]);
    let sets = store.members(&cluster, Kind::Set).into_iter().filter(|set| belongs_to(set, &deployment));
    let mut sets: BTreeMap<_, _> = sets.map(|set| (text(&set["metadata"]["name"]).to_owned(), set)).collect();
    let name_of = |shape: &Shape| format!("{}-{:06x}", text(&deployment["metadata"]["name"]), shape.digest >> 40);
    let current = name_of(&machines.target);
    let others = sets.iter().filter(|(name, _)| **name != current).map(|(_, set)| revision(set)).max().unwrap_or(0);
    let newest = sets.get(&current).map_or(0, |set| revision(set)).max(others + 1).to_string();

    let mut shapes: BTreeMap<_, _> =
        machines.all.iter().map(|machine| (name_of(&machine.shape), &machine.shape)).collect();
    shapes.insert(current.clone(), &machines.target);
    for (name, shape) in shapes {
        let own = || machines.all.iter().filter(|machine| machine.shape.digest == shape.digest);
        let (total, ready) = (own().count(), own().filter(|machine| machine.ready).count());
        let mut wanted = json!({"spec": {"replicas": total}});
        if name == current {
            wanted["metadata"]["annotations"] = copied_annotations(&deployment, &newest);
        }
        let set = match sets.remove(&name) {
            Some(set) => store.merge(Kind::Set, set, wanted)?,
            None => store.create(Kind::Set, &new_set(&deployment, &name, shape, wanted))?,
        };
        store.set_status(Kind::Set, &set, status::set(&set, total, ready, if name == current { total } else { 0 }))?;
    }

    // v1beta1 keeps a history of empty sets.
    let history =
        if is_v1beta1(&deployment) { deployment["spec"]["revisionHistoryLimit"].as_u64().unwrap_or(1) } else { 0 };
    let mut empty: Vec<_> = sets.into_values().collect();
    empty.sort_by_key(|set| std::cmp::Reverse(revision(set)));
    for (age, set) in (0..).zip(empty) {
        if age < history {
            let set = store.merge(Kind::Set, set, json!({"spec": {"replicas": 0}}))?;
            store.set_status(Kind::Set, &set, status::set(&set, 0, 0, 0))?;
        } else {
            store.delete(Kind::Set, &set)?;
        }
    }
    let deployment =
        store.merge(Kind::Deployment, deployment, json!({"metadata": {"annotations": {REVISION: newest}}}))?;
    store.set_status(Kind::Deployment, &deployment, status::deployment(&deployment, machines))
}

fn copied_annotations(deployment: &Value, revision: &str) -> Value {
    let all = deployment["metadata"]["annotations"].as_object().cloned().unwrap_or_default();
    let mut copied: Map<_, _> = all.into_iter().filter(|(name, _)| !NOT_COPIED.contains(&name.as_str())).collect();
    copied.insert(REVISION.to_owned(), revision.into());
    copied.into()
}

fn new_set(deployment: &Value, name: &str, shape: &Shape, mut set: Value) -> Value {
    let mut template = shape.template.clone();
    let labels = &mut template["metadata"]["labels"];
    labels[CLUSTER_LABEL] = deployment["spec"]["clusterName"].clone();
    labels["cluster.x-k8s.io/deployment-name"] = deployment["metadata"]["name"].clone();
    labels["machine-template-hash"] = json!((shape.digest >> 32).to_string());
    set["apiVersion"] = deployment["apiVersion"].clone();
    set["kind"] = json!(Kind::Set.name());
    set["metadata"]["name"] = json!(name);
    set["metadata"]["namespace"] = deployment["metadata"]["namespace"].clone();
    set["metadata"]["labels"] = labels.clone();
    set["metadata"]["ownerReferences"] = json!([owner_reference(deployment, Kind::Set)]);
    set["spec"]["clusterName"] = deployment["spec"]["clusterName"].clone();
    set["spec"]["selector"] = json!({"matchLabels": labels});
    set["spec"]["template"] = template;
    set
}
