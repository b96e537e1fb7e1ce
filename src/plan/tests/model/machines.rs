//! Cluster API's controllers, one step at a time. This shares no code with the planner's idea of them.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::git::{self, BAD_IMAGE, Cluster, ENDPOINTS, Field, Group, NAMESPACE, Part, Shape};
use super::server::Server;
use crate::model::ObjectKey;

pub const CONTROL_PLANE_FLAGS: &str = "/spec/kubeadmConfigSpec/clusterConfiguration/apiServer/extraArgs";
const UPGRADING: &str = "etcdcluster.cluster.x-k8s.io/upgrading";

/// What a controller compares: a machine that was made for another mould is replaced. Templates count by name.
#[derive(Clone, Debug, PartialEq)]
pub struct Mould {
    pub version: u32,
    pub templates: Vec<ObjectKey>,
    flags: (u32, u32),
    endpoints: Value,
}

impl Mould {
    /// `object` is the group's own, or one of its MachineSets.
    pub fn of(part: Part, object: &Value) -> Self {
        let name = |value: &Value| value.as_str().unwrap().to_owned();
        let mut templates = vec![git::machine_template(&name(object.pointer(part.template_pointer()).unwrap()))];
        let spec = &object["spec"];
        let (version, flags) = match part {
            Part::Etcd => (&Value::Null, &spec["etcdadmConfigSpec"]["extraArgs"]),
            Part::ControlPlane => (&spec["version"], object.pointer(CONTROL_PLANE_FLAGS).unwrap()),
            Part::Pool(_) => {
                let machine = &spec["template"]["spec"];
                templates.push(git::bootstrap_template(&name(&machine["bootstrap"]["configRef"]["name"])));
                (&machine["version"], &Value::Null)
            }
        };
        let version = version.as_str().map_or(0, |text| text.split('.').nth(1).unwrap().parse().unwrap());
        let endpoints = ENDPOINTS.iter().fold(object, |parent, name| &parent[name]).clone();
        Self { version, templates, flags: read_flags(flags), endpoints }
    }

    /// What a machine made now would be. `None` while a template is missing.
    pub fn cast(&self, templates: &BTreeMap<ObjectKey, Value>) -> Option<Shape> {
        let content = |key| Some(&templates.get(key)?["spec"]["template"]["spec"]);
        let (flag, built_in) = match self.templates.get(1) {
            Some(key) => read_flags(&content(key)?["extraArgs"]),
            None => self.flags,
        };
        Some(Shape([self.version, number(&content(&self.templates[0])?["image"]), flag, built_in, 1]))
    }
}

pub fn number(value: &Value) -> u32 {
    value.as_u64().unwrap_or(0).try_into().unwrap()
}

fn read_flags(list: &Value) -> (u32, u32) {
    let entry = |name: &str| list.as_array()?.iter().find(|entry| entry["name"] == name);
    let value = |name| entry(name).map_or(0, |entry| number(&entry["value"]));
    (value("flag"), value("built-in"))
}

pub struct Machine {
    pub id: u32,
    pub mould: Mould,
    pub shape: Shape,
    pub ready: bool,
}

#[derive(Default)]
pub struct Machines {
    groups: BTreeMap<Group, Vec<Machine>>,
    /// Each pool's MachineSets.
    sets: BTreeMap<Group, Vec<(ObjectKey, Mould)>>,
    made: u32,
    /// How many machines each group has ever had.
    births: BTreeMap<Group, u32>,
}

impl Machines {
    pub fn of(&self, group: Group) -> &[Machine] {
        self.groups.get(&group).map_or(&[], Vec::as_slice)
    }

    pub fn births(&self, group: Group) -> u32 {
        self.births.get(&group).copied().unwrap_or(0)
    }

    pub fn sets(&self) -> impl Iterator<Item = &(ObjectKey, Mould)> {
        self.sets.values().flatten()
    }

