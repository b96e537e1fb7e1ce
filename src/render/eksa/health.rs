//! MachineHealthChecks. A group's own settings override the cluster's, field by field.

use serde_json::{Value, json};

use super::object::object;
use crate::model::Desired;
use crate::render::data::{IntoValue, data};
use crate::spec::eksa::{HealthCheck, Provider, Spec, WorkerGroup, duration, or};

pub fn of_control_plane<P: Provider>(spec: &Spec<P>) -> Desired {
    let own = &spec.cluster.control_plane_configuration.machine_health_check;
    let fields = fields(spec, own, json!({ "cluster.x-k8s.io/control-plane": "" }), "100%");
    object(spec.names.control_plane_health_check(), fields)
}

pub fn of_deployment<P: Provider>(spec: &Spec<P>, group: &WorkerGroup, share: &str) -> Desired {
    let machines = data! { "cluster.x-k8s.io/deployment-name": spec.names.deployment(share).name };
    object(spec.names.health_check(share), fields(spec, &group.machine_health_check, machines, "40%"))
}

fn fields<P: Provider>(spec: &Spec<P>, own: &HealthCheck, labels: Value, default_limit: &str) -> Value {
    let shared = &spec.cluster.machine_health_check;
    let seconds = |own: &str, shared: &str, default: i32| {
        duration(or(own, shared)).map_or(default, |timeout| i32::try_from(timeout.as_secs()).unwrap_or(i32::MAX))
    };
    let unhealthy = seconds(&own.unhealthy_machine_timeout, &shared.unhealthy_machine_timeout, 300);
    let not_ready = |status: &str| data! { "type": "Ready", "status": status, "timeoutSeconds": unhealthy };
    let limit = own.max_unhealthy.as_ref().or(shared.max_unhealthy.as_ref());
    let limit = limit.map_or_else(|| default_limit.into(), IntoValue::into_value);
    data! {
        "spec": {
            "clusterName": spec.names.cluster,
            "selector": { "matchLabels": labels },
            "checks": {
                "nodeStartupTimeoutSeconds": seconds(&own.node_startup_timeout, &shared.node_startup_timeout, 600),
                "unhealthyNodeConditions": [not_ready("Unknown"), not_ready("False")],
            },
            "remediation": { "triggerIf": { "unhealthyLessThanOrEqualTo": limit } },
        },
    }
}
