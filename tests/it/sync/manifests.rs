//! Manifests that have nothing to do with Cluster API.

use plumbline_lab::crds::schema;

use super::*;

const APPLICATION: &str = "
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: shop}
spec:
  replicas: 2
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}, creationTimestamp: null}
    spec:
      hostNetwork: false
      containers:
        - name: web
          image: registry.example.com/web:1.10
          args: []
          ports: [{containerPort: 80}, {containerPort: 53, protocol: UDP}]
          env: [{name: EMPTY, value: ''}, {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]
          resources: {requests: {cpu: 0.5, memory: 1024Mi}, limits: {hugepages-2Mi: 2048Mi, example.com/gpu: 1}}
      volumes: [{name: scratch, emptyDir: {}}]
---
apiVersion: v1
kind: Service
metadata: {name: web, namespace: shop}
spec: {selector: {app: web}, ports: [{name: http, port: 80}]}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: web, namespace: shop}
data: {colour: red, empty: '', dropped: x}
---
apiVersion: v1
kind: Secret
metadata: {name: web, namespace: shop}
stringData: {token: first-token}
---
apiVersion: v1
kind: ResourceQuota
metadata: {name: web, namespace: shop}
spec: {hard: {pods: 10, requests.cpu: 0.5}}
";

fn namespace(name: &str) -> String {
    yaml::stream(&[json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})])
}

#[test]
fn an_application_syncs_stays_quiet_changes_and_is_pruned() {
    let mut fleet = Scenario::new([]);
    fleet.repo.write("shop/namespace.yaml", namespace("shop")).unwrap();
    fleet.push_file("shop/application.yaml", APPLICATION);
    fleet.sync();
    assert_eq!((fleet.writes().len(), fleet.writes()[0].as_str()), (6, "create namespaces shop"));
    assert_sync_is_quiet(&fleet);

    fleet.start(&[]);
    fleet.settle();
    let address = fleet.get("Service", "shop/web")["spec"]["clusterIP"].clone();
    let edits = [
        ("web:1.10", "web:1.1"),
        ("{containerPort: 80}", "{containerPort: 8080, name: http}"),
        ("{name: EMPTY, value: ''}, ", ""),
        ("emptyDir: {}", "configMap: {name: web}"),
        ("port: 80}", "port: 81}"),
        ("colour: red, empty: '', dropped: x", "colour: blue, empty: ''"),
        ("first-token", "second-token"),
    ];
    fleet.push_file(
        "shop/application.yaml",
        &edits.iter().fold(APPLICATION.to_owned(), |text, (a, b)| text.replace(a, b)),
    );
    fleet.settle();
    let patched = ["configmaps", "deployments", "secrets", "services"].map(|resource| format!("patch {resource} web"));
    assert_eq!(sorted(fleet.writes()), patched);
    let pod = fleet.get("Deployment", "shop/web")["spec"]["template"]["spec"].clone();
    let container = &pod["containers"][0];
    assert_eq!(container["image"], "registry.example.com/web:1.1");
    let http = json!({"containerPort": 8080, "name": "http", "protocol": "TCP"});
    assert_eq!(container["ports"], json!([http, {"containerPort": 53, "protocol": "UDP"}]));
    assert_eq!(items(&container["env"]).len(), 1);
    assert_eq!(pod["volumes"], json!([{"name": "scratch", "configMap": {"name": "web", "defaultMode": 420}}]));
    let service = fleet.get("Service", "shop/web")["spec"].clone();
    assert_eq!(
        (&service["clusterIP"], items(&service["ports"]).len(), &service["ports"][0]["port"]),
        (&address, 1, &json!(81))
    );
    assert_eq!(fleet.get("ConfigMap", "shop/web")["data"], json!({"colour": "blue", "empty": ""}));
    assert_eq!(secret_text(&fleet.get("Secret", "shop/web")), "second-token\n");
    assert_restart_is_quiet(&mut fleet);

    let image = "/spec/template/spec/containers/0/image";
    fleet
        .api
        .as_manager("kubectl-set")
        .patch("Deployment", "shop/web", json!([{"op": "replace", "path": image, "value": "x"}]))
        .unwrap();
    wait_field(&fleet, "Deployment", "shop/web", image, container["image"].clone());
    fleet.api.delete("ConfigMap", "shop/web").unwrap();
    wait_field(&fleet, "ConfigMap", "shop/web", "/data/colour", json!("blue"));

    // With the daemon away, only the records know which types to look through.
    fleet.stop();
    fleet.mark();
    fleet.push_removal("shop");
    fleet.sync();
    let deleted = ["configmaps", "deployments", "resourcequotas", "secrets", "services"];
    assert_eq!(sorted(fleet.writes()), deleted.map(|resource| format!("delete {resource} web")));
    assert_eq!(fleet.plan()["shared"][0]["holds"][0]["reason"], "ApprovalRequired", "for the Namespace");
}

