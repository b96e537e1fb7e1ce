use std::collections::BTreeMap;

use super::*;
use crate::model::FileContent;

fn text(path: &str, text: impl Into<String>) -> FileChange {
    FileChange { path: path.into(), content: FileContent::Text(text.into().into()) }
}

fn removed(path: &str) -> FileChange {
    FileChange { path: path.into(), content: FileContent::Removed }
}

fn load(files: Vec<FileChange>) -> Catalog {
    Catalog::of(CatalogOptions::default(), files)
}

fn object(api_version: &str, kind: &str, metadata: &str, rest: &str) -> String {
    format!("---\napiVersion: {api_version}\nkind: {kind}\nmetadata: {{{metadata}}}\n{rest}\n")
}

fn own(kind: &str, name: &str, spec: &str) -> String {
    object("plumbline.dev/v1alpha1", kind, &format!("name: {name}"), &format!("spec: {{{spec}}}"))
}

fn release(name: &str, version: &str, more: &str) -> String {
    own("Release", name, &format!("kubernetes: {version}, kubeVip: image, {more}"))
}

fn patch(name: &str, whom: &str) -> String {
    own("ClusterPatch", name, &format!("{whom}, target: {{kind: Cluster}}, merge: {{}}"))
}

const INFRASTRUCTURE: &str = "infrastructure.cluster.x-k8s.io/v1beta1";
const EKSA: &str = "anywhere.eks.amazonaws.com/v1alpha1";

fn template(name: &str, image: &str) -> String {
    object(INFRASTRUCTURE, "NutanixMachineTemplate", &format!("name: {name}"), &format!("spec: {{image: {image}}}"))
}

fn pool(cluster: &str, template: &str) -> String {
    let reference = format!("{{apiVersion: {INFRASTRUCTURE}, kind: NutanixMachineTemplate, name: {template}}}");
    let spec = format!("spec: {{clusterName: {cluster}, template: {{spec: {{infrastructureRef: {reference}}}}}}}");
    object("cluster.x-k8s.io/v1beta2", "MachineDeployment", &format!("name: {cluster}-md"), &spec)
}

/// A Cluster API cluster without workers.
fn plain(name: &str, host: &str) -> String {
    let reference =
        format!("spec: {{infrastructureRef: {{apiVersion: {INFRASTRUCTURE}, kind: NutanixCluster, name: {name}}}}}");
    let spec =
        format!("spec: {{controlPlaneEndpoint: {{host: {host}}}, credentialRef: {{kind: Secret, name: login}}}}");
    object("cluster.x-k8s.io/v1beta2", "Cluster", &format!("name: {name}, labels: {{site: {name}}}"), &reference)
        + &object(INFRASTRUCTURE, "NutanixCluster", &format!("name: {name}"), &spec)
}

fn eksa(name: &str, group: &str, host: &str, minor: &str) -> String {
    let machines = format!("machineGroupRef: {{kind: NutanixMachineConfig, name: {name}}}");
    let spec = format!(
        "spec:
  kubernetesVersion: {minor}
  datacenterRef: {{kind: NutanixDatacenterConfig, name: {name}}}
  controlPlaneConfiguration: {{endpoint: {{host: {host}}}, {machines}}}
  workerNodeGroupConfigurations: [{{name: {group}, {machines}}}]"
    );
    let configs = ["NutanixDatacenterConfig", "NutanixMachineConfig"];
    object(EKSA, "Cluster", &format!("name: {name}, labels: {{site: {name}}}"), &spec)
        + &configs.map(|kind| object(EKSA, kind, &format!("name: {name}"), "spec: {}")).concat()
}

fn secret(value: &str) -> String {
    object("v1", "Secret", "name: login", &format!("stringData: {{a: {value}}}"))
}

fn names<'a>(ids: impl IntoIterator<Item = &'a UnitId>) -> String {
    ids.into_iter().map(UnitId::name).collect::<Vec<_>>().join(" ")
}

