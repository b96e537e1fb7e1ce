//! Versions, credentials, patches and hostile text.

use proptest::prelude::*;

use super::*;
use crate::model::Offline;
use crate::render::missing_cni;
use crate::spec::eksa::{API_VERSION, has_jinja};

const KCP: &str = "KubeadmControlPlane/edge";

fn bodies(rendered: Rendered) -> Vec<Value> {
    rendered.objects.into_iter().map(|object| object.body).collect()
}

fn first_error(result: Result<Rendered, Vec<Problem>>) -> String {
    result.unwrap_err().into_iter().find(Problem::is_error).unwrap().message
}

#[test]
fn live_bundles_give_what_bundles_in_git_give() {
    let (repository, live) = Repository::bottlerocket().with_live_bundles();
    assert_eq!(bodies(repository.render_on(&live).unwrap()), bodies(Repository::bottlerocket().render()));
    assert_eq!(repository.render_on(&Offline).unwrap().at(KCP, "/spec/version"), "v1.32.0-known-at-sync-eksa-v0-26-0");
    assert!(
        repository.errors().contains("EKSARelease eksa-system/eksa-v0-26-0 is neither in git nor on the management")
    );
}

#[test]
fn a_release_wins_over_bundles_except_on_bottlerocket() {
    let released = |repository: Repository| repository.with(release("1.31")).with(release("1.32"));
    assert_eq!(released(Repository::vsphere()).render().at(KCP, "/spec/version"), "v1.32.5");
    assert!(released(Repository::vsphere()).warnings().contains("spec.eksaVersion has no effect"));
    assert_eq!(released(Repository::bottlerocket()).render().at(KCP, "/spec/version"), "v1.32.4-eks");
}

#[test]
fn a_spec_without_a_pin_takes_that_of_its_live_cluster_or_else_the_management_clusters() {
    let (repository, mut live) =
        Repository::nutanix().set(CLUSTER, "/spec/eksaVersion", Value::Null).with_live_bundles();
    let cluster = |name: &str, version: &str| {
        let metadata = json!({"name": name, "namespace": "default"});
        json!({"apiVersion": API_VERSION, "kind": "Cluster", "metadata": metadata, "spec": {"eksaVersion": version}})
    };
    assert!(first_error(repository.render_on(&live)).contains("has no eksaVersion or bundlesRef"));
    live.0.push(cluster("hub", "v0.27.0"));
    assert!(first_error(repository.render_on(&live)).contains("eksa-v0-27-0 is neither"));
    live.0.push(cluster("edge", "v0.26.0"));
    assert_eq!(repository.render_on(&live).unwrap().at(KCP, "/spec/version"), "v1.32.4-eks");
}

#[test]
fn flags_gates_and_commands_follow_the_control_planes_version() {
    for (minor, external, learners_off, super_admin) in [
        ("1.28", true, false, false),
        ("1.29", true, true, true),
        ("1.32", true, true, true),
        ("1.34", false, false, true),
    ] {
        let rendered =
            Repository::vsphere().plain().with(release(minor)).set(CLUSTER, "/spec/kubernetesVersion", minor).render();
        assert_eq!(rendered.flag("apiServer", "cloud-provider") == ["external"], external, "{minor}");
        assert_eq!(
            rendered.kubeadm("/clusterConfiguration/featureGates/EtcdLearnerMode") == false,
            learners_off,
            "{minor}"
        );
        assert_eq!(rendered.kubeadm("/preKubeadmCommands").to_string().contains("super-admin"), super_admin, "{minor}");
    }
}

#[test]
fn s3_rotated_provider_credentials_change_only_secrets() {
    for repository in [Repository::nutanix().plain(), Repository::vsphere().plain()] {
        let rotated = bodies(repository.render_on(&Live::with_password("rotated")).unwrap());
        let changed = bodies(repository.render()).into_iter().filter(|body| !rotated.contains(body));
        assert_eq!(changed.map(|body| body["kind"].clone()).collect::<Vec<_>>(), ["Secret", "Secret"]);
    }
}

#[test]
fn s1_every_form_of_a_password_is_masked_even_outside_a_secret() {
    for repository in [Repository::nutanix(), Repository::vsphere()] {
        let shown = |password| {
            let rendered = repository.render_on(&Live::with_password(password)).unwrap();
            rendered
                .objects
                .iter()
                .map(|object| rendered.secrets.mask_text(&object.body.to_string()))
                .collect::<Vec<_>>()
        };
        assert_eq!(shown("first \"marker\""), shown("the second marker"));
        assert!(shown("first").concat().contains("/etc/kubernetes/admin.conf"), "the user name masks too much");
    }
}

