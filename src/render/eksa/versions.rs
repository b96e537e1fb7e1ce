//! What a cluster's Kubernetes minor versions mean: by a Release, else by EKS Anywhere's Bundles and EKS Distro's
//! releases, each from git or else from the management cluster.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;

use super::KNOWN_AT_SYNC;
use super::provider::Infrastructure;
use crate::model::{Input, LiveInputs, ObjectType, Problem};
use crate::render::data::data;
use crate::spec::eksa::{API_VERSION, ClusterSpec, Minor, Spec, WorkerGroup, eksa_version, or};
use crate::spec::{Release, Unit};

const DISTRO_API_VERSION: &str = "distro.eks.amazonaws.com/v1alpha1";
/// Where EKS Anywhere keeps its release objects, wherever plumbline puts clusters.
const RELEASE_NAMESPACE: &str = "eksa-system";
/// Earlier releases leave it to etcdadm where etcd is downloaded from.
const FIRST_WITH_ETCD_URL: semver::Version = semver::Version::new(0, 19, 0);

/// Empty where kubeadm or etcdadm decides, or nothing needs it.
#[derive(Clone, Default)]
pub struct Distribution {
    pub kubernetes: String,
    pub image_repository: String,
    pub core_dns: String,
    pub etcd: String,
    pub etcd_version: String,
    pub etcd_url: String,
    pub pause: String,
}

#[derive(Clone, Default)]
pub struct Images {
    pub kube_vip: String,
    pub cloud_controller: String,
    pub bottlerocket_bootstrap: String,
    pub second_network: String,
}

#[derive(Clone, Default)]
pub struct Versions {
    pub minor: Minor,
    pub distribution: Distribution,
    pub images: Images,
    /// Where git's own say ends: the name that it gives to the first live document. Null if all came from git.
    pub live_source: Value,
    pub images_are_live: bool,
}

pub struct Resolved {
    pub control_plane: Versions,
    others: BTreeMap<String, Versions>,
}

impl Resolved {
    pub fn of_group(&self, group: &WorkerGroup) -> &Versions {
        self.others.get(&group.kubernetes_version).unwrap_or(&self.control_plane)
    }
}

/// An image's name and tag.
pub fn split_tag(image: &str) -> (&str, &str) {
    let name_start = image.rfind('/').unwrap_or_default();
    let colon = image.match_indices(':').map(|(index, _)| index).find(|index| *index >= name_start);
    colon.map_or((image, ""), |colon| (&image[..colon], &image[colon + 1..]))
}

/// What kubeadm calls an image's repository: all before its last path element.
pub fn repository(image: &str) -> &str {
    let (name, _) = split_tag(image);
    name.rsplit_once('/').map_or(name, |(repository, _)| repository)
}

