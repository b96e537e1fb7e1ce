//! Worker groups. Each has one bootstrap template, and for each share of it a MachineDeployment with its machine
//! template and health check.

use serde_json::{Value, json};

use super::node::Node;
use super::object::{cluster_label, object, reference, template};
use super::provider::{Files, Infrastructure, Machines};
use super::{Context, bottlerocket, health};
use crate::model::Desired;
use crate::render::data::{data, joined, list};
use crate::spec::eksa::{Role, WorkerGroup, shares};

pub(super) fn objects<P: Infrastructure>(context: &Context<P>) -> Vec<Desired> {
    let groups = context.spec.cluster.groups().zip(&context.spec.workers);
    let of_group = |((name, group), config)| {
        let objects = of_group(context, name, group, config).into_iter();
        objects.map(move |object| Desired { pool: Some(str::to_owned(name)), ..object })
    };
    groups.flat_map(of_group).collect()
}

fn of_group<P: Infrastructure>(
    context: &Context<P>,
    name: &str,
    group: &WorkerGroup,
    config: &P::Machine,
) -> Vec<Desired> {
    let (spec, names) = (context.spec, context.spec.names);
    let bootstrap = names.bootstrap_template(name);
    let mut objects = vec![template(bootstrap.clone(), kubeadm_config(context, group, config))];

    let shares = shares::<P>(&spec.datacenter, name);
    for (index, share) in shares.iter().enumerate() {
        // The first shares get one more each. No share shrinks when the total grows.
        let part =
            |total: u32| (total as usize / shares.len() + usize::from(index < total as usize % shares.len())) as u32;
        let machines = Machines::new(spec, config, Role::Worker, share.domain);
        let machines = template(names.machine_template::<P>(&share.name), P::machine_template(&machines));
        let bounds = group.autoscaling_configuration.as_ref().map(|bounds| {
            data! {
                "cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size": part(bounds.min_count).to_string(),
                "cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size": part(bounds.max_count).to_string(),
            }
        });
        let replicas = bounds.is_none().then(|| part(group.count()));
        let mut fields = data! {
            "metadata": { "labels": cluster_label(names), "annotations": bounds },
            "spec": {
                "clusterName": names.cluster,
                "replicas": replicas,
                "rollout": { "strategy": strategy(group) },
                "template": {
                    "metadata": { "labels": cluster_label(names) },
                    "spec": {
                        "clusterName": names.cluster,
                        "version": &context.versions.of_group(group).distribution.kubernetes,
                        "bootstrap": { "configRef": reference(&bootstrap) },
                        "infrastructureRef": reference(&machines.key),
                        "failureDomain": share.domain.map(str::to_owned).or_else(|| P::failure_domain(spec, group)),
                    },
                },
            },
        };
        // Required, and filled in by Cluster API's webhook.
        fields["spec"]["selector"] = json!({});
        let deployment = object(names.deployment(&share.name), fields);
        objects.extend([machines, deployment, health::of_deployment(spec, group, &share.name)]);
    }
    objects
}

fn strategy(group: &WorkerGroup) -> Option<Value> {
    let given = group.upgrade_rollout_strategy.as_ref()?;
    Some(data! { "type": &given.r#type, "rollingUpdate": &given.rolling_update })
}

fn kubeadm_config<P: Infrastructure>(context: &Context<P>, group: &WorkerGroup, config: &P::Machine) -> Value {
    let dialect = P::DIALECT;
    let node = Node {
        dialect,
        host: P::host(config),
        versions: context.versions.of_group(group),
        egress: &context.egress,
        resolv_conf: context.spec.cluster.resolv_conf(),
        kubelet: group.kubelet_configuration.as_ref(),
        labels: &group.labels,
        taints: (dialect.states_defaults || !group.taints.is_empty()).then_some(&group.taints),
    };
    let mut join = node.join_configuration(&dialect.workers);
    if node.host.is_bottlerocket() && P::has_second_network(config) {
        join = joined(join, bottlerocket::second_network(node.versions));
    }
    let files = [Files::Kubelet, Files::Proxy, Files::MirrorAuthority, Files::Mirror];
    let own = data! { "joinConfiguration": join, "files": list(files.into_iter().flat_map(|kind| node.files(kind))) };
    joined(node.config(dialect.worker_commands), own)
}
