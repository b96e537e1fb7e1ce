//! One pass over one cluster: etcd, then the control plane, then the pools.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::group::{Group, replicas, rollout_after, templates};
use super::machines::{Reach, Tally};
use super::store::{Kind, Store, beside, id};
use super::{Stall, sets, status};
use crate::{Client, items, text};

pub const CLUSTER_LABEL: &str = "cluster.x-k8s.io/cluster-name";
const FINALIZER: &str = "cluster.cluster.x-k8s.io";
const PAUSED: &str = "cluster.x-k8s.io/paused";
const ETCD_UPGRADING: &str = "etcdcluster.cluster.x-k8s.io/upgrading";
const UPGRADE_COMPLETE: &str = "controlplane.cluster.x-k8s.io/upgrade-complete";
const RETRY: Duration = Duration::from_millis(200);

/// What exists outside the API server, for one cluster.
#[derive(Default)]
struct Site {
    /// By their owner's UID.
    groups: HashMap<String, Group>,
    /// The kinds and ids of the templates and infrastructure that go when the cluster does.
    owned: BTreeSet<(String, String)>,
    has_infrastructure: bool,
}

impl Site {
    fn is_rolling(&self) -> bool {
        self.groups.values().any(|group| group.machines.is_rolling())
    }
}

pub struct Controller {
    pub store: Store,
    /// Each with the number of machines that may still pass it.
    pub stalls: Vec<(Stall, usize)>,
    pub pace: Option<Duration>,
    /// By the names of cluster and group.
    pub ledger: BTreeMap<(String, String), Tally>,
    pub stopped: bool,
    /// A new group has its machines from the start.
    pub skips_provisioning: bool,
    /// The most clusters that have been rolling at one moment.
    pub most_rolling: Vec<String>,
    kinds: Vec<Kind>,
    sites: HashMap<String, Site>,
    timers: BTreeMap<String, Instant>,
}

fn short_name(cluster: &str) -> &str {
    cluster.split_once('/').map_or(cluster, |(_, name)| name)
}

fn uid(object: &Value) -> &str {
    text(&object["metadata"]["uid"])
}

fn is_paused(object: &Value) -> bool {
    !object["metadata"]["annotations"][PAUSED].is_null()
}

/// A Cluster controls its control plane and etcd, but only owns its pools and templates.
pub fn owner_reference(owner: &Value, of: Kind) -> Value {
    let mut reference = json!({
        "apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": owner["metadata"]["name"], "uid": uid(owner),
    });
    if of != Kind::Deployment {
        reference["controller"] = json!(true);
        reference["blockOwnerDeletion"] = json!(true);
    }
    reference
}

/// The object's owner references, with `reference` among them.
fn owners_with(object: &Value, reference: Value) -> Value {
    let mut owners = items(&object["metadata"]["ownerReferences"]).to_vec();
    if !owners.iter().any(|owner| owner["uid"] == reference["uid"]) {
        owners.retain(|owner| owner["kind"] != reference["kind"] || owner["name"] != reference["name"]);
        owners.push(reference);
    }
    owners.into()
}

impl Controller {
    pub fn new(api: Client, kinds: Vec<Kind>) -> Self {
        let (stalls, pace, ledger, stopped, skips_provisioning, most_rolling, sites, timers) = Default::default();
        Self {
            store: Store::new(api),
            stalls,
            pace,
            ledger,
            stopped,
            skips_provisioning,
            most_rolling,
            kinds,
            sites,
            timers,
        }
    }

    pub fn rolling(&self) -> Vec<String> {
        let rolling = self.sites.iter().filter(|(_, site)| site.is_rolling());
        let names: BTreeSet<_> = rolling.map(|(cluster, _)| short_name(cluster).to_owned()).collect();
        names.into_iter().collect()
    }

    pub fn next_timer(&self) -> Option<Instant> {
        self.timers.values().min().copied().filter(|_| !self.stopped)
    }

    pub fn settle(&mut self) -> Result<()> {
        for kind in self.kinds.clone() {
            self.store.list(kind)?;
        }
        while let Some(outcome) = self.reconcile_next() {
            outcome?;
        }
        Ok(())
    }

