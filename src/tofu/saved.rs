//! Reads `tofu show -json` of a saved plan. No I/O.
//!
//! The provider plans a reboot as a plain update, so an update counts as a reboot unless every field that it changes
//! is known to change on a running VM.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Context as _, bail, ensure};
use serde::Deserialize;
use serde_json::Value;

use crate::model::{Cause, Change, FieldPath, MASK, VM_RESOURCE, VmChange, VmEffect, VmPlan};

/// Fields that change on a running VM, or only in the state. Those of `clone` are read at creation alone.
const WITHOUT_REBOOT: &[&str] = &[
    "annotation",
    "boot_delay",
    "boot_retry_delay",
    "boot_retry_enabled",
    "clone",
    "cpu_limit",
    "cpu_reservation",
    "cpu_share_count",
    "cpu_share_level",
    "custom_attributes",
    "datastore_id",
    "disk/*/datastore_id",
    "disk/*/io_limit",
    "disk/*/io_reservation",
    "disk/*/io_share_count",
    "disk/*/io_share_level",
    "disk/*/keep_on_remove",
    "disk/*/size",
    "extra_config_reboot_required",
    "folder",
    "force_power_off",
    "host_system_id",
    "imported",
    "memory_limit",
    "memory_reservation",
    "memory_share_count",
    "memory_share_level",
    "migrate_wait_timeout",
    "name",
    "network_interface/*/bandwidth_limit",
    "network_interface/*/bandwidth_reservation",
    "network_interface/*/bandwidth_share_count",
    "network_interface/*/bandwidth_share_level",
    "network_interface/*/network_id",
    "poweron_timeout",
    "resource_pool_id",
    "shutdown_wait_timeout",
    "sync_time_with_host",
    "sync_time_with_host_periodically",
    "tags",
    "wait_for_guest_ip_timeout",
    "wait_for_guest_net_routable",
    "wait_for_guest_net_timeout",
];

/// The setting of `cluster.yaml` that a field of the resource comes from.
const SETTINGS: &[(&str, &str)] = &[
    ("clone/*/template_uuid", "template_name"),
    ("clone/*/linked_clone", "linked_clone"),
    ("clone/*/customize/*/dns_server_list", "dns_servers"),
    ("clone/*/customize/*/ipv4_gateway", "ip_gateway"),
    ("clone/*/customize/*/linux_options/*/domain", "domain"),
    ("clone/*/customize/*/linux_options/*/host_name", "hostname"),
    ("clone/*/customize/*/network_interface/*/ipv4_address", "ip"),
    ("clone/*/customize/*/network_interface/*/ipv4_netmask", "ip_netmask"),
    ("datastore_id", "datastore"),
    ("disk/*/size", "root_vol_size"),
    ("extra_config/guestinfo.cloudinit.userdata", "public_key"),
    ("folder", "folder"),
    ("memory", "memory"),
    ("network_interface/*/network_id", "vsphere_net"),
    ("num_cpus", "cpus"),
    ("resource_pool_id", "resource_pool"),
];

#[derive(Deserialize)]
struct Plan {
    format_version: String,
    #[serde(default)]
    errored: bool,
    #[serde(default)]
    resource_changes: Vec<Resource>,
    #[serde(default)]
    resource_drift: Vec<Resource>,
    #[serde(default)]
    output_changes: HashMap<String, Delta>,
}