    /// It has the machines that its object asks for, all ready, and no others.
    pub fn is_complete(&self, server: &Server, group: Group) -> bool {
        let Some(object) = server.get(&group.key()) else { return self.of(group).is_empty() };
        let mould = Mould::of(group.1, object);
        self.of(group).len() == number(&object["spec"]["replicas"]) as usize
            && self.of(group).iter().all(|machine| machine.ready && machine.mould == mould)
    }

    /// Runs the cluster's controllers until none has anything to do. Returns whether any had.
    pub fn run(&mut self, server: &mut Server, cluster: Cluster) -> bool {
        let mut rounds = 0;
        while cluster.groups().filter(|group| self.step(server, *group, false)).count() > 0 {
            rounds += 1;
        }
        rounds > 0
    }

    /// One step of one controller, if it has one to make. With `lags`, a MachineDeployment's counters stay behind
    /// its generation.
    pub fn step(&mut self, server: &mut Server, group: Group, lags: bool) -> bool {
        let (key, root) = (group.key(), server.get(&group.0.key()));
        if root.is_some_and(|root| root["spec"]["paused"] == true) {
            return false;
        }
        let Some(object) = server.get(&key) else {
            let sets = self.sets.remove(&group).unwrap_or_default();
            sets.iter().for_each(|(key, _)| server.remove(key));
            return self.groups.remove(&group).is_some() || Self::tear_down(server, group.0);
        };
        if root.is_none_or(|root| !root["metadata"]["deletionTimestamp"].is_null()) {
            return Self::tear_down(server, group.0);
        } else if !object["metadata"]["annotations"]["cluster.x-k8s.io/paused"].is_null() {
            return false;
        }
        let (mould, count) = (Mould::of(group.1, object), number(&object["spec"]["replicas"]) as usize);
        if group.1 == Part::ControlPlane && !mould.endpoints.is_null() {
            let etcd = server.get(&Group(group.0, Part::Etcd).key()).map(|etcd| &etcd["status"]["endpoints"]);
            let Some(endpoints) = etcd.and_then(Value::as_str).map(|text| text.split(',').collect::<Value>()) else {
                return false;
            };
            if endpoints != mould.endpoints {
                server.update(&key, |own| *ENDPOINTS.iter().fold(own, |parent, name| &mut parent[name]) = endpoints);
                return true;
            }
        }
        let is_news = object["status"]["observedGeneration"] != object["metadata"]["generation"];
        if is_news && lags && group.1.is_pool() && object["status"].is_object() {
            let mut status = object["status"].clone();
            status["observedGeneration"] = object["metadata"]["generation"].clone();
            self.publish_sets(server, group, &mould);
            return server.set_status(&key, status);
        }
        let has_moved = !is_news && self.advance(server, group, &mould, count);
        self.publish(server, group, &mould, count) || has_moved
    }

    /// A Cluster that is being deleted loses its groups, workers first, and then its finalizer.
    fn tear_down(server: &mut Server, cluster: Cluster) -> bool {
        let root = cluster.key();
        if server.get(&root).is_none_or(|root| root["metadata"]["deletionTimestamp"].is_null()) {
            return false;
        }
        let last = cluster.groups().map(Group::key).filter(|key| server.get(key).is_some()).last();
        server.remove(&last.unwrap_or(root));
        true
    }