fn unit(catalog: &Catalog, name: &str) -> Arc<Unit> {
    catalog.unit(catalog.ids().find(|id| id.name() == name).unwrap()).unwrap()
}

fn kinds(unit: &Unit) -> Vec<&str> {
    unit.manifests.iter().map(|manifest| manifest.key.kind.as_str()).collect()
}

fn messages(catalog: &Catalog) -> Vec<String> {
    catalog.problems().iter().map(Problem::to_string).collect()
}

fn two_clusters() -> Catalog {
    load(vec![
        text("a/cluster.yaml", plain("a", "10.0.0.1")),
        text("a/workers.yaml", pool("a", "big")),
        text("b/cluster.yaml", plain("b", "10.0.0.2") + &pool("b", "big")),
        text(
            "shared/all.yaml",
            template("big", "one") + &secret("x") + &object("v1", "Namespace", "name: default", ""),
        ),
    ])
}

#[test]
fn a_cluster_is_its_root_with_what_it_references_and_what_names_it() {
    let catalog = two_clusters();
    assert_eq!((names(catalog.ids()).as_str(), messages(&catalog)), ("a b Namespace:default Secret:login", vec![]));
    for cluster in [unit(&catalog, "a"), unit(&catalog, "b")] {
        assert_eq!(kinds(&cluster), ["Cluster", "MachineDeployment", "NutanixCluster", "NutanixMachineTemplate"]);
        assert_eq!(names(&cluster.needs), "Namespace:default Secret:login");
    }
}

#[test]
fn only_a_change_of_substance_invalidates_and_only_its_users() {
    let mut catalog = two_clusters();
    let moved = catalog
        .apply(vec![removed("a/cluster.yaml"), text("c/a.yaml", format!("# moved\n{}", plain("a", "'10.0.0.1'")))]);
    assert_eq!((moved.units.len(), names(&moved.moved).as_str()), (0, "a"));
    assert_eq!(unit(&catalog, "a").root.file(), "c/a.yaml");
    assert_eq!(names(&catalog.apply(vec![text("c/a.yaml", plain("a", "10.0.0.3"))]).units), "a");
    assert_eq!(
        names(&catalog.apply(vec![text("shared/all.yaml", template("big", "two") + &secret("x"))]).units),
        "a b Namespace:default Secret:login"
    );
    catalog.apply(vec![text("shared/all.yaml", template("big", "two")), text("secret.yaml", secret("x"))]);
    let rotated = catalog.apply(vec![text("secret.yaml", secret("z"))]);
    assert_eq!((names(&rotated.units).as_str(), rotated.moved.len()), ("Secret:login", 0));
}

#[test]
fn d3_a_cluster_whose_file_breaks_stays_and_is_marked() {
    let mut catalog = two_clusters();
    assert_eq!(names(&catalog.apply(vec![text("b/cluster.yaml", "a: [")]).units), "b");
    assert!(
        catalog.has_unreadable()
            && unit(&catalog, "b").unreadable.is_some()
            && unit(&catalog, "a").unreadable.is_none()
    );
    assert_eq!(kinds(&unit(&catalog, "b")).len(), 4);
    // Broken and moved at once, while a neighbour of the other cluster is broken.
    catalog.apply(vec![removed("b/cluster.yaml"), text("moved/b.yaml", "a: [")]);
    catalog.apply(vec![text("a/new.yaml", "kind: Secret")]);
    assert_eq!(unit(&catalog, "b").unreadable.as_ref().unwrap().file, "moved/b.yaml");
    assert_eq!(unit(&catalog, "a").unreadable.as_ref().unwrap().file, "a/new.yaml");
    assert_eq!(names(&catalog.apply(vec![removed("moved/b.yaml"), removed("a/new.yaml")]).units), "a b");
    assert!(!catalog.has_unreadable() && unit(&catalog, "a").unreadable.is_none());
    assert_eq!(names(catalog.ids().filter(|id| id.is_cluster())), "a");
}