#[test]
fn missing_and_malformed_credentials_are_named_without_their_values() {
    let error = |secret: Value| first_error(Repository::nutanix().plain().render_on(&Live(vec![secret])));
    let mut secret = Live::new().0.remove(0);
    assert!(error(json!({})).starts_with("Secret eksa-system/nutanix-credentials is neither in git nor"));
    secret["data"] = json!({"credential": "bWFya2Vy"});
    assert!(error(secret.clone()).ends_with("lacks the key \"credentials\""));
    secret["data"] = json!({"credentials": "bWFya2Vy"});
    assert!(error(secret.clone()).contains("a JSON list") && !error(secret).contains("marker"));
}

#[test]
fn the_cloud_controller_gets_its_own_vsphere_user_if_there_is_one() {
    let mut live = Live::new();
    live.0[1]["stringData"] = json!({"usernameCP": "reader", "passwordCP": "another"});
    let rendered = Repository::vsphere().render_on(&live).unwrap();
    let secret = parsed(&decoded(rendered.at("Secret/edge-cloud-provider-vsphere-credentials", "/data/data")));
    assert_eq!(decoded(&secret["data"]["vcenter.example.com.username"]), "reader");
    assert_eq!(decoded(rendered.at("Secret/edge-vsphere-credentials", "/data/username")), "admin");
}

#[test]
fn the_iam_certificate_is_made_once() {
    let mut live = Live::new();
    live.0.pop();
    let secret = |live: &Live| {
        Repository::nutanix().render_on(live).unwrap().get("Secret/edge-aws-iam-authenticator-ca").clone()
    };
    let first = secret(&live);
    assert!(decoded(&first.body["data"]["cert.pem"]).starts_with("-----BEGIN CERTIFICATE-----"));
    assert!(rcgen::KeyPair::from_pem(&decoded(&first.body["data"]["key.pem"])).is_ok());
    live.0.push(first.body.clone());
    assert_eq!(secret(&live).body, first.body);
}

#[test]
fn encryption_forbids_creation_and_only_its_own_name_makes_a_cluster_self_managed() {
    let (full, plain) = (Repository::nutanix().render(), Repository::nutanix().plain());
    assert!(full.not_creatable.is_some() && plain.render().not_creatable.is_none());
    assert!(!full.self_managed && !plain.render().self_managed);
    assert!(plain.set(CLUSTER, "/spec/managementCluster/name", "edge").render().self_managed);
}

#[test]
fn a_merge_patch_goes_by_path_and_name() {
    let config = json!({
        "files": [
            {"path": "/etc/kubernetes/audit-policy.yaml", "content": "mine"},
            {"path": "/etc/motd", "content": "hi"},
        ],
        "users": [{"name": "ops", "shell": "/bin/zsh"}],
        "postKubeadmCommands": null,
        "clusterConfiguration": {"apiServer": {"extraArgs": [
            {"name": "audit-log-maxage", "value": "1"},
            {"name": "audit-log-maxsize", "$patch": "delete"},
        ]}},
    });
    let plain = Repository::nutanix().plain();
    assert_eq!(plain.render().get(KCP).built_in.len(), 1);
    let rendered = plain
        .with_patch(json!({"kind": "KubeadmControlPlane"}), "merge", json!({"spec": {"kubeadmConfigSpec": config}}))
        .render();
    assert_eq!([rendered.file("audit-policy.yaml"), rendered.file("motd")], ["mine", "hi"]);
    assert!(rendered.file("kube-vip.yaml").contains("192.0.2.10"));
    assert_eq!(
        [rendered.kubeadm("/users/0/shell"), rendered.kubeadm("/users/0/sudo")],
        ["/bin/zsh", "ALL=(ALL) NOPASSWD:ALL"]
    );
    assert_eq!(rendered.flag("apiServer", "audit-log-maxage"), ["1"]);
    assert!(rendered.flag("apiServer", "audit-log-maxsize").is_empty());
    assert!(rendered.kubeadm("").get("postKubeadmCommands").is_none());
    assert_eq!(rendered.get(KCP).built_in, []);
}

#[test]
fn a_patch_reaches_only_its_pool() {
    let patched = |pool: &str| {
        let target = json!({"kind": "NutanixMachineTemplate", "pool": pool});
        let rendered = Repository::nutanix().with_patch(target, "merge", json!({"spec": {"mark": 1}})).render();
        let marked = rendered.objects.into_iter().filter(|object| object.body["spec"]["mark"] == 1);
        marked.map(|object| object.key.name).collect::<Vec<_>>()
    };
    assert_eq!(patched("md-0"), ["edge-md-0-fd-1-1", "edge-md-0-fd-2-1"]);
    assert_eq!(patched("control-plane"), ["edge-control-plane-1"]);
}