#[derive(Deserialize)]
struct Resource {
    address: String,
    mode: String,
    r#type: String,
    name: String,
    #[serde(default)]
    action_reason: String,
    change: Delta,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Delta {
    actions: Vec<String>,
    before: Value,
    after: Value,
    after_unknown: Value,
    before_sensitive: Value,
    after_sensitive: Value,
    replace_paths: Vec<Vec<Value>>,
}

/// Refuses a plan that it does not fully understand: what is not counted must not be applied.
pub fn read_plan(json: &[u8]) -> anyhow::Result<VmPlan> {
    let plan: Plan = serde_json::from_slice(json).context("cannot read OpenTofu's plan")?;
    ensure!(plan.format_version.starts_with("1."), "OpenTofu's plan has the unknown format {}", plan.format_version);
    ensure!(!plan.errored, "OpenTofu's plan is incomplete");
    let edits: HashMap<_, _> = plan.resource_drift.iter().map(|drift| (&drift.address, &drift.change)).collect();
    let changes_outputs = plan.output_changes.values().any(|output| output.actions != ["no-op"]);
    let mut read = VmPlan { changes_outputs, ..VmPlan::default() };
    for resource in plan.resource_changes.iter().filter(|resource| resource.mode == "managed") {
        ensure!(
            resource.r#type == VM_RESOURCE,
            "the state holds {}, which no cluster.yaml describes: take it out with `tofu state rm`",
            resource.address
        );
        if !resource.change.before.is_null() {
            read.existing.push(resource.address.clone());
        }
        read.changes.extend(resource.vm_change(edits.get(&resource.address).copied())?);
    }
    Ok(read)
}

impl Resource {
    fn vm_change(&self, edit: Option<&Delta>) -> anyhow::Result<Option<VmChange>> {
        let delta = &self.change;
        let actions: Vec<_> = delta.actions.iter().map(String::as_str).collect();
        let (effect, mut fields) = match actions[..] {
            ["no-op"] => return Ok(None),
            ["create"] => (VmEffect::Add, Vec::new()),
            ["delete"] => (VmEffect::Remove, Vec::new()),
            ["delete", "create"] | ["create", "delete"] => {
                // A new VM's other fields differ only in not being known yet.
                let mut fields = delta.fields();
                fields.retain(|field| delta.forces_replacement(&field.path) || setting_of(&field.path).is_some());
                (VmEffect::Replace, fields)
            }
            ["update"] => {
                let fields = delta.fields();
                (fields.iter().map(|field| delta.effect_of(field)).max().unwrap_or(VmEffect::Update), fields)
            }
            _ => bail!("OpenTofu plans to {} {}, which plumbline cannot judge", actions.join(" and "), self.address),
        };
        let edited = edit.map(Delta::fields).unwrap_or_default();
        for field in fields.iter_mut().filter(|field| edited.iter().any(|edit| edit.path == field.path)) {
            field.cause = Cause::Drift;
        }
        let harms = |field: &&Change| match effect {
            VmEffect::Replace if !delta.replace_paths.is_empty() => delta.forces_replacement(&field.path),
            _ => delta.effect_of(field) == effect,
        };
        let mut causes: BTreeSet<_> = fields.iter().filter(harms).map(|field| cause_of(&field.path)).collect();
        if self.action_reason == "replace_because_tainted" {
            causes.insert("its creation failed".into());
        }
        let vm = if delta.after.is_null() { &delta.before } else { &delta.after };
        let disks = |vm: &Value| vm["disk"].as_array().map_or(0, Vec::len);
        let ip = vm.pointer("/clone/0/customize/0/network_interface/0/ipv4_address");
        Ok(Some(VmChange {
            address: self.address.clone(),
            pool: self.name.clone(),
            name: vm["name"].as_str().unwrap_or(&self.address).into(),
            ip: ip.and_then(Value::as_str).unwrap_or_default().into(),
            effect,
            fields,
            causes: causes.into_iter().collect(),
            detaches_disk: actions == ["update"] && disks(&delta.before) > 1,
        }))
    }
}

/// One place in a resource, in each of the trees that describe its change.
#[derive(Clone, Copy)]
struct Place<'a> {
    before: &'a Value,
    after: &'a Value,
    unknown: &'a Value,
    sensitive: [&'a Value; 2],
}

impl<'a> Place<'a> {
    fn at(self, index: impl serde_json::value::Index + Copy) -> Self {
        let flag = |flags: &'a Value| if flags == true { flags } else { &flags[index] };
        Self {
            before: &self.before[index],
            after: &self.after[index],
            unknown: flag(self.unknown),
            sensitive: self.sensitive.map(flag),
        }
    }

