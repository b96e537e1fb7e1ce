//! Cluster API objects from an EKS Anywhere spec.
//!
//! They equal what EKS Anywhere generates, down to the order of lists, so that its clusters can be adopted without
//! replacing a machine. **Any change to a control plane, an etcd cluster or a template here replaces machines**; the
//! golden tests show it.

mod addon;
mod api_server;
mod bottlerocket;
mod containerd;
mod control_plane;
mod credentials;
mod etcd;
mod health;
mod iam;
mod inputs;
mod node;
mod nutanix;
mod object;
mod policies;
mod provider;
#[cfg(test)]
mod tests;
mod versions;
mod vsphere;
mod workers;

use serde_json::Value;

use self::containerd::Egress;
use self::credentials::Credentials;
use self::object::{object, reference};
use self::provider::Infrastructure;
use self::versions::Resolved;
use super::data::{IntoValue, data};
use super::{manifests, patch};
use crate::model::{CLUSTER_NAME_LABEL, Desired, Labels, LiveInputs, ObjectKey, Problem, Rendered};
use crate::spec::Unit;
use crate::spec::eksa::{self, Spec, with_provider};

/// Stands for a value that only the management cluster has.
const KNOWN_AT_SYNC: &str = "(known at sync)";
const API_PORT: u16 = 6443;
const CIPHER_SUITE: &str = "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256";

/// All that the objects of one cluster are made from.
struct Context<'a, P: Infrastructure> {
    spec: &'a Spec<'a, P>,
    versions: &'a Resolved,
    egress: Egress<'a>,
}

pub fn render(unit: &Unit, live: &dyn LiveInputs) -> Result<Rendered, Vec<Problem>> {
    let generated = with_provider!(eksa::datacenter_kind(&unit.root), P => generate::<P>(unit, live));
    let (mut rendered, mut problems) = match generated.unwrap_or_else(|| Err(vec![eksa::unsupported(&unit.root)])) {
        Ok(rendered) => (Some(rendered), Vec::new()),
        Err(problems) => (None, problems),
    };
    let decommission = unit.decommission().map_err(|problem| problems.push(problem)).unwrap_or_default();
    // Manifests that name the cluster, such as a further MachineDeployment.
    let mut discarded = Rendered::new(unit.id.clone(), ObjectKey::new("", "", "", ""));
    problems.extend(manifests::add(unit, rendered.as_mut().unwrap_or(&mut discarded)).err().unwrap_or_default());
    match rendered {
        Some(rendered) if problems.is_empty() => Ok(Rendered { decommission, ..rendered }),
        _ => Err(problems.into_iter().chain(rendered.into_iter().flat_map(|rendered| rendered.warnings)).collect()),
    }
}

fn generate<P: Infrastructure>(unit: &Unit, live: &dyn LiveInputs) -> Result<Rendered, Vec<Problem>> {
    let spec = &eksa::read::<P>(unit)?;
    let mut problems = spec.warnings.clone();

    // Everything live is asked for before any failure returns, so that one round of reads is enough.
    let mut credentials = Credentials::new(unit, live);
    let login = P::login(spec, &mut credentials).map_err(|problem| problems.push(problem));
    let egress = Egress::new(spec, &mut credentials).map_err(|problem| problems.push(problem));
    let authority = iam::authority(spec, &mut credentials).map_err(|problem| problems.push(problem));
    let versions = versions::resolve(unit, spec, live, &mut problems);
    let (Ok(login), Ok(egress), Ok(authority), Some(versions)) = (login, egress, authority, &versions) else {
        return Err(problems);
    };

    let context = Context { spec, versions, egress };
    let mut objects = vec![cluster(spec, &unit.labels)];
    objects.extend(P::objects(&context, &login));
    objects.extend(authority);
    objects.extend(etcd::objects(&context));
    objects.extend(control_plane::objects(&context));
    objects.extend(workers::objects(&context));
    inputs::assign(&context, &unit.patches, &mut objects);

    let is_encrypted = unit.inputs.iter().chain([&unit.root]).any(|document| document.is_sensitive());
    objects.iter_mut().for_each(|object| object.sensitive = is_encrypted);
    for patch in &unit.patches {
        problems.extend(patch::apply(patch, &mut objects, spec.names.cluster));
    }
    if problems.iter().any(Problem::is_error) {
        return Err(problems);
    }

    let mut secrets = credentials.into_secrets();
    objects.iter().filter(|object| object.key.kind == "Secret").for_each(|secret| {
        // Encoded only: a user name such as `admin` would otherwise mask parts of harmless paths.
        let values = secret.body["data"].as_object().into_iter().flat_map(|data| data.values());
        values.filter_map(Value::as_str).for_each(|encoded| secrets.add(encoded));
    });
    let not_creatable = spec.cluster.etcd_encryption.as_ref().map(|_| {
        let message = "a cluster cannot be created with etcdEncryption, as its KMS plugin is not running yet: \
                       create the cluster, install the plugin, then add etcdEncryption";
        unit.root.problem_at("/spec/etcdEncryption", message)
    });
    Ok(Rendered {
        provider: P::NAME.into(),
        labels: unit.labels.clone(),
        self_managed: spec.cluster.management_cluster.name == spec.names.cluster,
        generated: true,
        not_creatable,
        objects,
        secrets,
        warnings: problems,
        ..Rendered::new(unit.id.clone(), spec.names.root())
    })
}

fn cluster<P: Infrastructure>(spec: &Spec<P>, labels: &Labels) -> Desired {
    let (names, network) = (spec.names, &spec.cluster.cluster_network);
    let mut labels = labels.into_value();
    labels[CLUSTER_NAME_LABEL] = names.cluster.into();
    let fields = data! {
        "metadata": { "labels": labels },
        "spec": {
            "clusterNetwork": {
                "pods": { "cidrBlocks": &network.pods.cidr_blocks },
                "services": { "cidrBlocks": &network.services.cidr_blocks },
                "serviceDomain": P::DIALECT.service_domain,
            },
            "controlPlaneRef": reference(&names.control_plane()),
            "infrastructureRef": reference(&names.infrastructure::<P>()),
            "managedExternalEtcdRef": spec.etcd.as_ref().map(|_| reference(&names.etcd())),
        },
    };
    object(names.root(), fields)
}
