//! A cluster's live machine groups, and how far each is.

use std::borrow::Cow;

use serde_json::Value;

use super::edit::Edit;
use super::{Group, Topic, View, label};
use crate::kinds::{self, OWN_PAUSE_ANNOTATION, Progress, Role, Stage};
use crate::model::{ObjectKey, UnitId};

const AUTOSCALER: &str = "cluster.x-k8s.io/cluster-api-autoscaler-node-group";

pub(super) struct Member<'e> {
    pub key: ObjectKey,
    pub value: Cow<'e, Value>,
    pub group: Group,
}

/// The groups that git declares, and those that it does not: a topology's, or a pool that is leaving.
#[derive(Default)]
pub(super) struct Members<'e> {
    pub groups: Vec<Member<'e>>,
    sets: Vec<Value>,
}

impl<'e> Members<'e> {
    pub fn gather(view: &View<'_>, unit: &UnitId, edits: &'e [Edit<'_>]) -> Self {
        let UnitId::Cluster { namespace, name: cluster } = unit else { return Self::default() };
        let mut members = Self::default();
        let mut found: Vec<_> = edits
            .iter()
            .filter_map(|edit| Some((edit.key.clone(), Cow::Borrowed(edit.live.as_ref()?), false)))
            .collect();
        for object in view.all(Topic::members(namespace, cluster)) {
            if Role::of(&object.key) == Role::MachineSet {
                members.sets.push(object.value());
            } else if edits.iter().all(|edit| edit.key != object.key) {
                let value = object.value();
                let is_leaving = object.owner.as_ref() == Some(unit);
                if is_leaving || !value["metadata"]["labels"]["topology.cluster.x-k8s.io/owned"].is_null() {
                    found.push((object.key.clone(), Cow::Owned(value), is_leaving));
                }
            }
        }
        for (key, value, leaving) in found {
            let has_topology = Role::of(&key) == Role::Cluster && value["spec"]["topology"].is_object();
            let Some(stage) = Role::of(&key).stage().or(has_topology.then_some(Stage::ControlPlane)) else { continue };
            let mut progress = Progress::of(&key, &value);
            if key.kind == "MachineDeployment" {
                progress.confirm(&value, &members.sets_of(&key).collect::<Vec<_>>());
            }
            let size = if has_topology { 0 } else { size(&key, &value).1 };
            let group =
                Group { label: label(&key), name: group_name(cluster, &key, &value), stage, size, progress, leaving };
            members.groups.push(Member { key, value, group });
        }
        members.settle_control_plane();
        members
    }

    /// A control plane's own status looks finished between the end of an etcd rollout and the start of its own.
    /// A topology is finished only when all that it makes is.
    fn settle_control_plane(&mut self) {
        let etcd = self.groups.iter().find(|member| member.group.stage == Stage::Etcd);
        let endpoints = etcd.map(|etcd| etcd.group.progress.endpoints.clone()).unwrap_or_default();
        let are_all_done = self.groups.iter().all(|member| member.group.progress.done);
        let running = self.control_plane().and_then(|member| member.group.progress.version.clone());
        for member in self.groups.iter_mut().filter(|member| member.group.stage == Stage::ControlPlane) {
            let has =
                &member.value["spec"]["kubeadmConfigSpec"]["clusterConfiguration"]["etcd"]["external"]["endpoints"];
            let has = has.as_array().map_or(&[][..], Vec::as_slice);
            let follows_etcd = endpoints.is_empty()
                || has.len() == endpoints.len()
                    && endpoints.iter().all(|endpoint| has.iter().any(|has| has == endpoint));
            member.group.progress.done &=
                follows_etcd && member.value["metadata"]["annotations"][OWN_PAUSE_ANNOTATION].is_null();
            if Role::of(&member.key) == Role::Cluster {
                let wanted = kinds::spec_version(&member.value).map(|version| version.trim_start_matches('v'));
                let lags = running.as_deref().is_some_and(|running| Some(running.trim_start_matches('v')) != wanted);
                member.group.progress.done &= are_all_done && !lags;
            }
        }
    }

    pub fn get(&self, key: &ObjectKey) -> Option<&Member<'e>> {
        self.groups.iter().find(|member| &member.key == key)
    }

    pub fn control_plane(&self) -> Option<&Member<'e>> {
        self.groups.iter().find(|member| Role::of(&member.key) == Role::ControlPlane)
    }

    pub fn pools(&self) -> impl Iterator<Item = &Member<'e>> {
        self.groups.iter().filter(|member| member.group.stage == Stage::Workers && !member.group.leaving)
    }

    pub fn sets_of(&self, pool: &ObjectKey) -> impl Iterator<Item = &Value> {
        let is_deployment = pool.kind == "MachineDeployment";
        self.sets.iter().filter(move |set| is_deployment && kinds::deployment_of(set) == Some(&pool.name))
    }
}

pub(super) fn group_name(cluster: &str, key: &ObjectKey, object: &Value) -> String {
    let in_topology = object["metadata"]["labels"]["topology.cluster.x-k8s.io/deployment-name"].as_str();
    let short = key.name.strip_prefix(cluster).and_then(|rest| rest.strip_prefix('-'));
    let name = match Role::of(key) {
        Role::Etcd => "etcd",
        Role::ControlPlane => "control plane",
        Role::Cluster => "topology",
        _ => in_topology.or(short).unwrap_or(&key.name),
    };
    name.to_owned()
}

/// The least and the most machines of a group or a topology's entry. They differ for an autoscaled pool that is not live.
pub(super) fn size(key: &ObjectKey, object: &Value) -> (u32, u32) {
    let spec = object.get("spec").unwrap_or(object);
    if let Some(count) = kinds::count(&spec["replicas"]).or_else(|| kinds::count(&object["status"]["replicas"])) {
        return (count, count);
    }
    let bound = |name: &str| {
        let annotation = object["metadata"]["annotations"][format!("{AUTOSCALER}-{name}-size")].as_str();
        annotation.and_then(|text| text.parse().ok()).or_else(|| kinds::count(&spec["autoScaling"][name]))
    };
    let default = u32::from(key.group != kinds::HYPERSHIFT);
    bound("min").zip(bound("max")).unwrap_or((default, default))
}