    /// None when there is nothing to do.
    pub fn reconcile_next(&mut self) -> Option<Result<()>> {
        if self.stopped || !self.store.has_listed(&self.kinds) {
            return None;
        }
        let cluster = self.store.dirty.pop_first().or_else(|| {
            let now = Instant::now();
            self.timers.iter().find(|(_, due)| **due <= now).map(|(cluster, _)| cluster.clone())
        })?;
        self.timers.remove(&cluster);
        let mut site = self.sites.remove(&cluster).unwrap_or_default();
        let outcome = self.reconcile(&cluster, &mut site);
        if outcome.is_err() {
            self.look_again(&cluster, RETRY);
        }
        let is_rolling = site.is_rolling();
        self.sites.insert(cluster, site);
        if let Some(rolling) = is_rolling.then(|| self.rolling()).filter(|now| now.len() > self.most_rolling.len()) {
            self.most_rolling = rolling;
        }
        Some(outcome)
    }

    fn look_again(&mut self, cluster: &str, after: Duration) {
        let due = Instant::now() + after;
        self.timers.entry(cluster.to_owned()).and_modify(|earlier| *earlier = due.min(*earlier)).or_insert(due);
    }

    fn record(&mut self, cluster: &str, group: &Group, tally: Tally) {
        *self.ledger.entry((short_name(cluster).to_owned(), group.name.clone())).or_default() += tally;
    }

    fn reconcile(&mut self, name: &str, site: &mut Site) -> Result<()> {
        let Some(cluster) = self.store.get(Kind::Cluster, name) else {
            // It went without its finalizer running: the machines live on, but nobody here looks after them.
            *site = Site::default();
            return Ok(());
        };
        if cluster["spec"]["paused"] == true || is_paused(&cluster) {
            return Ok(());
        }
        if !cluster["metadata"]["deletionTimestamp"].is_null() {
            return self.tear_down(cluster, site);
        }
        let cluster = self.provision(cluster, site)?;
        self.collect_garbage(name, site)?;
        let etcd = self.store.members(name, Kind::Etcd).pop();
        if let Some(etcd) = etcd.clone().filter(|etcd| !is_paused(etcd)) {
            self.reconcile_etcd(&cluster, etcd, site)?;
        }
        let control_plane = self.store.members(name, Kind::ControlPlane).pop();
        if let Some(control_plane) = control_plane.clone().filter(|control_plane| !is_paused(control_plane)) {
            self.reconcile_control_plane(&cluster, control_plane, site)?;
        }
        let has_ready =
            |owner: Arc<Value>| site.groups.get(uid(&owner)).is_some_and(|group| group.machines.ready() > 0);
        let initialized = control_plane.is_none_or(has_ready);
        for pool in self.store.members(name, Kind::Deployment).into_iter().filter(|pool| !is_paused(pool)) {
            let pool = self.adopt(&cluster, Kind::Deployment, pool)?;
            let limit = if initialized { Reach::Finish } else { Reach::NoNewMachines };
            let group = self.advance(&cluster, Kind::Deployment, &pool, site, limit)?;
            sets::publish(&mut self.store, pool, &group.machines)?;
        }
        self.store.set_status(Kind::Cluster, &cluster, status::cluster(&cluster, initialized))
    }

    /// Adds the finalizer, and takes the endpoint from the infrastructure cluster.
    fn provision(&mut self, cluster: Arc<Value>, site: &mut Site) -> Result<Arc<Value>> {
        let mut finalizers = items(&cluster["metadata"]["finalizers"]).to_vec();
        if !finalizers.contains(&json!(FINALIZER)) {
            finalizers.push(json!(FINALIZER));
        }
        let mut patch = json!({"metadata": {"finalizers": finalizers}});
        let reference = &cluster["spec"]["infrastructureRef"];
        let lacks_endpoint = text(&cluster["spec"]["controlPlaneEndpoint"]["host"]).is_empty();
        let mut found = site.has_infrastructure;
        if !found && let Some(infrastructure) = self.own(&cluster, reference, Kind::Cluster, site)? {
            let endpoint = &infrastructure["spec"]["controlPlaneEndpoint"];
            if lacks_endpoint && !text(&endpoint["host"]).is_empty() {
                patch["spec"]["controlPlaneEndpoint"] = endpoint.clone();
            }
            found = true;
        }
        let cluster = self.store.merge(Kind::Cluster, cluster, patch)?;
        site.has_infrastructure = found;
        Ok(cluster)
    }

