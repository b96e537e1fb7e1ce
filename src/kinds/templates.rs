//! Where Cluster API objects name their templates, in v1beta1 and v1beta2.

use serde_json::Value;

use super::{CAPI, CAPI_CONTROL_PLANE, CAPI_ETCD};
use crate::model::{FieldPath, ObjectKey, Segment, group_of};

#[derive(Clone, Debug, PartialEq)]
pub struct TemplateRef {
    /// The reference's `name` field in the holder.
    pub path: FieldPath,
    pub target: ObjectKey,
}

/// Templates are never changed in place, but created again under a new name.
pub fn is_template(key: &ObjectKey) -> bool {
    key.kind.ends_with("Template") && key.group.ends_with(CAPI)
}

/// Paths below `spec`; `*` is each entry of a list keyed by `name` or `class`.
fn reference_paths(holder: &ObjectKey) -> &'static [&'static str] {
    match (holder.group.as_str(), holder.kind.as_str()) {
        (CAPI, "MachineDeployment" | "MachineSet") => {
            &["template.spec.infrastructureRef", "template.spec.bootstrap.configRef"]
        }
        (CAPI, "MachineHealthCheck") => &["remediationTemplate", "remediation.templateRef"],
        (CAPI, "Cluster") => &[
            "topology.controlPlane.machineHealthCheck.remediationTemplate",
            "topology.controlPlane.healthCheck.remediation.templateRef",
            "topology.workers.machineDeployments.*.machineHealthCheck.remediationTemplate",
            "topology.workers.machineDeployments.*.healthCheck.remediation.templateRef",
        ],
        (CAPI, "ClusterClass") => &[
            "infrastructure.ref",
            "infrastructure.templateRef",
            "controlPlane.ref",
            "controlPlane.templateRef",
            "controlPlane.machineInfrastructure.ref",
            "controlPlane.machineInfrastructure.templateRef",
            "controlPlane.machineHealthCheck.remediationTemplate",
            "controlPlane.healthCheck.remediation.templateRef",
            "workers.machineDeployments.*.template.bootstrap.ref",
            "workers.machineDeployments.*.template.infrastructure.ref",
            "workers.machineDeployments.*.bootstrap.templateRef",
            "workers.machineDeployments.*.infrastructure.templateRef",
            "workers.machineDeployments.*.machineHealthCheck.remediationTemplate",
            "workers.machineDeployments.*.healthCheck.remediation.templateRef",
            "workers.machinePools.*.template.bootstrap.ref",
            "workers.machinePools.*.template.infrastructure.ref",
            "workers.machinePools.*.bootstrap.templateRef",
            "workers.machinePools.*.infrastructure.templateRef",
        ],
        (CAPI_ETCD, "EtcdadmCluster") => &["infrastructureTemplate"],
        (CAPI_CONTROL_PLANE, kind) if kind.ends_with("ControlPlane") => &[
            "machineTemplate.infrastructureRef",
            "machineTemplate.spec.infrastructureRef",
            "infrastructureRef",
            "infrastructureTemplate",
        ],
        _ => &[],
    }
}

/// Every template that `object`, whose key is `holder`, names.
pub fn template_refs(holder: &ObjectKey, object: &Value) -> Vec<TemplateRef> {
    let mut found = Vec::new();
    for pattern in reference_paths(holder) {
        collect(holder, &object["spec"], FieldPath::fields(&["spec"]), pattern, &mut found);
    }
    found
}

fn collect(holder: &ObjectKey, value: &Value, path: FieldPath, pattern: &str, found: &mut Vec<TemplateRef>) {
    let (step, rest) = pattern.split_once('.').unwrap_or((pattern, ""));
    match step {
        "" => {
            let target = reference_target(&holder.namespace, value).filter(is_template);
            found.extend(target.map(|target| TemplateRef { path: path.field("name"), target }));
        }
        "*" => {
            for entry in value.as_array().into_iter().flatten() {
                let key = ["name", "class"].into_iter().find_map(|field| Some((field, entry[field].as_str()?)));
                if let Some((field, name)) = key {
                    collect(holder, entry, path.clone().with(Segment::entry(field, name)), rest, found);
                }
            }
        }
        field => {
            if let Some(child) = value.get(field) {
                collect(holder, child, path.field(field), rest, found);
            }
        }
    }
}

/// The object that a reference with a `kind` and a `name` means, seen from `namespace`.
pub fn reference_target(namespace: &str, reference: &Value) -> Option<ObjectKey> {
    let group = reference["apiGroup"].as_str().or_else(|| reference["apiVersion"].as_str().map(group_of));
    let namespace = reference["namespace"].as_str().filter(|given| !given.is_empty()).unwrap_or(namespace);
    Some(ObjectKey::new(group.unwrap_or_default(), reference["kind"].as_str()?, namespace, reference["name"].as_str()?))
}