#[test]
fn a_forgotten_separator_does_not_remove_the_second_document() {
    let both = secret("x") + &template("big", "one");
    let mut catalog = load(vec![text("a.yaml", &both)]);
    catalog.apply(vec![text("a.yaml", both.replace("---\n", ""))]);
    assert!(catalog.has_unreadable() && unit(&catalog, "NutanixMachineTemplate:big").unreadable.is_some());
    assert!(unit(&catalog, "Secret:login").problems[0].message.starts_with("duplicate key"));
}

#[test]
fn documents_for_other_tools_are_skipped_and_half_a_header_is_an_error() {
    let others = object("kustomize.toolkit.fluxcd.io/v1", "Kustomization", "name: a", "")
        + &object("argoproj.io/v1alpha1", "Application", "name: a", "");
    let mut catalog =
        load(vec![text("a.yaml", others), text("renovate.json", "{\"a\": 1, \"a\": 2}"), text("b.yaml", "- a")]);
    assert_eq!((catalog.ids().count(), messages(&catalog), catalog.has_unreadable()), (0, vec![], false));
    catalog.apply(vec![text("c.yaml", format!("apiVersion: v2\n{}", own("Flet", "a", "")))]);
    let expected = [
        "c.yaml:1:13: the document has an apiVersion but no kind",
        "c.yaml:4:7: plumbline.dev has no kind \"Flet\" for git; did you mean \"Fleet\"?",
    ];
    assert_eq!(messages(&catalog), expected);
}

#[test]
fn a_slip_in_an_inputs_header_does_not_make_it_a_manifest() {
    let cluster = eksa("aa", "md", "10.0.0.1", "1.33");
    for (right, wrong) in [
        ("amazonaws.com", "amazonaws.con"),
        ("/v1alpha1", ""),
        ("kind: Cluster", "kind: Clustr"),
        ("Cluster", "Ｃｌｕｓｔｅｒ"),
    ] {
        let mut catalog = load(vec![text("a.yaml", &cluster)]);
        catalog.apply(vec![text("a.yaml", cluster.replacen(right, wrong, 1))]);
        assert_eq!((names(catalog.ids()).as_str(), catalog.problems().len()), ("aa", 1));
        assert!(unit(&catalog, "aa").unreadable.is_some());
    }
}

#[test]
fn a_manifest_that_only_looks_right_is_an_error() {
    for typed in [secret("x").replace("Secret", "secret"), secret("x").replace(' ', "\u{a0}")] {
        let catalog = load(vec![text("a.yaml", typed)]);
        assert_eq!((catalog.ids().count(), catalog.problems().len()), (0, 1));
    }
}

#[test]
fn a_document_given_twice_counts_once_if_equal() {
    let explicit = secret("x").replace("name: login", "name: login, namespace: default");
    let mut catalog = load(vec![text("a.yaml", secret("x")), text("b.yaml", explicit)]);
    assert_eq!((catalog.ids().count(), messages(&catalog)), (1, vec![]));
    assert_eq!(names(&catalog.apply(vec![text("b.yaml", secret("z"))]).units), "Secret:login");
    assert_eq!(messages(&catalog), ["b.yaml:4:18: Secret default/login is also at a.yaml:2, with other content"]);
}

#[test]
fn an_edit_beside_a_document_that_every_file_repeats_concerns_one_cluster() {
    let file = |name: &str, host: &str| {
        text(&format!("{name}.yaml"), plain(name, host) + &pool(name, "big") + &template("big", "one"))
    };
    let mut catalog = load(vec![file("a", "10.0.0.1"), file("b", "10.0.0.2"), file("c", "10.0.0.3")]);
    let Invalidated { units, moved, .. } = catalog.apply(vec![file("b", "10.0.0.9")]);
    assert_eq!((names(&units), moved), ("b".to_owned(), vec![]));
}