#[test]
fn a_patch_that_cannot_work_says_so() {
    let patched =
        |kind: &str, how, change| Repository::nutanix().plain().with_patch(json!({"kind": kind}), how, change);
    let failing = patched("Cluster", "json", json!([{"op": "remove", "path": "/spec/topology"}]));
    assert!(failing.errors().starts_with("this operation cannot be applied to Cluster eksa-system/edge"));
    assert!(patched("Cluster", "merge", json!({"metadata": {"name": "other"}})).errors().contains("cannot change"));
    assert!(patched("EtcdadmCluster", "merge", json!({"spec": {}})).warnings().contains("matches no object"));
}

#[test]
fn a_cluster_that_no_add_on_selects_is_warned_of() {
    let warnings = |kind: &str, namespace: &str, labels: Value| {
        let (metadata, spec) =
            (json!({"name": "cni", "namespace": namespace}), json!({"clusterSelector": {"matchLabels": labels}}));
        let add_on =
            json!({"apiVersion": "addons.cluster.x-k8s.io/v1beta2", "kind": kind, "metadata": metadata, "spec": spec});
        missing_cni(&Repository::nutanix().plain().with(add_on).catalog()).len()
    };
    assert_eq!(warnings("ClusterResourceSet", "eksa-system", json!({"env": "prod"})), 0);
    assert_eq!(warnings("ClusterResourceSet", "eksa-system", json!({"cluster.x-k8s.io/cluster-name": "edge"})), 0);
    assert_eq!(warnings("HelmChartProxy", "eksa-system", json!({})), 0);
    assert_eq!(warnings("ClusterResourceSet", "eksa-system", json!({})), 1);
    assert_eq!(warnings("ClusterResourceSet", "eksa-system", json!({"env": "dev"})), 1);
    assert_eq!(warnings("HelmChartProxy", "default", json!({"env": "prod"})), 1);
}

fn hostile_text() -> impl Strategy<Value = String> {
    let pieces = [
        "\"", "'", "\\", "\n", "\r", "\t", " ", "$(id)", "{{", "}}", "{%", "{#", "#", ": ", "- ", "---", "yes", "0644",
        "1e3", "~", "&a", "*a", "|", "é", "\u{2028}",
    ];
    prop::collection::vec(prop::sample::select(pieces.to_vec()), 1..5).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(seeded(96))]

    #[test]
    fn any_text_reaches_a_file_unchanged_and_past_cloud_inits_templates(text in hostile_text()) {
        let rendered = Repository::vsphere()
            .set(CLUSTER, &format!("{PLANE}/kubeletConfiguration/clusterDomain"), text.as_str())
            .set(CLUSTER, "/spec/etcdEncryption/0/providers/0/kms/name", text.as_str())
            .render();
        prop_assert_eq!(&parsed(&rendered.file("strategic.yaml"))["clusterDomain"], &text);
        let encryption = parsed(&rendered.file("encryption-config.yaml"));
        prop_assert_eq!(&encryption["resources"][0]["providers"][0]["kms"]["name"], &text);
        let mut files = rendered.kubeadm("/files").as_array().unwrap().iter();
        prop_assert!(!files.any(|file| file["content"].as_str().is_some_and(has_jinja)));
    }
}

/// Whatever field it is put in, it is refused, or it stays out of what cloud-init interprets.
#[test]
fn no_field_lets_a_template_or_a_line_break_into_the_boot_configuration() {
    fn texts(pointer: String, value: &Value, found: &mut Vec<(String, String)>) {
        match value {
            Value::Object(fields) => {
                fields.iter().for_each(|(key, child)| texts(format!("{pointer}/{key}"), child, found))
            }
            Value::Array(all) => {
                all.iter().enumerate().for_each(|(at, child)| texts(format!("{pointer}/{at}"), child, found))
            }
            Value::String(text) => found.push((pointer, text.clone())),
            _ => {}
        }
    }
    for repository in [Repository::nutanix(), Repository::vsphere()] {
        let is_spec = |document: &&Value| name_of(document) == CLUSTER || name_of(document).contains("Config/");
        for document in repository.0.iter().filter(is_spec) {
            let mut fields = Vec::new();
            texts("/spec".into(), &document["spec"], &mut fields);
            for ((pointer, text), attack) in
                fields.iter().flat_map(|field| [(field, "{{marker}}"), (field, "\nmarker")])
            {
                let edited = repository.clone().set(&name_of(document), pointer, format!("{text}{attack}"));
                let Ok(rendered) = edited.render_on(&Live::new()) else { continue };
                let mut found = Vec::new();
                let boots =
                    |object: &&Desired| object.key.kind.starts_with("Kubeadm") || object.key.kind == "EtcdadmCluster";
                rendered.objects.iter().filter(boots).for_each(|object| texts(String::new(), &object.body, &mut found));
                let may_have_lines = |place: &str| {
                    attack.starts_with('\n') && (place.ends_with("/content") || place.ends_with("/caCert"))
                };
                found.retain(|(place, text)| text.contains(attack) && !may_have_lines(place));
                assert_eq!(found, [], "{pointer}");
            }
        }
    }
}
