use std::process::ExitCode;

use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use crate::model::API_VERSION;
use crate::spec::kubekit::KubeKitFile;
use crate::spec::{ClusterPatchSpec, FleetSpec, ReleaseSpec, eksa};

/// Print the JSON Schema of plumbline's, EKS Anywhere's and KubeKit's documents, for editors
#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args) -> anyhow::Result<ExitCode> {
    super::print_json(&schema())?;
    Ok(ExitCode::SUCCESS)
}

/// One schema for every file of a repository: each document gets the rules of its kind, and other kinds pass.
/// Draft 7 is what editors support best.
fn schema() -> Value {
    let mut generator = SchemaSettings::draft07().into_generator();
    let own = vec![
        ("Fleet", generator.subschema_for::<FleetSpec>()),
        ("Release", generator.subschema_for::<ReleaseSpec>()),
        ("ClusterPatch", generator.subschema_for::<ClusterPatchSpec>()),
    ];
    let mut rules = Vec::new();
    for (api_version, kinds) in [(API_VERSION, own), (eksa::API_VERSION, eksa::schemas(&mut generator))] {
        rules.extend(kinds.into_iter().map(|(kind, spec)| {
            let header = json!({"apiVersion": {"const": api_version}, "kind": {"const": kind}});
            json!({
                "if": {"type": "object", "properties": header, "required": ["apiVersion", "kind"]},
                "then": {"properties": {"spec": spec}, "required": ["spec"]},
            })
        }));
    }
    rules.push(json!({
        "if": {"type": "object", "properties": {"kind": {"const": "cluster"}}, "required": ["kind"]},
        "then": generator.subschema_for::<KubeKitFile>(),
    }));
    json!({
        "$schema": generator.settings().meta_schema.clone(),
        "title": "A document in a plumbline repository",
        "allOf": rules,
        "definitions": generator.take_definitions(true),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_reference_resolves() {
        let schema = schema();
        let text = schema.to_string();
        let targets: Vec<_> = text.split("\"$ref\":\"#").skip(1).filter_map(|rest| rest.split('"').next()).collect();
        assert!(targets.contains(&"/definitions/FleetSpec"));
        assert!(targets.iter().all(|target| schema.pointer(target).is_some()));
    }
}