#[test]
fn two_clusters_share_no_name_endpoint_or_generated_object() {
    let first = text("a.yaml", eksa("aa", "b-c", "10.0.0.1", "1.33"));
    let rivals = [
        (eksa("aa", "md", "10.0.0.2", "1.33").replace("metadata: {", "metadata: {namespace: other, "), "is also at"),
        (plain("other", "10.0.0.1"), "has the control-plane endpoint 10.0.0.1:6443 too"),
        (eksa("aa-b", "c", "10.0.0.2", "1.33"), "eksa-system/aa-b-c"),
        (object("v1", "Secret", "name: capx-aa, namespace: eksa-system", ""), "would be written for a manifest in git"),
    ];
    let mut catalog = load(vec![first]);
    for (rival, cause) in rivals {
        assert!(catalog.apply(vec![text("b.yaml", rival)]).units.contains(&UnitId::cluster("eksa-system", "aa")));
        assert!(unit(&catalog, "aa").problems[0].message.contains(cause), "{:?}", messages(&catalog));
        assert!(catalog.ids().all(|id| !catalog.unit(id).unwrap().problems.is_empty()));
        assert!(catalog.apply(vec![removed("b.yaml")]).units.contains(&UnitId::cluster("eksa-system", "aa")));
        assert_eq!(messages(&catalog), [""; 0]);
    }
}

#[test]
fn a_misspelt_reference_gets_the_likely_name_and_a_stray_pool_is_not_applied() {
    let catalog = load(vec![
        text("a.yaml", plain("a", "10.0.0.1") + &pool("a", "wroker") + &template("worker", "one")),
        text(
            "b.yaml",
            eksa("edge", "md", "10.0.0.2", "1.33")
                .replace("DatacenterConfig, name: edge", "DatacenterConfig, name: egde"),
        ),
        text("c.yaml", pool("gone", "live-only")),
    ]);
    let problems = catalog.problems();
    let shown: Vec<_> =
        problems.iter().map(|problem| (problem.line, problem.is_error(), &problem.message[..])).collect();
    let expected = [
        (15, true, "NutanixMachineTemplate default/wroker is not in git; did you mean \"worker\"?"),
        (7, true, "NutanixDatacenterConfig default/egde is not in git; did you mean \"edge\"?"),
        (5, true, "MachineDeployment default/gone-md belongs to the cluster \"gone\", which is not in git"),
        (5, false, "NutanixMachineTemplate default/live-only is not in git"),
    ];
    assert_eq!(shown, expected);
}

#[test]
fn the_most_specific_release_wins_and_concerns_only_its_clusters() {
    let mut catalog = load(vec![
        text("a/a.yaml", eksa("aa", "md", "10.0.0.1", "1.30") + &eksa("bb", "md", "10.0.0.2", "1.30")),
        text("c/c.yaml", eksa("cc", "md", "10.0.0.3", "1.33")),
        text("releases.yaml", release("1.30", "v1.30.1", "") + &release("1.33", "v1.33.1", "")),
    ]);
    let canary = |name| release(name, "v1.30.2", "selector: {matchLabels: {site: aa}}");
    assert_eq!(names(&catalog.apply(vec![text("canary.yaml", canary("canary"))]).units), "aa");
    let version = |name| unit(&catalog, name).release("1.30").unwrap().spec.kubernetes.clone();
    assert_eq!([version("aa"), version("bb")], ["v1.30.2", "v1.30.1"]);
    assert_eq!(names(&catalog.apply(vec![text("tie.yaml", canary("tie"))]).units), "aa");
    assert!(messages(&catalog)[0].contains("both give this cluster 1.30"));
}

#[test]
fn a_patch_for_one_label_concerns_only_the_clusters_that_have_it() {
    let clusters = eksa("aa", "md", "10.0.0.1", "1.33") + &eksa("bb", "md", "10.0.0.2", "1.33");
    let mut catalog = load(vec![text("a.yaml", clusters.clone())]);
    let Invalidated { units, moved, .. } =
        catalog.apply(vec![text("p.yaml", patch("p", "selector: {matchLabels: {site: bb}}"))]);
    assert_eq!((names(&units), moved), ("bb".to_owned(), vec![]));
    let patches = |catalog: &Catalog| ["aa", "bb"].map(|name| unit(catalog, name).patches.len());
    assert_eq!(patches(&catalog), [0, 1]);
    catalog.apply(vec![text("a.yaml", clusters.replace("site: bb", "site: cc").replace("site: aa", "site: bb"))]);
    assert_eq!(patches(&catalog), [1, 0]);
}

