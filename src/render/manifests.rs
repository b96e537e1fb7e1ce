//! Units that are applied as written: Cluster API clusters, HyperShift clusters and shared manifests.

use std::collections::BTreeMap;

use base64::{Engine as _, engine::general_purpose::STANDARD};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::kinds::{CAPI, HYPERSHIFT};
use crate::model::{Desired, ObjectKey, Problem, Rendered, Secrets, check_label};
use crate::spec::yaml::{Document, Node};
use crate::spec::{Manifest, Unit, is_dns_label};

/// A unit of [`crate::spec::UnitKind::Manifests`]. The unit's own problems are the caller's to add.
pub fn render(unit: &Unit) -> Result<Rendered, Vec<Problem>> {
    let root = unit.manifests.iter().find(|manifest| manifest.document.is(&unit.root));
    let root = root.ok_or_else(|| vec![unit.root.problem_at("", "the document is not a manifest")])?;
    let mut rendered = Rendered::new(unit.id.clone(), ObjectKey::clone(&root.key));
    let mut problems = add(unit, &mut rendered).err().unwrap_or_default();
    match unit.decommission() {
        Ok(decommission) => rendered.decommission = decommission,
        Err(problem) => problems.push(problem),
    }
    if !problems.is_empty() {
        return Err(problems);
    }
    rendered.labels = unit.labels.clone();
    rendered.provider = provider(root);
    Ok(rendered)
}

/// Adds the unit's manifests to `rendered`. A generated cluster has those that name it.
pub fn add(unit: &Unit, rendered: &mut Rendered) -> Result<(), Vec<Problem>> {
    let mut problems = Vec::new();
    for manifest in &unit.manifests {
        match desired(manifest, &mut rendered.secrets) {
            Ok(object) => rendered.objects.push(object),
            Err(more) => problems.extend(more),
        }
    }
    if problems.is_empty() { Ok(()) } else { Err(problems) }
}

/// One manifest as it is applied. A Secret has only `data`, and its values are added to `secrets`.
pub fn desired(manifest: &Manifest, secrets: &mut Secrets) -> Result<Desired, Vec<Problem>> {
    let Manifest { key, document } = manifest;
    let mut body = manifest.body();
    if key.group == HYPERSHIFT
        && let Some(Value::Object(aws)) = body.pointer_mut("/spec/platform/aws")
    {
        // An empty list would claim the tag that HyperShift's operator adds.
        aws.retain(|field, value| field != "resourceTags" || value.as_array().is_none_or(|tags| !tags.is_empty()));
    }
    let mut problems = check_metadata(document);
    if problems.is_empty() {
        problems.extend(check_identity(manifest));
    }
    if key.is("", "Secret") {
        match secret_data(document) {
            Ok(data) => set_data(&mut body, data),
            Err(more) => problems.extend(more),
        }
        secrets.add_secret(&body);
    }
    let Some(mut object) = Desired::new(body).filter(|object| object.key == **key) else {
        return Err(vec![document.problem_at("", "apiVersion, kind, metadata and name must be in this letter case")]);
    };
    object.sensitive = document.is_sensitive();
    let is_pool = key.is(CAPI, "MachineDeployment") || key.is(CAPI, "MachinePool") || key.is(HYPERSHIFT, "NodePool");
    object.pool = is_pool.then(|| key.name.clone());
    if problems.is_empty() { Ok(object) } else { Err(problems) }
}

fn provider(root: &Manifest) -> String {
    let infrastructure = root.document.text_at("/spec/infrastructureRef/kind");
    match (root.key.group.as_str(), root.key.kind.as_str(), infrastructure) {
        (HYPERSHIFT, "HostedCluster" | "HostedControlPlane", _) => "hypershift".into(),
        (CAPI, "Cluster", Some(kind)) => kind.trim_end_matches("Cluster").to_lowercase(),
        // Only its ClusterClass knows.
        (CAPI, "Cluster", None) => "cluster-api".into(),
        _ => String::new(),
    }
}

