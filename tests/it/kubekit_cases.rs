//! The KubeKit rendering against the real provider's schema, and the planner against its real plans.

mod shared {
    use plumbline::model::VmEffect::{self, *};
    use plumbline::tofu::read_plan;

    use crate::support::*;

    fn case(name: &str) -> String {
        std::fs::read_to_string(shared(&format!("cases/kubekit/{name}"))).unwrap()
    }

    fn configuration(spec: &str) -> Output {
        let folder = Scratch::new().unwrap();
        let file = folder.write("cluster.yaml", spec).unwrap();
        plumbline().run(&["render", file.to_str().unwrap(), "-o", "json"]).unwrap()
    }

    fn check_block(body: &Value, schema: &Value, place: &str) {
        for (name, value) in body.as_object().unwrap().iter().filter(|(name, _)| *name != "count") {
            let (attribute, block) = (&schema["attributes"][name], &schema["block_types"][name]);
            if block.is_object() {
                assert!(block["max_items"].as_u64().is_none_or(|most| items(value).len() as u64 <= most));
                items(value).iter().for_each(|entry| check_block(entry, &block["block"], &format!("{place}.{name}")));
                continue;
            }
            assert!(attribute["optional"] == true || attribute["required"] == true, "{place}.{name} cannot be set");
            let fits = match attribute["type"].as_str().or(attribute["type"][0].as_str()).unwrap() {
                _ if text(value).starts_with("${") => true,
                "string" => value.is_string(),
                "number" => value.is_number(),
                "bool" => value.is_boolean(),
                "map" => value.is_object(),
                _ => value.is_array(),
            };
            assert!(fits, "{place}.{name} is not a {}", attribute["type"]);
        }
        let parts = ["attributes", "block_types"].into_iter().filter_map(|part| schema[part].as_object()).flatten();
        for (name, _) in parts.filter(|(_, part)| part["required"] == true || part["min_items"].as_u64() > Some(0)) {
            assert!(!body[name].is_null(), "{place}.{name} is required");
        }
    }

    #[test]
    #[ignore = "make test-shared"]
    fn the_configuration_fits_the_providers_schema() {
        let schemas: Value = serde_json::from_str(&case("provider-schema.json")).unwrap();
        let provider = &schemas["provider_schemas"]["registry.opentofu.org/vmware/vsphere"];
        let upstream = format!("version: '1.0'\nkind: cluster\nname: demo\n{}", case("vsphere-platform.yaml"));
        assert!(configuration(&upstream).stderr.contains("placeholder"));
        let filled_in = upstream.replace("# Required value. Example: ", "");
        for spec in [&filled_in, include_str!("../../config/kubekit/depot/cluster.yaml")] {
            let rendered = configuration(spec).success().unwrap().json().unwrap();
            let [entry] = items(&rendered) else { panic!("not one entry: {rendered}") };
            for (section, schemas) in [("resource", "resource_schemas"), ("data", "data_source_schemas")] {
                for (kind, blocks) in entry[section].as_object().unwrap() {
                    let schema = &provider[schemas][kind]["block"];
                    blocks.as_object().unwrap().values().for_each(|body| check_block(body, schema, kind));
                }
            }
            for reference in entry.to_string().split("${data.").skip(1) {
                let parts: Vec<_> = reference.split(['.', '[', '}']).take(3).collect();
                assert!(entry["data"][parts[0]][parts[1]].is_object(), "{parts:?} is not declared");
                assert!(provider["data_source_schemas"][parts[0]]["block"]["attributes"][parts[2]].is_object());
            }
        }
    }

    #[test]
    #[ignore = "make test-shared"]
    fn the_real_plans_are_read() {
        let all = |effect| vec![("master", effect), ("worker", effect), ("worker", effect)];
        let cases: [(_, Vec<(_, VmEffect)>, &[&str]); 8] = [
            ("create", all(Add), &[]),
            ("unchanged", vec![], &[]),
            ("scale-up", vec![("worker", Add)], &[]),
            ("scale-down", vec![("worker", Remove)], &[]),
            ("more-cpus", vec![("worker", Reboot); 2], &["cpus changed"]),
            ("new-ssh-key", all(Reboot), &["public_key changed"]),
            ("new-template", vec![("worker", Replace); 2], &["template_name changed"]),
            ("destroy", all(Remove), &[]),
        ];
        for (name, expected, causes) in cases {
            let plan = read_plan(case(&format!("plans/{name}.json")).as_bytes()).unwrap();
            let effects: Vec<_> = plan.changes.iter().map(|change| (change.pool.as_str(), change.effect)).collect();
            assert_eq!(effects, expected, "{name}");
            assert_eq!(plan.existing.len(), if name == "create" { 0 } else { 3 });
            for change in &plan.changes {
                assert_eq!(
                    (&change.causes, change.fields.len()),
                    (&causes.iter().map(|c| c.to_string()).collect(), causes.len())
                );
            }
        }
    }
}