    /// Reads an object of a kind that is not watched, and makes the Cluster its owner as for a `role` object.
    fn own(&mut self, cluster: &Value, reference: &Value, role: Kind, site: &mut Site) -> Result<Option<Value>> {
        if reference.is_null() {
            return Ok(None);
        }
        let (kind, name) = (text(&reference["kind"]), beside(cluster, &reference["name"]));
        let Some(object) = self.store.api.find(kind, &name)? else {
            self.look_again(&id(cluster), RETRY);
            return Ok(None);
        };
        let owners = owners_with(&object, owner_reference(cluster, role));
        if owners != object["metadata"]["ownerReferences"] {
            let metadata = json!({"ownerReferences": owners, "resourceVersion": object["metadata"]["resourceVersion"]});
            self.store.api.merge(kind, &name, json!({"metadata": metadata}))?;
            self.store.writes += 1;
        }
        site.owned.insert((kind.to_owned(), name));
        Ok(Some(object))
    }

    fn adopt(&mut self, cluster: &Value, kind: Kind, object: Arc<Value>) -> Result<Arc<Value>> {
        let patch = json!({
            "metadata": {
                "ownerReferences": owners_with(&object, owner_reference(cluster, kind)),
                "labels": {CLUSTER_LABEL: cluster["metadata"]["name"]},
            },
            "spec": {"replicas": replicas(&object)},
        });
        self.store.merge(kind, object, patch)
    }

    fn reconcile_etcd(&mut self, cluster: &Value, etcd: Arc<Value>, site: &mut Site) -> Result<()> {
        let mut etcd = self.adopt(cluster, Kind::Etcd, etcd)?;
        let group = self.advance(cluster, Kind::Etcd, &etcd, site, Reach::Finish)?;
        if group.machines.is_rolling() {
            group.has_old_members = true;
        } else if !etcd["metadata"]["annotations"][UPGRADE_COMPLETE].is_null() {
            group.has_old_members = false;
        }
        if group.machines.is_done() {
            let cleared = json!({"metadata": {"annotations": {ETCD_UPGRADING: null, UPGRADE_COMPLETE: null}}});
            etcd = self.store.merge(Kind::Etcd, etcd, cleared)?;
        }
        self.store.set_status(Kind::Etcd, &etcd, status::etcd(&etcd, group))
    }

    fn reconcile_control_plane(&mut self, cluster: &Value, control_plane: Arc<Value>, site: &mut Site) -> Result<()> {
        let mut control_plane = self.adopt(cluster, Kind::ControlPlane, control_plane)?;
        let etcd = self.store.members(&id(cluster), Kind::Etcd).pop();
        let members =
            etcd.as_ref().and_then(|etcd| site.groups.get(uid(etcd))).filter(|group| group.machines.is_done());
        let awaits_release = members.is_some_and(|group| group.has_old_members);
        let mut limit = Reach::Finish;
        if let Some(members) = members {
            let external = json!({"external": {"endpoints": status::etcd_endpoints(&members.machines)}});
            let patch = json!({"spec": {"kubeadmConfigSpec": {"clusterConfiguration": {"etcd": external}}}});
            control_plane = self.store.merge(Kind::ControlPlane, control_plane, patch)?;
        } else if !cluster["spec"]["managedExternalEtcdRef"].is_null() {
            limit = Reach::NoNewMachines;
        }
        let machines = &self.advance(cluster, Kind::ControlPlane, &control_plane, site, limit)?.machines;
        self.store.set_status(Kind::ControlPlane, &control_plane, status::control_plane(&control_plane, machines))?;
        if let Some(etcd) = etcd.filter(|_| awaits_release && machines.is_done()) {
            self.store.merge(Kind::Etcd, etcd, json!({"metadata": {"annotations": {UPGRADE_COMPLETE: "true"}}}))?;
        }
        Ok(())
    }