/// `${VAR}` is text, as in a boot script, except where it can only be a variable that nobody substituted.
fn check_metadata(document: &Document) -> Vec<Problem> {
    const IDENTIFYING: [&str; 6] = [
        "/metadata/name",
        "/metadata/namespace",
        "/spec/clusterName",
        "/spec/version",
        "/spec/template/spec/version",
        "/spec/topology/version",
    ];
    let root = document.root();
    let variable = |node: Node<'_>, text: &str| {
        let start = text.find("${")?;
        let variable = text.get(start..)?.split_inclusive('}').next().filter(|_| !document.is_sensitive());
        let message = format!("{} has not been substituted", variable.unwrap_or("a variable"));
        Some(document.problem_on(node, message))
    };
    let identifying = IDENTIFYING.iter().filter_map(|pointer| root.at(pointer));
    let mut problems: Vec<_> = identifying.filter_map(|node| variable(node, node.text()?)).collect();
    let labels = ["/metadata/labels", "/spec/template/metadata/labels"].map(|pointer| root.at(pointer));
    for (key, node) in labels.into_iter().flatten().flat_map(Node::entries) {
        let value = node.text().unwrap_or_default();
        let invalid = || check_label(key, value).err().filter(|_| !is_still_encrypted(document, value));
        let invalid = || invalid().map(|message| document.problem_on(node, message));
        problems.extend(variable(node, key).or_else(|| variable(node, value)).or_else(invalid));
    }
    problems
}

/// The name and namespace become part of a URL. The server knows each kind's stricter rules.
fn check_identity(Manifest { key, document }: &Manifest) -> Option<Problem> {
    // Only roles and their bindings may have spaces and other scripts in their names.
    let is_free = key.group == "rbac.authorization.k8s.io";
    let is_allowed = |c: char| !matches!(c, '/' | '%') && if is_free { !c.is_control() } else { c.is_ascii_graphic() };
    if key.name.len() > 253 || !key.name.chars().all(is_allowed) || matches!(key.name.as_str(), "." | "..") {
        return Some(document.problem_at("/metadata/name", format!("not a valid name for a {}", key.kind)));
    }
    let is_valid = key.namespace.is_empty() || is_dns_label(&key.namespace);
    (!is_valid).then(|| document.problem_at("/metadata/namespace", "not a valid namespace"))
}

/// A Secret is checked here, since the server's refusal would echo its values.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[expect(dead_code, reason = "some fields are only checked")]
struct Secret {
    api_version: String,
    kind: String,
    metadata: Map<String, Value>,
    r#type: Option<String>,
    immutable: Option<bool>,
    #[serde(default)]
    data: BTreeMap<String, String>,
    #[serde(default)]
    string_data: BTreeMap<String, String>,
}

/// As the server would store it: `stringData` wins over `data`.
fn secret_data(document: &Document) -> Result<Map<String, Value>, Vec<Problem>> {
    let secret: Secret = document.read()?;
    let (mut data, mut problems) = (Map::new(), Vec::new());
    for (key, given) in secret.data {
        let encoded = given.replace(['\r', '\n'], "");
        if is_still_encrypted(document, &given) {
            data.insert(key, STANDARD.encode(given).into());
        } else if STANDARD.decode(&encoded).is_ok() {
            data.insert(key, encoded.into());
        } else {
            let message = format!("{key:?} in data is not base64; plain text belongs in stringData");
            problems.push(document.problem_at(&format!("/data/{key}"), message));
        }
    }
    data.extend(secret.string_data.into_iter().map(|(key, text)| (key, STANDARD.encode(text).into())));
    if problems.is_empty() { Ok(data) } else { Err(problems) }
}

fn set_data(secret: &mut Value, data: Map<String, Value>) {
    if let Some(fields) = secret.as_object_mut() {
        fields.retain(|field, _| field != "data" && field != "stringData");
        fields.extend((!data.is_empty()).then(|| ("data".to_owned(), data.into())));
    }
}

