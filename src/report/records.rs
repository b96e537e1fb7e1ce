//! The records as the API server sees them: their CRDs, and the conditions that other tools wait on.

use jiff::Timestamp;
use schemars::{JsonSchema, Schema, generate::SchemaSettings, transform::RecursiveTransform};
use serde::Serialize;
use serde_json::{Value, json};

use super::style::shorten;
use crate::model::{
    API_VERSION, CLUSTER_SYNC, ClusterSync, ClusterSyncStatus, FLEET_SYNC, FleetSync, HoldReason, Phase,
};

const MESSAGE_BYTES: usize = 1024;

/// One aspect of the phase, by the kstatus conventions.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Condition {
    r#type: &'static str,
    status: &'static str,
    reason: String,
    message: String,
    observed_generation: i64,
    #[schemars(extend("format" = "date-time"))]
    last_transition_time: String,
}

/// The resource name of `CLUSTER_SYNC` or `FLEET_SYNC`.
pub fn plural(kind: &str) -> String {
    format!("{}s", kind.to_lowercase())
}

pub fn crds() -> Vec<Value> {
    let column = |name: &str, r#type: &str, path: &str| json!({"name": name, "type": r#type, "jsonPath": path});
    let wide = |name: &str, path: &str| json!({"name": name, "type": "string", "jsonPath": path, "priority": 1});
    let age = column("Age", "date", ".metadata.creationTimestamp");

    let mut cluster = schema::<ClusterSync>();
    cluster["description"] =
        "How one cluster stands against git. `plumbline approve` and `suspend` write its spec.".into();
    let status = &mut cluster["properties"]["status"]["properties"];
    status["observedGeneration"] = json!({"type": "integer", "format": "int64"});
    status["conditions"] = json!({
        "type": "array",
        "items": schema::<Condition>(),
        "x-kubernetes-list-type": "map",
        "x-kubernetes-list-map-keys": ["type"],
    });
    let cluster_columns = json!([
        column("Phase", "string", ".status.phase"),
        column("Hold", "string", ".status.holds[0].reason"),
        column("Plan", "string", ".status.planId"),
        column("Replace", "integer", ".status.machines.replace"),
        column("Drifted", "integer", ".status.driftedObjects"),
        age,
        column("Message", "string", ".status.message"),
        wide("Provider", ".status.provider"),
        wide("Revision", ".status.revision"),
    ]);

    let mut fleet = schema::<FleetSync>();
    fleet["description"] = "The state of one plumbline instance. `plumbline suspend --all` writes its spec.".into();
    let fleet_columns = json!([
        column("Initialized", "boolean", ".status.initialized"),
        column("Suspended-By", "string", ".spec.suspension.by"),
        column("Until", "string", ".spec.suspension.until"),
        age,
        column("Error", "string", ".status.errors[0]"),
    ]);

    let mut cluster = crd(CLUSTER_SYNC, cluster, cluster_columns);
    cluster["spec"]["versions"][0]["selectableFields"] =
        json!([{"jsonPath": ".spec.cluster.name"}, {"jsonPath": ".status.phase"}]);
    vec![cluster, crd(FLEET_SYNC, fleet, fleet_columns)]
}

fn crd(kind: &str, schema: Value, columns: Value) -> Value {
    let (group, version) = API_VERSION.split_once('/').unwrap_or_default();
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{}.{group}", plural(kind))},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural(kind), "singular": kind.to_lowercase(), "categories": ["plumbline"]},
            "versions": [{
                "name": version,
                "served": true,
                "storage": true,
                "subresources": {"status": {}},
                "additionalPrinterColumns": columns,
                "schema": {"openAPIV3Schema": schema},
            }],
        },
    })
}

fn schema<T: JsonSchema>() -> Value {
    let structural = |schema: &mut Schema| {
        // The server would fill in defaults, and a record would no longer read back as it was written.
        schema.remove("default");
        schema.remove("title");
        if schema.get("type").is_some_and(|name| name == "integer") {
            schema.insert("format".into(), "int64".into());
        }
    };
    let mut settings = SchemaSettings::openapi3().with_transform(RecursiveTransform(structural));
    settings.inline_subschemas = true;
    settings.meta_schema = None;
    settings.into_generator().into_root_schema_for::<T>().to_value()
}