    /// Moves a group's machines one step.
    fn advance<'site>(
        &mut self,
        cluster: &Value,
        kind: Kind,
        owner: &Value,
        site: &'site mut Site,
        limit: Reach,
    ) -> Result<&'site mut Group> {
        let (name, key) = (id(cluster), uid(owner).to_owned());
        let is_running = self.skips_provisioning;
        let new_group = || Group::new(kind, owner, is_running);
        let group = site.groups.entry(key.clone()).or_insert_with(new_group);
        group.aim(kind, owner);
        let mut found = Vec::new();
        if !group.machines.is_done() {
            for reference in templates(kind, owner) {
                found.push(self.own(cluster, reference, Kind::Deployment, site)?);
            }
        }
        let group = site.groups.entry(key).or_insert_with(new_group);
        let reach = match found.into_iter().collect::<Option<Vec<_>>>().as_deref() {
            Some([infrastructure, ..]) if limit == Reach::Finish => self.reach(&name, group, infrastructure),
            _ => Reach::NoNewMachines,
        };
        let tally = group.machines.step(reach);
        self.record(&name, group, tally);
        if rollout_after(owner).is_some_and(|after| after > Timestamp::now()) {
            self.look_again(&name, Duration::from_secs(1));
        }
        Ok(group)
    }

    fn reach(&mut self, cluster: &str, group: &mut Group, template: &Value) -> Reach {
        let now = Instant::now();
        if !group.machines.is_provisioning() {
            group.next_step = now + self.pace.unwrap_or_default();
            // etcd's status does not show a joining member, so no event would bring the next pass.
            if let Some(pace) = self.pace {
                self.look_again(cluster, pace);
            }
            return Reach::Provision;
        }
        let machine = &template["spec"]["template"]["spec"];
        let image = machine["image"]["name"].as_str().or(machine["template"].as_str()).unwrap_or_default();
        match self.stalls.iter_mut().find(|(stall, _)| stall.covers(short_name(cluster), &group.name, image)) {
            Some((_, 0)) => Reach::Provision,
            Some((_, passes)) => {
                *passes -= 1;
                Reach::OneMachine
            }
            None if self.pace.is_none() => Reach::Finish,
            None if group.next_step <= now => Reach::OneMachine,
            None => {
                self.look_again(cluster, group.next_step - now);
                Reach::Provision
            }
        }
    }

    /// Removes the machines and MachineSets whose owner is gone.
    fn collect_garbage(&mut self, cluster: &str, site: &mut Site) -> Result<()> {
        let owners =
            [Kind::Etcd, Kind::ControlPlane, Kind::Deployment].map(|kind| self.store.members(cluster, kind)).concat();
        for (_, group) in site.groups.extract_if(|key, _| !owners.iter().any(|owner| uid(owner) == key)) {
            self.record(cluster, &group, Tally { removed: group.machines.ready(), ..Tally::default() });
        }
        for set in self.store.members(cluster, Kind::Set) {
            let has_owner = !set["metadata"]["ownerReferences"].is_null();
            if has_owner && !owners.iter().any(|owner| sets::belongs_to(&set, owner)) {
                self.store.delete(Kind::Set, &set)?;
            }
        }
        Ok(())
    }

    fn tear_down(&mut self, cluster: Arc<Value>, site: &mut Site) -> Result<()> {
        let name = id(&cluster);
        let mut finalizers = items(&cluster["metadata"]["finalizers"]).to_vec();
        let stalled = self.stalls.iter().any(|(stall, _)| stall.covers(short_name(&name), "", ""));
        if stalled || !finalizers.contains(&json!(FINALIZER)) {
            return Ok(());
        }
        for kind in [Kind::Deployment, Kind::ControlPlane, Kind::Etcd] {
            for object in self.store.members(&name, kind) {
                self.store.delete(kind, &object)?;
            }
        }
        self.collect_garbage(&name, site)?;
        for (kind, owned) in &site.owned {
            let owners = self.store.api.find(kind, owned)?.unwrap_or_default()["metadata"]["ownerReferences"].take();
            if matches!(items(&owners), [only] if only["uid"] == uid(&cluster)) {
                self.store.api.delete(kind, owned)?;
            }
        }
        finalizers.retain(|finalizer| finalizer != FINALIZER);
        let cluster = self.store.merge(Kind::Cluster, cluster, json!({"metadata": {"finalizers": finalizers}}))?;
        if finalizers.is_empty() {
            self.store.forget(Kind::Cluster, &cluster);
        }
        *site = Site::default();
        Ok(())
    }
}
