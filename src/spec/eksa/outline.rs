//! What the catalog needs of a cluster to group documents and find clashes, without validating or rendering it.

use super::{ClusterSpec, Names, Provider, REGISTRY_CREDENTIALS};
use crate::model::ObjectKey;
use crate::spec::yaml::{Document, KeyCase, Node};

/// A document that a Cluster names, in its own namespace.
pub struct Link<'a> {
    pub kind: &'a str,
    pub name: &'a str,
    /// The name's place in the Cluster.
    pub node: Node<'a>,
}

fn groups(cluster: &Document) -> impl Iterator<Item = Node<'_>> {
    cluster.root().at("/spec/workerNodeGroupConfigurations").into_iter().flat_map(Node::items)
}

/// The datacenter first, then machine and identity configs, some more than once. Works on a spec with errors too.
pub fn links(cluster: &Document) -> Vec<Link<'_>> {
    let single = [
        "/spec/datacenterRef",
        "/spec/controlPlaneConfiguration/machineGroupRef",
        "/spec/externalEtcdConfiguration/machineGroupRef",
    ];
    let references = single
        .into_iter()
        .filter_map(|pointer| cluster.root().at(pointer))
        .chain(groups(cluster).filter_map(|group| group.get("machineGroupRef")))
        .chain(cluster.root().at("/spec/identityProviderRefs").into_iter().flat_map(Node::items));
    let links = references.filter_map(|reference| {
        let node = reference.get("name")?;
        Some(Link { kind: reference.get("kind")?.text()?, name: node.text()?, node })
    });
    links.collect()
}

/// Each `kubernetesVersion` that the cluster uses, once.
pub fn minors(cluster: &Document) -> Vec<&str> {
    let of_groups = groups(cluster).filter_map(|group| group.get("kubernetesVersion")?.text());
    let mut minors: Vec<_> = cluster.text_at("/spec/kubernetesVersion").into_iter().chain(of_groups).collect();
    minors.sort_unstable();
    minors.dedup();
    minors
}

pub const ENDPOINT_POINTER: &str = "/spec/controlPlaneConfiguration/endpoint/host";

#[derive(Debug, Default)]
pub struct Outline {
    /// The control plane's host, at [`ENDPOINT_POINTER`]. Its port is 6443.
    pub endpoint: Option<String>,
    /// The Secrets that rendering reads.
    pub credentials: Vec<ObjectKey>,
    /// What rendering generates; templates under their first name.
    pub objects: Vec<ObjectKey>,
}

/// `namespace` is where generated objects go. A spec that cannot be read has only its endpoint and its Cluster.
pub fn outline(cluster: &Document, datacenter: Option<&Document>, namespace: &str) -> Outline {
    let names = Names { namespace, cluster: cluster.name() };
    let known = cluster
        .read_at::<ClusterSpec>("/spec", KeyCase::Any)
        .ok()
        .and_then(|spec| with_provider!(&spec.datacenter_ref.kind, P => outline_of::<P>(names, &spec, datacenter)));
    let outline = known.unwrap_or_else(|| Outline { objects: vec![names.root()], ..Outline::default() });
    Outline { endpoint: cluster.text_at(ENDPOINT_POINTER).map(str::to_owned), ..outline }
}

fn outline_of<P: Provider>(names: Names, spec: &ClusterSpec, datacenter: Option<&Document>) -> Outline {
    let datacenter = datacenter.and_then(|document| document.read_at("/spec", KeyCase::Any).ok()).unwrap_or_default();
    let logs_in = spec.registry_mirror_configuration.as_ref().is_some_and(|mirror| mirror.authenticate);
    let credentials = [P::credentials(&datacenter)].into_iter().chain(logs_in.then_some(REGISTRY_CREDENTIALS));
    let mut objects = names.of_cluster::<P>(spec, &datacenter);
    objects.extend(spec.groups().flat_map(|(group, _)| names.of_group::<P>(&datacenter, group)));
    // A clash within one cluster is for `read` to report, at the group that causes it.
    objects.sort_unstable();
    objects.dedup();
    let credentials = credentials.map(|name| ObjectKey::new("", "Secret", names.namespace, name)).collect();
    Outline { endpoint: None, credentials, objects }
}