/// `None` if there is an error among `problems`.
pub fn resolve<P: Infrastructure>(
    unit: &Unit,
    spec: &Spec<P>,
    live: &dyn LiveInputs,
    problems: &mut Vec<Problem>,
) -> Option<Resolved> {
    let cluster = &spec.cluster;
    let mut machines = spec.workers.iter().chain([&spec.control_plane]);
    let has_bottlerocket = machines.any(|machine| P::host(machine).is_bottlerocket());
    let has_second_network =
        spec.workers.iter().any(|machine| P::has_second_network(machine) && P::host(machine).is_bottlerocket());

    let mut uses_bundles = false;
    let mut resolve = |minor: &str, pointer: &str| {
        let lookup = Lookup { unit, cluster, live, minor, pointer, has_bottlerocket, has_second_network };
        let found = match unit.release(minor).filter(|_| !has_bottlerocket) {
            Some(release) => from_release::<P>(release, minor == cluster.kubernetes_version),
            None => {
                uses_bundles = true;
                lookup.in_bundles::<P>(problems)
            }
        };
        let minor = Minor::parse(minor).unwrap_or_default();
        found.map(|versions| Versions { minor, ..versions }).map_err(|problem| problems.push(problem)).ok()
    };
    let control_plane = resolve(&cluster.kubernetes_version, "/spec/kubernetesVersion");
    let mut others = BTreeMap::new();
    for (index, (_, group)) in cluster.groups().enumerate() {
        let minor = cluster.minor_of(group);
        if minor != cluster.kubernetes_version && !others.contains_key(minor) {
            let pointer = format!("/spec/workerNodeGroupConfigurations/{index}/kubernetesVersion");
            others.insert(minor.to_owned(), resolve(minor, &pointer));
        }
    }
    for (field, is_given) in
        [("eksaVersion", !cluster.eksa_version.is_empty()), ("bundlesRef", cluster.bundles_ref.is_some())]
    {
        if is_given && !uses_bundles {
            let message = format!("spec.{field} has no effect: a Release gives this cluster's versions");
            problems.push(unit.root.problem_at(&format!("/spec/{field}"), message).into_warning());
        }
    }
    let others = others.into_iter().map(|(minor, versions)| Some((minor, versions?))).collect::<Option<_>>()?;
    Some(Resolved { control_plane: control_plane?, others })
}

fn from_release<P: Infrastructure>(release: &Release, is_for_control_plane: bool) -> Result<Versions, Problem> {
    let spec = &release.spec;
    let cloud_controller = P::cloud_controller(&spec.cloud_controllers).unwrap_or_default().to_owned();
    if cloud_controller.is_empty() && is_for_control_plane {
        let message = format!("this Release needs an image in cloudControllers.{}", P::NAME);
        return Err(release.document.problem_at("/spec/cloudControllers", message));
    }
    let etcd = spec.etcd.clone().unwrap_or_default();
    let etcd_version = split_tag(&etcd).1.trim_start_matches('v').split(['-', '@']).next().unwrap_or_default();
    Ok(Versions {
        distribution: Distribution {
            kubernetes: format!("v{}", spec.kubernetes.trim_start_matches('v')),
            image_repository: spec.image_repository.clone().unwrap_or_default(),
            core_dns: spec.core_dns.clone().unwrap_or_default(),
            etcd_version: etcd_version.into(),
            etcd,
            ..Distribution::default()
        },
        images: Images { kube_vip: spec.kube_vip.clone(), cloud_controller, ..Images::default() },
        ..Versions::default()
    })
}

/// The search for one minor version in EKS Anywhere's documents. It indexes into them and copies only what it needs.
struct Lookup<'a> {
    unit: &'a Unit,
    cluster: &'a ClusterSpec,
    live: &'a dyn LiveInputs,
    minor: &'a str,
    pointer: &'a str,
    has_bottlerocket: bool,
    has_second_network: bool,
}

/// A Cluster's `eksaVersion`, or else its `bundlesRef`.
struct Pin {
    eksa_version: String,
    bundles: (String, String),
}

