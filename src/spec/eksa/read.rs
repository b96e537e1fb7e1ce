//! Reads one cluster's documents into a [`Spec`], and finds every problem in them in one pass.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::check::At;
use super::host::check_bottlerocket_kubelet;
use super::*;
use crate::model::Problem;
use crate::spec::yaml::{Document, KeyCase};
use crate::spec::{Unit, suggestion};

/// A MachineDeployment's name is also the value of a label.
const LONGEST_DEPLOYMENT_NAME: usize = 63;

/// A cluster's spec without errors.
pub struct Spec<'a, P: Provider> {
    pub names: Names<'a>,
    pub cluster: ClusterSpec,
    pub datacenter: P::Datacenter,
    pub control_plane: P::Machine,
    /// Present if and only if etcd is external.
    pub etcd: Option<P::Machine>,
    /// In the order of `cluster.groups()`.
    pub workers: Vec<P::Machine>,
    pub oidc: Option<Oidc>,
    pub warnings: Vec<Problem>,
}

/// The kind of the datacenter, which says whose cluster it is.
pub fn datacenter_kind(cluster: &Document) -> &str {
    cluster.text_at("/spec/datacenterRef/kind").unwrap_or_default()
}

/// The error for a cluster whose datacenter kind is no supported provider's.
pub fn unsupported(cluster: &Document) -> Problem {
    let supported = [Nutanix::DATACENTER_KIND, VSphere::DATACENTER_KIND];
    let kind = datacenter_kind(cluster);
    let message = match kind.strip_suffix("DatacenterConfig") {
        Some(provider @ ("Tinkerbell" | "CloudStack" | "Snow" | "Docker")) => format!(
            "{provider} clusters are not supported: plumbline renders EKS Anywhere specs for Nutanix and vSphere, and \
             takes plain Cluster API manifests for any provider"
        ),
        _ => format!("spec.datacenterRef.kind must be {}{}", supported.join(" or "), suggestion(kind, supported)),
    };
    cluster.problem_at("/spec/datacenterRef/kind", message)
}

/// On failure, the warnings are among the problems. A reference that leads nowhere is among the unit's own instead.
pub fn read<P: Provider>(unit: &Unit) -> Result<Spec<'_, P>, Vec<Problem>> {
    let reader = Reader { unit, problems: RefCell::default() };
    let spec = reader.cluster::<P>();
    let mut problems = reader.problems.take();
    // A machine config is checked once for each use.
    problems.sort();
    problems.dedup();
    match spec {
        Some(spec) if !problems.iter().any(Problem::is_error) => Ok(Spec { warnings: problems, ..spec }),
        _ => Err(problems),
    }
}

struct Reader<'a> {
    unit: &'a Unit,
    problems: RefCell<Vec<Problem>>,
}

impl<'a> Reader<'a> {
    fn at<'r>(&'r self, document: &'r Document) -> At<'r> {
        At::new(document, "spec", &self.problems)
    }