/// The `status` to write. `previous` is the stored `status`: an unchanged state gives the same value again.
pub fn status_json(status: &ClusterSyncStatus, generation: i64, previous: Option<&Value>, now: Timestamp) -> Value {
    let hold = status.holds.first().filter(|_| status.phase == Phase::Held);
    let before = previous.and_then(|previous| previous["conditions"].as_array()).map_or(&[][..], Vec::as_slice);
    let condition = |name: &'static str, holds: bool| {
        let value = if holds { "True" } else { "False" };
        let unchanged = before.iter().find(|old| old["type"] == name && old["status"] == value);
        let since = unchanged.and_then(|old| old["lastTransitionTime"].as_str());
        Condition {
            r#type: name,
            status: value,
            reason: hold.map_or_else(|| status.phase.to_string(), |hold| hold.reason.to_string()),
            message: shorten(&status.message, MESSAGE_BYTES).into(),
            observed_generation: generation,
            last_transition_time: since.map_or_else(|| format!("{now:.0}"), str::to_owned),
        }
    };
    let ready = condition("Ready", matches!(status.phase, Phase::Synced | Phase::Deleted));
    let conditions: Vec<_> = [ready].into_iter().chain(abnormality(status).map(|name| condition(name, true))).collect();

    let mut value = json!(status);
    value["observedGeneration"] = generation.into();
    value["conditions"] = json!(conditions);
    value
}

/// `Reconciling` ends by itself, and `Stalled` needs a person. Each is present only while it is true.
fn abnormality(status: &ClusterSyncStatus) -> Option<&'static str> {
    let needs_person = |reason: HoldReason| {
        use HoldReason::{Fight, InputUnreadable, ManagedElsewhere};
        reason.awaits_approval() || matches!(reason, Fight | InputUnreadable | ManagedElsewhere)
    };
    match status.phase {
        Phase::Synced | Phase::Deleted | Phase::Paused => None,
        Phase::Held if status.holds.iter().any(|hold| needs_person(hold.reason)) => Some("Stalled"),
        Phase::Progressing | Phase::Deleting | Phase::Held => Some("Reconciling"),
        Phase::Drifted | Phase::Failed | Phase::Orphaned | Phase::Missing => Some("Stalled"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Hold;

    fn status(phase: Phase, hold: Option<HoldReason>) -> ClusterSyncStatus {
        let holds = hold.map(|reason| Hold::new(reason, "")).into_iter().collect();
        ClusterSyncStatus { phase, holds, ..Default::default() }
    }

    fn at(second: i64) -> Timestamp {
        Timestamp::new(second, 5).unwrap()
    }

    #[test]
    fn conditions_tell_what_ends_by_itself_from_what_needs_a_person() {
        for (phase, hold, wanted) in [
            (Phase::Synced, None, "Ready=True/Synced"),
            (Phase::Progressing, None, "Ready=False/Progressing Reconciling=True/Progressing"),
            (Phase::Held, Some(HoldReason::WindowClosed), "Ready=False/WindowClosed Reconciling=True/WindowClosed"),
            (Phase::Held, Some(HoldReason::Inherited), "Ready=False/Inherited Stalled=True/Inherited"),
            (Phase::Failed, None, "Ready=False/Failed Stalled=True/Failed"),
            (Phase::Paused, Some(HoldReason::Suspended), "Ready=False/Paused"),
        ] {
            let value = status_json(&status(phase, hold), 3, None, at(0));
            let show = |c: &Value| format!("{}={}/{}", c["type"], c["status"], c["reason"]).replace('"', "");
            let found: Vec<_> = value["conditions"].as_array().unwrap().iter().map(show).collect();
            assert_eq!((found.join(" ").as_str(), &value["observedGeneration"]), (wanted, &json!(3)));
        }
    }

    #[test]
    fn a_transition_time_moves_only_with_its_condition() {
        let progressing = status_json(&status(Phase::Progressing, None), 1, None, at(0));
        assert_eq!(status_json(&status(Phase::Progressing, None), 1, Some(&progressing), at(9)), progressing);
        let failed = status_json(&status(Phase::Failed, None), 1, Some(&progressing), at(9));
        assert_eq!(failed["conditions"][0]["lastTransitionTime"], "1970-01-01T00:00:00Z");
        assert_eq!(failed["conditions"][1]["lastTransitionTime"], "1970-01-01T00:00:09Z");
    }
}