    fn compare(self, path: FieldPath, found: &mut Vec<Change>) {
        if self.unknown == true || self.before == self.after || is_unset(self.before) && is_unset(self.after) {
            return;
        }
        let sides = [self.before, self.after];
        let keys: BTreeSet<_> = sides.iter().filter_map(|side| side.as_object()).flat_map(|map| map.keys()).collect();
        let lists = sides.iter().filter_map(|side| side.as_array());
        let blocks = lists.filter(|list| list.iter().all(Value::is_object)).map(Vec::len).max().unwrap_or(0);
        for key in &keys {
            self.at(key.as_str()).compare(path.clone().field(key), found);
        }
        for index in 0..blocks {
            self.at(index).compare(path.clone().field(&index.to_string()), found);
        }
        if keys.is_empty() && blocks == 0 {
            let masked = self.sensitive.iter().any(|flag| **flag == true);
            let shown = |value: &Value| (!value.is_null()).then(|| if masked { MASK.into() } else { value.clone() });
            let (from, to) = (shown(self.before), shown(self.after));
            found.push(Change { path, from, to, cause: Cause::Inherited, manager: None, time: None });
        }
    }
}

/// The provider stores an unset field now as null and now as its zero value.
fn is_unset(value: &Value) -> bool {
    value.is_null() || value == "" || value == false || value == 0 || value.as_array().is_some_and(Vec::is_empty)
}

impl Delta {
    fn fields(&self) -> Vec<Change> {
        let sensitive = [&self.before_sensitive, &self.after_sensitive];
        let mut found = Vec::new();
        Place { before: &self.before, after: &self.after, unknown: &self.after_unknown, sensitive }
            .compare(FieldPath::default(), &mut found);
        found
    }

    fn forces_replacement(&self, path: &FieldPath) -> bool {
        self.replace_paths.iter().any(|steps| {
            let steps: Vec<_> = steps.iter().map(|step| step.as_str().unwrap_or("*")).collect();
            path.overlaps(&steps)
        })
    }

    fn effect_of(&self, field: &Change) -> VmEffect {
        let is = |pattern| is_under(&field.path, pattern);
        let grows = field.from.as_ref().and_then(Value::as_u64) < field.to.as_ref().and_then(Value::as_u64);
        let enabled = |flag| self.before[flag] == true && self.after[flag] == true;
        let running = WITHOUT_REBOOT.iter().copied().any(is)
            || is("num_cpus") && enabled(if grows { "cpu_hot_add_enabled" } else { "cpu_hot_remove_enabled" })
            || is("memory") && grows && enabled("memory_hot_add_enabled")
            || is("extra_config") && self.after["extra_config_reboot_required"] == false;
        match running {
            true => VmEffect::Update,
            // Under another label the root disk is a new, empty one.
            false if is("disk/0/label") => VmEffect::Replace,
            false => VmEffect::Reboot,
        }
    }
}

fn is_under(path: &FieldPath, pattern: &str) -> bool {
    path.is_under(&pattern.split('/').collect::<Vec<_>>())
}

fn setting_of(path: &FieldPath) -> Option<&'static str> {
    SETTINGS.iter().find_map(|(pattern, setting)| is_under(path, pattern).then_some(*setting))
}