    fn typed<T: DeserializeOwned + JsonSchema + 'static>(&self, document: &Document) -> Option<T> {
        let known = ["apiVersion", "kind", "metadata", "spec", "status"];
        let mut problems = self.problems.borrow_mut();
        for (key, node) in document.root().entries() {
            if !known.iter().any(|field| field.eq_ignore_ascii_case(key)) {
                let message = format!("unknown field {key:?} in the document{}", suggestion(key, known));
                problems.push(document.problem_on(node, message));
            }
        }
        if document.api_version() != API_VERSION {
            problems.push(document.problem_at("/apiVersion", format!("apiVersion must be {API_VERSION}")));
        }
        document.read_at("/spec", KeyCase::Any).map_err(|found| problems.extend(found)).ok()
    }

    /// The document that `reference`, which stands at `at`, names.
    fn follow<T>(&self, reference: &Reference, kind: &str, at: At) -> Option<(T, At<'_>)>
    where
        T: DeserializeOwned + JsonSchema + 'static,
    {
        if at.field("name").required(&reference.name) {
            at.field("kind").must(reference.kind == kind, format_args!("must be {kind}"));
        }
        // The catalog reports one that is missing, as only it knows the likely name.
        let document = self.unit.input(kind, &reference.name)?;
        Some((self.typed(document)?, self.at(document)))
    }

    fn cluster<P: Provider>(&self) -> Option<Spec<'a, P>> {
        let root = &self.unit.root;
        let names = Names { namespace: self.unit.id.namespace(), cluster: root.name() };
        validate::check_name(names.cluster, At::new(root, "metadata.name", &self.problems));
        let Some(cluster) = self.typed::<ClusterSpec>(root) else {
            self.unit.inputs.iter().for_each(|input| self.check_alone::<P>(input));
            return None;
        };
        let at = self.at(root);
        validate::check_cluster(names.cluster, &cluster, at);

        let datacenter = self.follow(&cluster.datacenter_ref, P::DATACENTER_KIND, at.field("datacenterRef"));
        if let Some((datacenter, at_datacenter)) = &datacenter {
            P::check_datacenter(datacenter, *at_datacenter, &cluster, at);
            check_names::<P>(names, &cluster, datacenter, at);
        }

        let (plane, minor) = (&cluster.control_plane_configuration, cluster.kubernetes_version.as_str());
        let at_plane = at.field("controlPlaneConfiguration");
        let control_plane = self.machine::<P>(&plane.machine_group_ref, Role::ControlPlane, minor, at_plane);
        check_kubelet::<P>(plane.kubelet_configuration.as_ref(), control_plane.as_ref(), at_plane);
        check_rollout::<P>(plane.upgrade_rollout_strategy.as_ref().map(|rollout| rollout.r#type), at_plane);

        let at_etcd = at.field("externalEtcdConfiguration");
        let etcd = cluster.external_etcd_configuration.as_ref();
        let etcd = etcd.map(|etcd| self.machine::<P>(&etcd.machine_group_ref, Role::Etcd, minor, at_etcd));
        if let (Some(Some(etcd)), Some(control_plane)) = (&etcd, &control_plane) {
            let is_uniform = P::host(etcd).os == P::host(control_plane).os;
            at_etcd.field("machineGroupRef").must(is_uniform, "must have the control plane's osFamily");
        }

        let mut workers = Vec::new();
        at.each("workerNodeGroupConfigurations", cluster.groups(), |(_, group), at| {
            let machine = self.machine::<P>(&group.machine_group_ref, Role::Worker, cluster.minor_of(group), at);
            check_kubelet::<P>(group.kubelet_configuration.as_ref(), machine.as_ref(), at);
            check_rollout::<P>(group.upgrade_rollout_strategy.as_ref().map(|rollout| rollout.r#type), at);
            workers.push(machine);
        });

        let mut oidc = None;
        at.each("identityProviderRefs", &cluster.identity_provider_refs, |reference, at| {
            if reference.kind == OIDC_CONFIG {
                oidc = self.follow::<Oidc>(reference, OIDC_CONFIG, at).inspect(|(config, at)| config.check(*at));
            } else if reference.kind == AWS_IAM_CONFIG {
                self.follow::<AwsIam>(reference, AWS_IAM_CONFIG, at).inspect(|(config, at)| config.check(*at));
            }
        });

        if oidc.is_none() && cluster.identity_provider(OIDC_CONFIG).is_some() {
            return None;
        }
        Some(Spec {
            names,
            datacenter: datacenter?.0,
            control_plane: control_plane?,
            etcd: etcd.map_or(Some(None), |config| config.map(Some))?,
            workers: workers.into_iter().collect::<Option<_>>()?,
            oidc: oidc.map(|(config, _)| config),
            cluster,
            warnings: Vec::new(),
        })
    }

    /// `at` is the group that has the `machineGroupRef`.
    fn machine<P: Provider>(&self, reference: &Reference, role: Role, minor: &str, at: At) -> Option<P::Machine> {
        let (machine, at) = self.follow(reference, P::MACHINE_CONFIG_KIND, at.field("machineGroupRef"))?;
        P::check_machine(&machine, role, minor, at);
        Some(machine)
    }

    /// What can be said of a document while the Cluster that uses it cannot be read.
    fn check_alone<P: Provider>(&self, document: &Document) {
        let at = self.at(document);
        match document.kind() {
            OIDC_CONFIG => self.typed::<Oidc>(document).map(|config| config.check(at)),
            AWS_IAM_CONFIG => self.typed::<AwsIam>(document).map(|config| config.check(at)),
            kind if kind == P::DATACENTER_KIND => self.typed::<P::Datacenter>(document).map(drop),
            kind if kind == P::MACHINE_CONFIG_KIND => {
                self.typed(document).map(|machine| P::check_machine(&machine, Role::Worker, "", at))
            }
            _ => None,
        };
    }
}

fn check_kubelet<P: Provider>(config: Option<&Map<String, Value>>, machine: Option<&P::Machine>, at: At) {
    let (Some(config), at) = (config, at.field("kubeletConfiguration")) else { return };
    kubelet::check(config, at);
    if let Some(host) = machine.map(P::host).filter(Host::is_bottlerocket) {
        check_bottlerocket_kubelet(config, at);
        let own = host.settings.and_then(|settings| settings.bottlerocket_configuration.as_ref());
        if own.is_some_and(|own| own.kubernetes.is_some()) {
            at.warn("is used in place of the machine config's bottlerocketConfiguration.kubernetes");
        }
    }
}

fn check_rollout<P: Provider>(rollout: Option<RolloutType>, at: At) {
    let is_supported = P::UPGRADES_IN_PLACE || rollout != Some(RolloutType::InPlace);
    at.field("upgradeRolloutStrategy.type").must(is_supported, "cannot be InPlace with this provider");
}

/// No two objects of one cluster may get the same name, as the templates of a group called `control-plane` would.
fn check_names<P: Provider>(names: Names, cluster: &ClusterSpec, datacenter: &P::Datacenter, at: At) {
    let mut taken = BTreeSet::from_iter(names.of_cluster::<P>(cluster, datacenter));
    let source = P::credentials(datacenter);
    if taken.iter().any(|key| key.is("", "Secret") && key.name == source) {
        at.field("datacenterRef").error("takes its credentials from a Secret that is generated for this cluster");
    }
    // A repeated group is reported as such.
    let groups: BTreeMap<_, _> = cluster.groups().enumerate().map(|(index, (name, _))| (name, index)).collect();
    let at = at.field("workerNodeGroupConfigurations");
    for (group, index) in groups {
        let at = at.index(index);
        for key in names.of_group::<P>(datacenter, group) {
            let is_too_long = key.kind == "MachineDeployment" && key.name.len() > LONGEST_DEPLOYMENT_NAME;
            if is_too_long {
                at.field("name").error(format_args!("gives {key} more than {LONGEST_DEPLOYMENT_NAME} characters"));
            } else if let Some(key) = taken.replace(key) {
                at.field("name").error(format_args!("gives a second {key}"));
                break;
            }
        }
    }
}