fn definition(kind: &str, fields: &str) -> Value {
    schema::crd("example.com/v1", kind, schema::object([(fields, schema::string())]))
}

fn custom(kind: &str, spec: Value) -> Value {
    json!({"apiVersion": "example.com/v1", "kind": kind, "metadata": {"name": "one"}, "spec": spec})
}

#[test]
fn a_crd_and_its_resource_arrive_and_grow_in_one_commit() {
    let mut fleet = Scenario::new([]);
    let documents = |fields: &str, spec: Value| {
        let global = schema::cluster_scoped(definition("Region", fields));
        yaml::stream(&[custom("Widget", spec.clone()), custom("Region", spec), definition("Widget", fields), global])
    };
    fleet.push_file("custom.yaml", &documents("colour", json!({"colour": "red"})));
    let plan = fleet.plan();
    assert_eq!((steps(&plan).len(), &plan["errors"]), (4, &json!([])), "{plan:#}");
    fleet.sync();
    assert_eq!(fleet.writes().len(), 4);
    assert_sync_is_quiet(&fleet);

    fleet.push_file("custom.yaml", &documents("colour shape", json!({"shape": "round"})));
    let plan = fleet.plan();
    assert_eq!((steps(&plan).len(), &plan["errors"]), (4, &json!([])), "{plan:#}");
    fleet.sync();
    for (kind, name) in [("Widget", "default/one"), ("Region", "one")] {
        assert_eq!(fleet.get(kind, name)["spec"], json!({"shape": "round"}));
    }

    fleet.start(&[]);
    fleet.settle();
    fleet.push_file("more.yaml", &yaml::stream(&[custom("Gadget", json!({})), definition("Gadget", "colour")]));
    wait_until("the daemon does the same", || fleet.api.find("Gadget", "default/one")).unwrap();
}

#[test]
fn a_cluster_scoped_kind_that_only_the_server_knows_syncs_changes_and_is_pruned() {
    let mut fleet = Scenario::new([]);
    fleet.lab.install(&[schema::cluster_scoped(definition("Zone", "colour"))]).unwrap();
    let mut zone = custom("Zone", json!({"colour": "red"}));
    fleet.push_file("zone.yaml", &yaml::stream(&[zone.clone()]));
    fleet.sync();
    assert_eq!(
        attempts(&fleet).iter().filter(|write| write.contains("zones")).collect::<Vec<_>>(),
        ["create zones one"]
    );
    assert_sync_is_quiet(&fleet);

    // kustomize gives a namespace to every kind that it does not know.
    fleet::merge(&mut zone, &json!({"metadata": {"namespace": "shop"}, "spec": {"colour": "blue"}}));
    fleet.push_file("zone.yaml", &yaml::stream(&[zone]));
    fleet.start(&[]);
    wait_field(&fleet, "Zone", "one", "/spec/colour", json!("blue"));
    fleet.settle();
    fleet.push_removal("zone.yaml");
    wait_until("it is pruned", || fleet.names("Zone").is_empty()).unwrap();
    assert_eq!(fleet.writes(), ["patch zones one", "delete zones one"]);
}

#[test]
fn config_maps_of_900_kb_sync_change_and_are_repaired() {
    let fleet = Scenario::new([]);
    let many: Value = (0..9000).map(|index| (format!("key-{index:05}"), format!("{index:090}"))).collect();
    let mut maps = [("one", json!({"key-00000": "a line of text\n".repeat(60_000), "key-00001": "x"})), ("many", many)];
    let push = |maps: &[(&str, Value)]| {
        for (name, data) in maps {
            let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data});
            fleet.repo.write(&format!("{name}.json"), map.to_string()).unwrap();
        }
        fleet.push_work_tree();
    };
    let assert_live = |maps: &[(&str, Value)]| {
        for (name, data) in maps {
            assert!(fleet.get("ConfigMap", &format!("default/{name}"))["data"] == *data, "{name} differs");
        }
    };
    push(&maps);
    fleet.sync();
    assert_live(&maps);
    assert_sync_is_quiet(&fleet);

    for (_, data) in &mut maps {
        fleet::merge(data, &json!({"key-00001": null, "added": "y"}));
    }
    push(&maps);
    fleet.sync();
    assert_live(&maps);
    for (name, _) in &maps {
        fleet.edit_as(
            "kubectl-edit",
            "ConfigMap",
            &format!("default/{name}"),
            json!({"data": {"key-00000": "edited"}}),
        );
    }
    fleet.sync();
    assert_live(&maps);
    assert_sync_is_quiet(&fleet);
}
