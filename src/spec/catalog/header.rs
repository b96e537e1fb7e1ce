//! Slips in `apiVersion` and `kind`. With one, a cluster would seem to have left git, or a Secret would be shown.

use crate::kinds::{CAPI, EKS_ANYWHERE, HYPERSHIFT};
use crate::model::{Problem, group_of};
use crate::spec::suggestion;
use crate::spec::yaml::Document;

pub(super) const PLUMBLINE: &str = "plumbline.dev";

pub(super) fn check_api_version(document: &Document) -> Result<(), Problem> {
    let api_version = document.api_version();
    let (group, version) = api_version.split_once('/').unwrap_or((api_version, ""));
    let is_slip_of = |known: &&str| {
        *known != group && known.len().abs_diff(group.len()) <= 2 && strsim::osa_distance(known, group) <= 2
    };
    let message = match [PLUMBLINE, EKS_ANYWHERE].into_iter().find(is_slip_of) {
        Some(likely) => format!("unknown API group {group:?}; did you mean {likely:?}?"),
        None if version.is_empty() && api_version != "v1" => "apiVersion must be GROUP/VERSION, or v1".to_owned(),
        None => return Ok(()),
    };
    Err(document.problem_at("/apiVersion", message))
}

pub(super) fn check_kind(document: &Document) -> Result<(), Problem> {
    let kind = document.kind();
    let known: &[&str] = match group_of(document.api_version()) {
        "" => &["Secret", "ConfigMap", "Namespace"],
        CAPI => &["Cluster", "ClusterClass", "MachineDeployment", "MachineHealthCheck"],
        HYPERSHIFT => &["HostedCluster", "HostedControlPlane", "NodePool"],
        EKS_ANYWHERE => &["Cluster"],
        _ => &[],
    };
    let likely = suggestion(kind, known.iter().copied());
    let is_word = kind.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    if known.contains(&kind) || (is_word && likely.is_empty()) {
        return Ok(());
    }
    Err(document.problem_at("/kind", format!("unknown kind {kind:?}{likely}")))
}