#[test]
fn an_invalid_patch_stops_the_clusters_that_it_is_meant_for() {
    let clusters = || text("a/a.yaml", eksa("aa", "md", "10.0.0.1", "1.33") + &eksa("bb", "md", "10.0.0.2", "1.33"));
    let mut catalog =
        load(vec![clusters(), text("p.yaml", patch("z", "clusterName: aa") + &patch("m", "selector: {}"))]);
    let patches = |name| unit(&catalog, name).patches.iter().map(|patch| patch.document.name()).collect::<String>();
    assert_eq!([patches("aa"), patches("bb")], ["mz", "m"]);
    assert_eq!(names(&catalog.apply(vec![text("q.yaml", patch("q", "clusterName: bb, jsno: []"))]).units), "bb");
    assert!(!unit(&catalog, "bb").problems.is_empty());
    // After a restart nothing tells whom an unparsable patch was for.
    let restarted = load(vec![clusters(), text("p.yaml", patch("z", "clusterName: ["))]);
    assert!(unit(&restarted, "aa").unreadable.is_some() && unit(&restarted, "bb").unreadable.is_some());
}

#[test]
fn the_fleet_places_generated_clusters_even_while_it_is_unreadable() {
    let member =
        object("v1", "ConfigMap", "name: cni, namespace: fleet, labels: {cluster.x-k8s.io/cluster-name: aa}", "");
    let mut catalog = load(vec![text("a/a.yaml", eksa("aa", "md", "10.0.0.1", "1.33") + &member)]);
    assert_eq!((catalog.fleet(), names(catalog.ids()).as_str()), (FleetState::Absent, "aa ConfigMap:cni"));
    let fleet = own("Fleet", "main", "namespace: fleet");
    assert!(catalog.apply(vec![text("fleet.yaml", &fleet)]).policy);
    assert!(!catalog.apply(vec![text("fleet.yaml", format!("# note\n{fleet}"))]).policy);
    assert_eq!(kinds(&unit(&catalog, "aa")), ["ConfigMap"]);
    for broken in
        ["[".to_owned(), own("Fleet", "main", "maxRolling: many"), fleet.clone() + &own("Fleet", "second", "")]
    {
        catalog.apply(vec![text("fleet.yaml", broken)]);
        assert_eq!((catalog.fleet(), catalog.problems().len()), (FleetState::Unreadable, 1));
        assert_eq!(Vec::from_iter(catalog.ids()), [&UnitId::cluster("fleet", "aa")]);
    }
    assert_eq!(load(vec![text("fleet.yaml", fleet + "  ]")]).fleet(), FleetState::Unreadable);
}

#[test]
fn another_instances_cluster_is_declared_but_not_listed() {
    let options = CatalogOptions { selector: "site=a".parse().unwrap(), ..CatalogOptions::default() };
    let mut catalog =
        Catalog::of(options, vec![text("a.yaml", plain("a", "10.0.0.1") + &eksa("bb", "md", "10.0.0.2", "1.33"))]);
    assert_eq!(names(catalog.ids()), "a");
    assert!(catalog.is_unselected(&UnitId::cluster("eksa-system", "bb")));
    assert!(catalog.declares(&ObjectKey::new("cluster.x-k8s.io", "MachineDeployment", "eksa-system", "bb-md")));
    let handed_over = catalog.apply(vec![text("a.yaml", plain("a", "10.0.0.1").replace("site: a", "site: b"))]);
    assert_eq!((names(&handed_over.units).as_str(), catalog.ids().count()), ("a bb", 0));
}

fn definition(scope: &str) -> String {
    let spec = format!("spec: {{group: example.com, names: {{kind: Site}}, scope: {scope}}}");
    object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "name: sites.example.com", &spec)
}