fn cause_of(path: &FieldPath) -> String {
    let attribute = path.to_string();
    format!("{} changed", setting_of(path).or_else(|| attribute.split('/').nth(1)).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn vm() -> Value {
        json!({"name": "a-worker-01", "num_cpus": 2, "memory": 4096, "tags": null, "folder": "",
            "extra_config": {"guestinfo.cloudinit.userdata": "old"}, "disk": [{"label": "a.vmdk", "size": 10}],
            "clone": [{"customize": [{"network_interface": [{"ipv4_address": "192.0.2.1"}]}]}]})
    }

    fn with(mut vm: Value, patch: &Value) -> Value {
        json_patch::merge(&mut vm, patch);
        vm
    }

    fn resource(change: Value) -> Value {
        json!({"address": "vsphere_virtual_machine.worker[0]", "mode": "managed", "type": VM_RESOURCE,
            "name": "worker", "change": change})
    }

    fn read(changes: Value, drift: Value) -> anyhow::Result<VmPlan> {
        let plan = json!({"format_version": "1.2", "resource_changes": changes, "resource_drift": drift});
        read_plan(plan.to_string().as_bytes())
    }

    fn update(before: Value, after: Value) -> Value {
        resource(json!({"actions": ["update"], "before": before, "after": after}))
    }

    #[test]
    fn an_update_is_a_reboot_unless_it_is_known_not_to_be() {
        use VmEffect::*;
        let hot = json!({"cpu_hot_add_enabled": true, "memory_hot_add_enabled": true});
        for (both, after, effect) in [
            (json!({}), json!({"folder": "prod", "tags": []}), Update),
            (json!({}), json!({"disk": [{"label": "a.vmdk", "size": 20}]}), Update),
            (json!({}), json!({"num_cpus": 4}), Reboot),
            (hot.clone(), json!({"num_cpus": 4, "memory": 8192}), Update),
            (hot.clone(), json!({"num_cpus": 1}), Reboot),
            (hot, json!({"memory": 2048}), Reboot),
            (json!({}), json!({"extra_config": {"guestinfo.cloudinit.userdata": "new"}}), Reboot),
            (json!({"extra_config_reboot_required": false}), json!({"extra_config": {"a": "b"}}), Update),
            (json!({}), json!({"a_field_of_a_later_provider": 1}), Reboot),
            (json!({}), json!({"disk": [{"label": "b.vmdk", "size": 10}]}), Replace),
        ] {
            let before = with(vm(), &both);
            let plan = read(json!([update(before.clone(), with(before, &after))]), json!([])).unwrap();
            assert_eq!(plan.changes[0].effect, effect, "{both} {after}");
        }
    }

    #[test]
    fn only_a_field_that_was_edited_in_vcenter_is_drift() {
        let edited = with(vm(), &json!({"num_cpus": 8, "tags": []}));
        let wanted = with(vm(), &json!({"folder": "prod"}));
        let plan = read(json!([update(edited.clone(), wanted)]), json!([update(vm(), edited)])).unwrap();
        let causes: Vec<_> = plan.changes[0].fields.iter().map(|field| (field.path.to_string(), field.cause)).collect();
        assert_eq!(causes, [("/folder".into(), Cause::Inherited), ("/num_cpus".into(), Cause::Drift)]);
        assert_eq!(plan.changes[0].causes, ["cpus changed"]);
    }

    #[test]
    fn detaching_a_volume_disrupts() {
        let attached = json!({"disk": [{"label": "a.vmdk", "size": 10}, {"label": "orphaned_disk_0", "size": 5}]});
        let plan = read(json!([update(with(vm(), &attached), vm())]), json!([])).unwrap();
        assert!(plan.changes[0].detaches_disk && plan.changes[0].effect.disrupts());
    }

    #[test]
    fn sensitive_values_are_masked() {
        let change = json!({"actions": ["update"], "before": {"vapp": [{"key": "hunter2"}]}, "after": {"vapp": []},
            "before_sensitive": {"vapp": true}});
        let plan = read(json!([resource(change)]), json!([])).unwrap();
        assert_eq!(plan.changes[0].fields[0].from, Some(MASK.into()));
    }

    #[test]
    fn what_cannot_be_counted_is_refused() {
        let forget = resource(json!({"actions": ["forget", "create"], "before": vm(), "after": vm()}));
        let foreign = with(resource(json!({"actions": ["delete"]})), &json!({"type": "vsphere_folder"}));
        for (change, message) in [(forget, "cannot judge"), (foreign, "tofu state rm")] {
            assert!(read(json!([change]), json!([])).unwrap_err().to_string().contains(message));
        }
        assert!(read_plan(br#"{"format_version": "2.0"}"#).is_err());
        assert!(read_plan(br#"{"format_version": "1.2", "errored": true}"#).is_err());
    }
}