    /// A rolling update with a surge of one.
    fn advance(&mut self, server: &Server, group: Group, mould: &Mould, count: usize) -> bool {
        // Old etcd members stay until the control plane has left them.
        let may_shrink = group.1 != Part::Etcd || {
            let members: Value = self.members(group, mould).collect();
            self.of(Group(group.0, Part::ControlPlane)).iter().all(|machine| machine.mould.endpoints == members)
        };
        let machines = self.groups.entry(group).or_default();
        let current = machines.iter().filter(|machine| machine.mould == *mould).count();
        let is_booting = machines.iter().any(|machine| machine.mould == *mould && !machine.ready);
        let outdated = |ready| machines.iter().position(|machine| machine.mould != *mould && machine.ready == ready);
        let surplus = machines.iter().rposition(|machine| machine.mould == *mould).filter(|_| current > count);
        let retired = outdated(true).filter(|_| machines.len() > count && !is_booting && may_shrink);
        if let Some(at) = outdated(false).or(surplus).or(retired) {
            machines.remove(at);
        } else if let Some(machine) = machines.iter_mut().find(|m| !m.ready && m.shape[Field::Image] != BAD_IMAGE) {
            machine.ready = true;
        } else if current < count
            && (machines.len() <= count || group.1 == Part::Etcd)
            && let Some(shape) = mould.cast(&server.objects)
        {
            self.made += 1;
            *self.births.entry(group).or_default() += 1;
            machines.push(Machine { id: self.made, mould: mould.clone(), shape, ready: false });
        } else {
            return false;
        }
        true
    }

    fn members(&self, group: Group, mould: &Mould) -> impl Iterator<Item = String> {
        let members = self.of(group).iter().filter(move |machine| machine.ready && machine.mould == *mould);
        members.map(|machine| format!("m{}", machine.id))
    }

    fn publish(&mut self, server: &mut Server, group: Group, mould: &Mould, count: usize) -> bool {
        let key = group.key();
        let has_changed_sets = group.1.is_pool() && self.publish_sets(server, group, mould);
        let (object, machines) = (server.get(&key).unwrap(), self.of(group));
        let ready = machines.iter().filter(|machine| machine.ready).count();
        let mut status = json!({"observedGeneration": object["metadata"]["generation"], "replicas": machines.len()});
        if group.1 == Part::Etcd {
            let members: Vec<_> = self.members(group, mould).collect();
            let is_ready = members.len() == count;
            (status["replicas"], status["ready"]) = (ready.into(), is_ready.into());
            status["endpoints"] =
                if is_ready { members.join(",").into() } else { object["status"]["endpoints"].clone() };
            if is_ready && !object["metadata"]["annotations"][UPGRADING].is_null() {
                server.update(&key, |etcd| {
                    etcd["metadata"]["annotations"].as_object_mut().unwrap().remove(UPGRADING);
                    etcd["status"] = status;
                });
                return true;
            }
        } else {
            status["readyReplicas"] = ready.into();
            status["upToDateReplicas"] = machines.iter().filter(|machine| machine.mould == *mould).count().into();
        }
        if let Some(lowest) = machines.iter().map(|m| m.mould.version).min().filter(|_| group.1 == Part::ControlPlane) {
            status["version"] = git::version(lowest).into();
        }
        server.set_status(&key, status) || has_changed_sets
    }

    /// There is a MachineSet for the present mould, and for each other until a step after its last machine has gone.
    fn publish_sets(&mut self, server: &mut Server, group: Group, mould: &Mould) -> bool {
        let sets = self.sets.entry(group).or_default();
        let mut has_changed = false;
        if sets.iter().all(|set| set.1 != *mould) {
            let pool = group.key();
            self.made += 1;
            let key = ObjectKey::new(&pool.group, "MachineSet", NAMESPACE, &format!("{}-s{}", pool.name, self.made));
            let template = &server.get(&pool).unwrap()["spec"]["template"];
            let mut set = git::object(key.clone(), json!({"clusterName": group.0.name(), "template": template})).body;
            set["metadata"]["labels"] = json!({"cluster.x-k8s.io/deployment-name": pool.name});
            server.create(set);
            sets.push((key, mould.clone()));
        }
        let machines = self.groups.get(&group).map_or(&[][..], Vec::as_slice);
        sets.retain(|(key, own)| {
            let members = || machines.iter().filter(|machine| machine.mould == *own);
            let status = json!({"replicas": members().count(), "readyReplicas": members().filter(|m| m.ready).count()});
            let is_news = server.set_status(key, status);
            let is_spent = !is_news && own != mould && members().count() == 0;
            if is_spent {
                server.remove(key);
            }
            has_changed |= is_news || is_spent;
            !is_spent
        });
        has_changed
    }
}