#[test]
fn a_definition_in_git_comes_first_and_decides_the_scope() {
    let mut catalog = load(vec![text("site.yaml", object("example.com/v1", "Site", "name: s", ""))]);
    assert_eq!(unit(&catalog, "Site:s").id.namespace(), "default");
    catalog.apply(vec![text("crd.yaml", definition("Cluster"))]);
    let site = unit(&catalog, "Site:s");
    assert_eq!((site.id.namespace(), names(&site.needs).as_str()), ("", "CustomResourceDefinition:sites.example.com"));
    assert_eq!(catalog.ids().count(), 2);
}

/// All that rendering sees of each unit, with and without places.
fn snapshot(catalog: &Catalog) -> BTreeMap<UnitId, (String, String)> {
    let describe = |unit: Arc<Unit>| {
        let documents = (unit.manifests.iter().map(|manifest| &manifest.document))
            .chain(&unit.inputs)
            .chain(unit.releases.iter().map(|release| &release.document))
            .chain(unit.patches.iter().map(|patch| &patch.document));
        let values: Vec<_> = documents.chain([&unit.root]).map(|document| document.value()).collect();
        (unit.id.clone(), (format!("{values:?} {:?} {:?}", unit.needs, unit.problems), format!("{unit:?}")))
    };
    catalog.ids().filter_map(|id| catalog.unit(id)).map(describe).collect()
}

#[test]
fn any_history_of_changes_ends_like_a_fresh_load_and_reports_what_differs() {
    let pieces = [
        plain("a", "10.0.0.1"),
        plain("a", "10.0.0.2"),
        plain("b", "10.0.0.2"),
        plain("aa", "10.0.0.9"),
        pool("a", "big"),
        pool("a", "bog"),
        pool("b", "big"),
        pool("aa", "aa-control-plane-1"),
        template("big", "one"),
        template("big", "two"),
        template("aa-control-plane-1", "one"),
        secret("x"),
        eksa("aa", "b-c", "10.0.0.1", "1.33"),
        eksa("aa-b", "c", "10.0.0.3", "1.33"),
        release("1.33", "v1.33.1", ""),
        release("canary", "v1.33.2", "selector: {matchLabels: {site: aa}}"),
        patch("p", "clusterName: aa"),
        patch("q", "selector: {}"),
        patch("q", "selector: {matchLabels: {site: aa}}"),
        patch("p", "selector: {matchLabels: {site: aa-b}}"),
        own("Fleet", "main", "namespace: default"),
        definition("Cluster"),
        definition("Namespaced"),
        object("example.com/v1", "Site", "name: s, labels: {cluster.x-k8s.io/cluster-name: a}", ""),
        object("v1", "Namespace", "name: default", ""),
    ];
    let mut random = fastrand::Rng::with_seed(3);
    let (mut catalog, mut files) = (load(Vec::new()), BTreeMap::new());
    for _ in 0..600 {
        let mut changes = Vec::new();
        for _ in 0..random.usize(1..3) {
            let path = format!("{}/{}.yaml", random.u8(0..3), random.u8(0..3));
            let content: String =
                (0..random.usize(0..4)).map(|_| pieces[random.usize(..pieces.len())].as_str()).collect();
            let change = match random.u8(0..20) {
                0 => text(&path, "["),
                _ if content.is_empty() => removed(&path),
                _ => text(&path, content),
            };
            files.insert(path, change.clone());
            changes.push(change);
        }
        let before = snapshot(&catalog);
        let invalidated = catalog.apply(changes);
        let after = snapshot(&catalog);
        for id in before.keys().chain(after.keys()).filter(|id| !invalidated.units.contains(id)) {
            assert_eq!(before.get(id).map(|unit| &unit.0), after.get(id).map(|unit| &unit.0), "{id}");
        }
        if !catalog.has_unreadable() {
            let fresh = load(files.values().cloned().collect());
            assert_eq!(
                (after, catalog.problems(), catalog.fleet()),
                (snapshot(&fresh), fresh.problems(), fresh.fleet())
            );
        }
    }
}
