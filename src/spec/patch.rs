//! The `ClusterPatch` document: a change to generated objects.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::envelope::{Checks, read_spec};
use super::yaml::Document;
use crate::model::{Problem, Selector};

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ClusterPatchSpec {
    /// The clusters to patch, by their labels; `{}` is all of them.
    pub selector: Option<Selector>,
    /// The one cluster to patch, in place of `selector`.
    pub cluster_name: Option<String>,
    pub target: PatchTarget,
    /// A merge patch, in which files merge by path, and flags and users by name.
    pub merge: Option<Map<String, Value>>,
    /// RFC 6902 operations, in place of `merge`.
    pub json: Option<Vec<Value>>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PatchTarget {
    pub kind: String,
    /// Only the objects of this worker group.
    pub pool: Option<String>,
}

/// Has exactly one of `merge` and `json`.
#[derive(Clone, Debug)]
pub struct ClusterPatch {
    pub spec: ClusterPatchSpec,
    pub document: Document,
}

impl ClusterPatch {
    pub fn read(document: &Document) -> Result<Self, Vec<Problem>> {
        let spec: ClusterPatchSpec = read_spec(document)?;
        let mut checks = Checks::of(document);
        let message = "give either clusterName or selector; `selector: {}` selects every cluster";
        checks.require(spec.selector.is_some() != spec.cluster_name.is_some(), "/spec", message);
        checks.require(spec.merge.is_some() != spec.json.is_some(), "/spec", "give either merge or json");
        spec.selector.iter().for_each(|selector| checks.selector("/spec/selector", selector));
        for (index, operation) in spec.json.iter().flatten().enumerate() {
            let is_operation = json_patch::PatchOperation::deserialize(operation).is_ok();
            let message = "not an RFC 6902 operation, such as {op: add, path: /spec/paused, value: true}";
            checks.require(is_operation, &format!("/spec/json/{index}"), message);
        }
        checks.finish(Self { spec, document: document.clone() })
    }
}