impl Pin {
    fn of(spec: &Value) -> Option<Self> {
        let pin = Self { eksa_version: text(&spec["eksaVersion"]).into(), bundles: bundles_name(spec) };
        (!pin.eksa_version.is_empty() || !pin.bundles.1.is_empty()).then_some(pin)
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn entries(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// The namespace and name in `bundlesRef`.
fn bundles_name(spec: &Value) -> (String, String) {
    let reference = &spec["bundlesRef"];
    (or(text(&reference["namespace"]), RELEASE_NAMESPACE).into(), text(&reference["name"]).into())
}

impl Lookup<'_> {
    fn problem(&self, reason: &str) -> Problem {
        let minor = self.minor;
        let message = match self.has_bottlerocket {
            true => format!("Bottlerocket takes Kubernetes {minor} from EKS Anywhere's Bundles, but {reason}"),
            false => format!("no Release in git gives Kubernetes {minor} to this cluster, and {reason}"),
        };
        self.unit.root.problem_at(self.pointer, message)
    }

    /// A document from git, else live, else `None` if there is no cluster to ask. Going live is noted in `versions`.
    fn document(
        &self,
        object_type: ObjectType,
        (namespace, name): (&str, &str),
        versions: &mut Versions,
    ) -> Result<Option<Arc<Value>>, Problem> {
        if let Some(bundle) = self.unit.bundle(object_type.group(), &object_type.kind, name) {
            return Ok(Some(bundle.value().clone()));
        }
        if versions.live_source.is_null() {
            versions.live_source =
                data! { "kind": &object_type.kind, "namespace": namespace, "name": name, "minor": self.minor };
        }
        let missing = |fault| Err(self.problem(&format!("{} {namespace}/{name} {fault}", object_type.kind)));
        match self.live.get(&object_type, namespace, name) {
            Input::Present(document) => Ok(Some(document)),
            Input::Offline => Ok(None),
            Input::Pending => missing("has not been read yet"),
            Input::Absent => missing("is neither in git nor on the management cluster"),
        }
    }

    /// EKS Anywhere writes the management cluster's version into a live Cluster whose spec has none.
    fn inherited_pin(&self, warnings: &mut Vec<Problem>) -> Result<Option<Pin>, Problem> {
        const NO_PIN: &str = "the spec has no eksaVersion or bundlesRef";
        let manager = &self.cluster.management_cluster.name;
        if manager.is_empty() || (!self.unit.releases.is_empty() && !self.has_bottlerocket) {
            return Err(self.problem(NO_PIN));
        }
        let namespace = self.unit.root.text_at("/metadata/namespace").unwrap_or("default");
        for name in [self.unit.root.name(), manager] {
            match self.live.get(&ObjectType::new(API_VERSION, "Cluster"), namespace, name) {
                Input::Present(cluster) => match Pin::of(&cluster["spec"]) {
                    None => {}
                    pin => return Ok(pin),
                },
                Input::Absent => {}
                Input::Pending => return Err(self.problem("EKS Anywhere's live Cluster has not been read yet")),
                Input::Offline => {
                    let reason = format!("{NO_PIN}: a sync takes them from EKS Anywhere's live Cluster, or fails");
                    warnings.push(self.problem(&reason).into_warning());
                    return Ok(None);
                }
            }
        }
        Err(self.problem(&format!("{NO_PIN}, nor has a live EKS Anywhere Cluster")))
    }

    fn in_bundles<P: Infrastructure>(&self, warnings: &mut Vec<Problem>) -> Result<Versions, Problem> {
        let mut versions = Versions::default();
        let own = data! { "eksaVersion": &self.cluster.eksa_version, "bundlesRef": &self.cluster.bundles_ref };
        let pin = match Pin::of(&own) {
            None => {
                versions.live_source = data! { "minor": self.minor };
                self.inherited_pin(warnings)?
            }
            pin => pin,
        };
        let Some(Pin { eksa_version: release, mut bundles }) = pin else { return Ok(self.unknown(versions)) };
        if !release.is_empty() {
            let name = format!("eksa-{}", release.replace('.', "-").replace('+', "-plus-"));
            match self.document(
                ObjectType::new(API_VERSION, "EKSARelease"),
                (RELEASE_NAMESPACE, &name),
                &mut versions,
            )? {
                Some(release) => bundles = bundles_name(&release["spec"]),
                None => return Ok(self.unknown(versions)),
            }
        }

        let (namespace, name) = &bundles;
        let Some(all) = self.document(ObjectType::new(API_VERSION, "Bundles"), (namespace, name), &mut versions)?
        else {
            return Ok(self.unknown(versions));
        };
        let offered = || entries(&all["spec"]["versionsBundles"]);
        let bundle = offered().find(|bundle| bundle["kubeVersion"] == self.minor).ok_or_else(|| {
            let offered: Vec<_> = offered().map(|bundle| text(&bundle["kubeVersion"])).collect();
            self.problem(&format!("Bundles {name} has only {}", offered.join(", ")))
        })?;
        let image = |pointer: &str, is_needed: bool| match bundle.pointer(pointer).map_or("", text) {
            "" if is_needed => Err(self.problem(&format!("Bundles {name} lacks {pointer} for it"))),
            image => Ok(image.to_owned()),
        };
        versions.images_are_live = !versions.live_source.is_null();
        versions.images = Images {
            kube_vip: image(P::BUNDLE_IMAGES[0], true)?,
            cloud_controller: image(P::BUNDLE_IMAGES[1], true)?,
            bottlerocket_bootstrap: image("/bottlerocketHostContainers/kubeadmBootstrap/uri", self.has_bottlerocket)?,
            second_network: image(
                "/bottlerocketBootstrapContainers/multiNetworkBootstrap/uri",
                self.has_second_network,
            )?,
        };

        let name = image("/eksD/name", true)?;
        let distro =
            self.document(ObjectType::new(DISTRO_API_VERSION, "Release"), (RELEASE_NAMESPACE, &name), &mut versions)?;
        versions.distribution = match distro {
            Some(distro) => self.distribution(&name, &distro)?,
            None => self.unknown_distribution(&versions),
        };
        if eksa_version(&release).is_none_or(|release| release < FIRST_WITH_ETCD_URL) {
            versions.distribution.etcd_url.clear();
        }
        Ok(versions)
    }

    fn distribution(&self, name: &str, release: &Value) -> Result<Distribution, Problem> {
        let components = || entries(&release["status"]["components"]);
        let image = |asset: &str| {
            let found = components().flat_map(|component| entries(&component["assets"])).find(|a| a["name"] == asset);
            let uri = found.and_then(|asset| asset["image"]["uri"].as_str());
            uri.ok_or_else(|| self.problem(&format!("the status of EKS Distro's Release {name} lacks {asset}")))
        };
        let api_server = image("kube-apiserver-image")?;
        let etcd = components().find(|component| component["name"] == "etcd").unwrap_or(&Value::Null);
        let archive = entries(&etcd["assets"]).filter(|asset| asset["arch"][0] == "amd64");
        Ok(Distribution {
            kubernetes: split_tag(api_server).1.into(),
            image_repository: repository(api_server).into(),
            core_dns: image("coredns-image")?.into(),
            etcd: image("etcd-image")?.into(),
            etcd_version: text(&etcd["gitTag"]).trim_start_matches('v').into(),
            etcd_url: archive.filter_map(|asset| asset["archive"]["uri"].as_str()).last().unwrap_or_default().into(),
            pause: image("pause-image")?.into(),
        })
    }

    fn unknown(&self, versions: Versions) -> Versions {
        let image = || format!("{KNOWN_AT_SYNC}:{KNOWN_AT_SYNC}");
        Versions {
            distribution: self.unknown_distribution(&versions),
            images: Images {
                kube_vip: KNOWN_AT_SYNC.into(),
                cloud_controller: KNOWN_AT_SYNC.into(),
                bottlerocket_bootstrap: image(),
                second_network: image(),
            },
            images_are_live: true,
            ..versions
        }
    }

    /// The version stays a valid one that names its source, so that an offline plan still shows an upgrade.
    fn unknown_distribution(&self, versions: &Versions) -> Distribution {
        let image = || format!("{KNOWN_AT_SYNC}:{KNOWN_AT_SYNC}");
        let source = text(&versions.live_source["name"]).replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        Distribution {
            kubernetes: format!("v{}.0-known-at-sync-{source}", self.minor).trim_end_matches('-').into(),
            image_repository: KNOWN_AT_SYNC.into(),
            core_dns: image(),
            etcd: image(),
            etcd_version: KNOWN_AT_SYNC.into(),
            etcd_url: KNOWN_AT_SYNC.into(),
            pause: image(),
        }
    }
}