/// Offline commands have no keys, and leave SOPS values as they are.
fn is_still_encrypted(document: &Document, value: &str) -> bool {
    document.is_sensitive() && value.starts_with("ENC[")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::{FileChange, FileContent};
    use crate::spec::Catalog;

    fn rendered(text: &str) -> Result<Rendered, Vec<String>> {
        let file = FileChange { path: "a.yaml".into(), content: FileContent::Text(text.to_owned().into()) };
        let catalog = Catalog::of(Default::default(), vec![file]);
        let unit = catalog.unit(catalog.ids().next().unwrap()).unwrap();
        render(&unit).map_err(|problems| problems.iter().map(Problem::to_string).collect())
    }

    const SECRET: &str = "apiVersion: v1\nkind: Secret\nmetadata: {name: s}\n";

    fn cluster(metadata: &str) -> String {
        format!(
            "apiVersion: cluster.x-k8s.io/v1beta2\nkind: Cluster\nmetadata: {metadata}\nspec:\n  \
             infrastructureRef: {{apiGroup: infrastructure.cluster.x-k8s.io, kind: VSphereCluster, name: a}}\n"
        )
    }

    #[test]
    fn string_data_is_folded_into_data_and_masked() {
        let secret = format!("{SECRET}data:\n  a: b2xk\n  b: |\n    aHVu\n    dGVy\nstringData: {{a: 0012345}}");
        let rendered = rendered(&secret).unwrap();
        let metadata = json!({"name": "s", "namespace": "default"});
        let data = json!({"a": "MDAxMjM0NQ==", "b": "aHVudGVy"});
        assert_eq!(
            rendered.objects[0].body,
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data})
        );
        assert_eq!(rendered.secrets.mask_text("0012345 hunter"), "(masked) (masked)");
    }

    #[test]
    fn s1_a_faulty_secret_is_refused_without_its_value() {
        let faults =
            ["stringData: {a: [marker]}", "stringData: marker", "data: {a: marker!}", "strngData: {a: marker}"];
        for fault in faults {
            let problems = rendered(&format!("{SECRET}{fault}")).unwrap_err().concat();
            assert!(problems.starts_with("a.yaml:4:") && !problems.contains("marker"), "{problems}");
        }
    }

    #[test]
    fn a_variable_is_an_error_in_a_name_label_or_version_and_text_elsewhere() {
        let text = cluster("{name: 'a-${NAME}', labels: {env: '${ENV:=dev}'}}") + "  topology: {version: '${VERSION}'}";
        let expected = ["a.yaml:3:18: ${NAME}", "a.yaml:6:23: ${VERSION}", "a.yaml:3:45: ${ENV:=dev}"];
        assert_eq!(rendered(&text).unwrap_err(), expected.map(|start| format!("{start} has not been substituted")));
        let kept = rendered(&cluster("{name: a, annotations: {script: 'echo ${HOME}'}}")).unwrap();
        assert_eq!(kept.objects[0].body["metadata"]["annotations"]["script"], "echo ${HOME}");
        assert_eq!(kept.provider, "vsphere");
    }

    #[test]
    fn a_name_that_no_server_takes_is_refused() {
        for metadata in ["{name: ../a}", "{name: 'a b'}", "{name: Zoë}", "{name: a, namespace: b/c}"] {
            assert!(rendered(&cluster(metadata)).unwrap_err()[0].contains("not a valid name"), "{metadata}");
        }
    }

    #[test]
    fn only_its_own_name_decommissions_a_cluster() {
        let annotated =
            |name| rendered(&cluster(&format!("{{name: a, annotations: {{plumbline.dev/decommission: {name}}}}}")));
        assert!(annotated("a").unwrap().decommission);
        assert!(!rendered(&cluster("{name: a}")).unwrap().decommission);
        for other in ["b", "true", "''"] {
            assert!(annotated(other).unwrap_err()[0].contains("must be this cluster's own name"));
        }
    }

    #[test]
    fn what_kubectl_prints_reads_like_the_clean_document() {
        let printed = "
apiVersion: v1
kind: List
items:
- apiVersion: v1
  kind: ConfigMap
  metadata:
    name: c
    namespace: default
    uid: '1'
    resourceVersion: '7'
    creationTimestamp: 2026-01-01T00:00:00Z
    finalizers: [example.com/hold]
    ownerReferences: [{kind: Cluster, name: a, uid: '2'}]
    labels: {plumbline.dev/instance: default}
    annotations: {kubectl.kubernetes.io/last-applied-configuration: '{}', plumbline.dev/base: x}
  data: {a: b}
  status: {}";
        let clean = "{apiVersion: v1, kind: ConfigMap, metadata: {name: c}, data: {a: b}}";
        assert_eq!(rendered(printed).unwrap().objects[0].body, rendered(clean).unwrap().objects[0].body);
    }
}
