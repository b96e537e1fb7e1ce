//! A KubeKit cluster's life through the real OpenTofu and its kubernetes backend. See `tests/tofu/stand-in.sh`.

mod tofu {
    use std::collections::BTreeMap;
    use std::fs;
    use std::os::unix::fs::PermissionsExt as _;

    use plumbline_lab::process::{command, run};

    use crate::kubekit::*;
    use crate::support::*;

    const STATE: &str = "plumbline-system/tfstate-default-depot";
    const LOCK: &str = "plumbline-system/lock-tfstate-default-depot";

    fn stand_in() -> Kit {
        let mut kit = Kit::new(&[]);
        let (controls, project) = (kit.folder.path().display(), env!("CARGO_MANIFEST_DIR"));
        let script = format!("#!/bin/sh\nSTAND_IN='{controls}' exec '{project}/tests/tofu/stand-in.sh' \"$@\"\n");
        let program = kit.folder.write("tofu", script).unwrap();
        fs::set_permissions(&program, fs::Permissions::from_mode(0o755)).unwrap();
        kit.flags = vec!["--tofu".into(), program.display().to_string()];
        kit
    }

    fn synced() -> Kit {
        let kit = stand_in();
        assert_eq!(kit.sync(), "Synced");
        kit
    }

    /// A person's own `tofu`, on the same state.
    fn tofu(kit: &Kit, arguments: &[&str]) -> String {
        let backend = json!({"kubernetes": {"secret_suffix": "depot", "namespace": "plumbline-system"}});
        kit.folder.write("person/main.tf.json", json!({"terraform": {"backend": backend}}).to_string()).unwrap();
        let once = |arguments: &[&str]| {
            let mut tofu = command("tofu").unwrap();
            tofu.env("KUBE_CONFIG_PATH", kit.lab.kubeconfig(User::Admin).unwrap());
            run(tofu.current_dir(kit.folder.join("person")).args(arguments)).unwrap_or_else(|error| error.to_string())
        };
        if !kit.folder.join("person/.terraform").exists() {
            once(&["init"]);
        }
        once(arguments)
    }

    fn state(kit: &Kit) -> Value {
        serde_json::from_str(&tofu(kit, &["state", "pull"])).unwrap()
    }

    /// By name less `depot-`: each VM's settings, with an `id` that changes when it is replaced.
    fn vms(kit: &Kit) -> BTreeMap<String, Value> {
        let vm = |instance: &Value| {
            let mut vm = instance["attributes"]["input"]["value"].clone();
            vm["id"] = instance["attributes"]["id"].clone();
            (text(&vm["name"]).replace("depot-", ""), vm)
        };
        items(&state(kit)["resources"]).iter().flat_map(|resource| items(&resource["instances"])).map(vm).collect()
    }

    fn replaced(before: &BTreeMap<String, Value>, kit: &Kit) -> Vec<String> {
        let differs = |(name, vm): &(String, Value)| before.get(name).is_some_and(|old| old["id"] != vm["id"]);
        vms(kit).into_iter().filter(differs).map(|(name, _)| name).collect()
    }

    fn edit_first_worker_in_vcenter(kit: &Kit, field: &str, value: Value) {
        let mut state = state(kit);
        state["serial"] = (state["serial"].as_u64().unwrap() + 1).into();
        state["resources"][1]["instances"][0]["attributes"]["input"]["value"][field] = value;
        kit.folder.write("person/edited", state.to_string()).unwrap();
        tofu(kit, &["state", "push", "edited"]);
    }

    fn set(kit: &Kit, control: &str) {
        kit.folder.write(control, "1").unwrap();
    }

    fn unset(kit: &Kit, control: &str) {
        fs::remove_file(kit.folder.join(control)).unwrap();
    }

    fn wait_creating(kit: &Kit) {
        wait_until("a VM is being created", || kit.folder.join("creating").exists()).unwrap();
    }

    #[test]
    #[ignore = "make test-tofu"]
    fn create_change_and_decommission() {
        let mut kit = stand_in();
        let hostile = "${file(\"/etc/hostname\")} %{if} $${x}";
        kit.edit(json!({"platforms": {"vsphere": {"folder": hostile}}}));
        kit.mark();
        assert_eq!(kit.plan()["machines"], json!({"add": 3, "replace": 0, "remove": 0}));
        assert_eq!(kit.writes(), [""; 0]);

        assert_eq!(kit.sync(), "Synced");
        let created = vms(&kit);
        assert_eq!(created.keys().collect::<Vec<_>>(), ["master-01", "worker-01", "worker-02"]);
        assert_eq!(created["worker-02"]["folder"], hostile);
        assert_eq!(items(&state(&kit)["outputs"]["nodes"]["value"]).len(), 3);
        assert_eq!(kit.status(DEPOT)["history"][0]["outcome"], "Created");
        kit.mark();
        assert_eq!((kit.sync(), kit.plan(), kit.writes()), ("Synced".into(), Value::Null, vec![]));

        kit.edit_pools(json!({"master": {"cpus": 8}, "worker": {"template_name": "kubekit-os-2"}}));
        assert_eq!(kit.plan()["machines"]["replace"], 2);
        assert_eq!(kit.sync(), "Synced");
        assert_eq!(replaced(&created, &kit), ["worker-01", "worker-02"]);
        assert_eq!(vms(&kit)["master-01"]["num_cpus"], 8);
        assert_eq!(kit.status(DEPOT)["history"][0]["outcome"], "Completed");

        kit.edit(json!({"platforms": {"vsphere": {"kube_api_ssl_port": 8443}}}));
        assert_eq!(kit.sync(), "Synced");
        assert_eq!(state(&kit)["outputs"]["service_port"]["value"], "8443");

        kit.push_removal(FILE);
        assert_eq!((kit.sync().as_str(), vms(&kit).len()), ("Orphaned", 3));
        kit.decommission();
        assert_eq!(kit.plan()["deletesCluster"], true);
        assert_eq!((kit.sync().as_str(), vms(&kit).len()), ("Deleted", 0));
        kit.edit(json!({"metadata": {"annotations": null}}));
        assert_eq!((kit.sync().as_str(), vms(&kit).len()), ("Deleted", 0));
    }

    #[test]
    #[ignore = "make test-tofu"]
    fn the_cluster_that_plumbline_runs_in_is_never_destroyed() {
        let mut kit = synced();
        let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "depot-master-01.example.com"}});
        kit.api.create(&node).unwrap();
        kit.decommission();
        assert_eq!((kit.try_sync().code, vms(&kit).len()), (Some(1), 3));
        assert!(kit.message().contains("the cluster that it runs in"), "{}", kit.message());
    }

    #[test]
    #[ignore = "make test-tofu"]
    fn r5_scaling_goes_on_while_a_replacement_is_held() {
        let mut kit = synced();
        let before = vms(&kit);
        kit.push_policy(json!({"policies": [{"approval": "required"}]}));
        kit.edit_pools(json!({"worker": {"count": 3, "template_name": "kubekit-os-2"}}));
        assert_eq!(kit.sync(), "Held");
        assert_eq!(kit.holds(DEPOT), ["ApprovalRequired"]);
        assert_eq!((vms(&kit).len(), replaced(&before, &kit).len()), (4, 0));

        kit.approve();
        kit.edit_pools(json!({"worker": {"template_name": "kubekit-os-3"}}));
        assert_eq!((kit.sync().as_str(), replaced(&before, &kit).len()), ("Held", 0));
        kit.approve();
        assert_eq!(kit.sync(), "Synced");
        assert_eq!(replaced(&before, &kit), ["worker-01", "worker-02"]);

        kit.edit_pools(json!({"worker": {"count": 1}}));
        assert_eq!((kit.sync().as_str(), vms(&kit).len()), ("Held", 4));
        kit.approve();
        assert_eq!((kit.sync().as_str(), vms(&kit).len()), ("Synced", 2));
    }

    #[test]
    #[ignore = "make test-tofu"]
    fn drift_is_found_on_the_interval_and_disrupts_only_with_approval() {
        let mut kit = synced();
        kit.start(&["--tofu-interval", "1s"]);
        tofu(&kit, &["state", "rm", "-lock-timeout=1m", "terraform_data.worker[1]"]);
        wait_until("the VM is back", || kit.status(DEPOT)["history"][0]["outcome"] == "Repaired").unwrap();
        kit.wait_phase(DEPOT, "Synced");
        assert_eq!(vms(&kit).len(), 3);

        edit_first_worker_in_vcenter(&kit, "num_cpus", json!(16));
        kit.wait_hold(DEPOT, "RepairDisrupts");
        let drift = &kit.status(DEPOT)["drift"][0];
        assert_eq!([&drift["name"], &drift["path"], &drift["found"]], ["depot-worker-01", "/num_cpus", "16"]);
        let labels = [("cluster_name", "depot"), ("provider", "kubekit"), ("phase", "Drifted")];
        wait_until("it shows", || kit.metrics().sum("plumbline_cluster_phase", &labels) == 1.0).unwrap();
        kit.approve();
        kit.wait_phase(DEPOT, "Synced");
        let before = vms(&kit);
        assert_eq!(before["worker-01"]["num_cpus"], 4);

        set(&kit, "generation");
        kit.wait_hold(DEPOT, "Inherited");
        assert_eq!(replaced(&before, &kit), [""; 0]);
    }

    #[test]
    #[ignore = "make test-tofu"]
    fn a_lost_state_creates_nothing_and_a_state_that_is_brought_along_replaces_nothing() {
        let mut kit = synced();
        let before = vms(&kit);
        kit.folder.write("person/saved", state(&kit).to_string()).unwrap();
        kit.api.delete("Secret", STATE).unwrap();
        assert_eq!(kit.sync(), "Missing");
        assert_eq!(kit.api.find("Secret", STATE).unwrap(), None);

        tofu(&kit, &["state", "push", "saved"]);
        kit.edit_pools(json!({"worker": {"template_name": "kubekit-os-2"}}));
        assert_eq!(kit.sync(), "Held");
        assert_eq!((kit.holds(DEPOT), vms(&kit)), (vec!["Inherited".to_owned()], before));
    }

    #[test]
    #[ignore = "make test-tofu"]
    fn a_killed_run_is_taken_over_and_holds_up_no_other_cluster() {
        let mut kit = synced();
        let before = vms(&kit);
        set(&kit, "slow");
        kit.edit_pools(json!({"worker": {"count": 3}}));
        kit.start(&[]);
        wait_creating(&kit);
        kit.wait_phase(DEPOT, "Progressing");
        assert!(tofu(&kit, &["state", "rm", "terraform_data.worker[0]"]).contains("already locked"));
        kit.push(&Spec::nutanix("edge"));
        kit.wait_phase("edge", "Synced");

        // Not `Scenario::kill`, which would remove the lock too.
        let lock = kit.get("Lease", LOCK);
        kit.daemon.as_mut().unwrap().kill();
        let group = format!("-{}", fs::read_to_string(kit.folder.join("apply.pid")).unwrap().trim());
        run(command("sh").unwrap().args(["-c", "kill -s KILL -- \"$0\"", &group])).unwrap();
        kit.kill();
        let metadata = json!({"name": lock["metadata"]["name"], "namespace": "plumbline-system"});
        let left =
            json!({"apiVersion": lock["apiVersion"], "kind": "Lease", "metadata": metadata, "spec": lock["spec"]});
        kit.api.create(&left).unwrap();
        unset(&kit, "slow");

        assert_eq!(kit.try_sync().code, Some(1));
        assert!(kit.message().contains("locked by another plumbline"), "{}", kit.message());
        kit.daemon.as_mut().unwrap().restart().unwrap();
        kit.wait_phase(DEPOT, "Synced");
        assert_eq!((vms(&kit).len(), replaced(&before, &kit).len()), (4, 0));
        assert_eq!(kit.get("Lease", LOCK)["spec"]["holderIdentity"], Value::Null);
    }

    #[test]
    #[ignore = "make test-tofu"]
    fn a_stopped_daemon_leaves_its_state_stored_and_unlocked() {
        let mut kit = stand_in();
        set(&kit, "slow");
        kit.start(&["--bootstrap"]);
        wait_creating(&kit);
        kit.stop();
        assert_eq!(kit.get("Lease", LOCK)["spec"]["holderIdentity"], Value::Null);
        assert!(!vms(&kit).is_empty());
    }

    #[test]
    #[ignore = "make test-tofu"]
    fn a_persons_lock_is_never_broken_and_an_expired_one_of_ours_is() {
        let mut kit = synced();
        let hold =
            |holder: &str| json!({"spec": {"holderIdentity": holder, "renewTime": "2020-01-01T00:00:00.000000Z"}});
        kit.api.merge("Lease", LOCK, hold("4f1c")).unwrap();
        kit.edit_pools(json!({"worker": {"count": 3}}));
        assert_eq!(kit.try_sync().code, Some(1));
        assert!(kit.message().contains("tofu force-unlock 4f1c"), "{}", kit.message());
        assert_eq!(vms(&kit).len(), 3);

        kit.api.merge("Lease", LOCK, hold("plumbline-elsewhere")).unwrap();
        assert_eq!((kit.sync().as_str(), vms(&kit).len()), ("Synced", 4));
    }

    #[test]
    #[ignore = "make test-tofu"]
    fn a_state_that_the_server_refuses_is_kept_and_stored_later() {
        let mut kit = synced();
        let mut secret = kit.get("Secret", STATE);
        kit.api.merge("Secret", STATE, json!({"immutable": true})).unwrap();
        kit.edit_pools(json!({"worker": {"count": 3}}));
        assert_eq!(kit.try_sync().code, Some(1));
        assert!(kit.message().contains("errored.tfstate"), "{}", kit.message());

        kit.api.delete("Secret", STATE).unwrap();
        json_patch::merge(&mut secret, &json!({"metadata": {"resourceVersion": null, "uid": null}}));
        kit.api.create(&secret).unwrap();
        unset(&kit, "apply.pid");
        assert_eq!((kit.sync().as_str(), vms(&kit).len()), ("Synced", 4));
        assert!(!kit.folder.join("apply.pid").exists(), "the VM was created twice");
    }

    #[test]
    #[ignore = "make test-tofu"]
    fn s1_the_login_reaches_tofu_by_its_environment_and_nothing_else() {
        let kit = synced();
        let environment = |command: &str| fs::read_to_string(kit.folder.join(format!("{command}.env"))).unwrap();
        for wanted in [&format!("VSPHERE_PASSWORD={PASSWORD}"), "VSPHERE_ALLOW_UNVERIFIED_SSL=false"] {
            assert!(environment("apply").contains(wanted));
        }
        assert!(!environment("apply").contains("NO_COLOR") && !environment("init").contains(PASSWORD));
        assert!(run(command("grep").unwrap().args(["-r", PASSWORD]).arg(kit.folder.join("cache"))).is_err());

        set(&kit, "refuse-login");
        let shown = kit.try_sync().text() + &json!([kit.status(DEPOT), kit.api.list("Event").unwrap()]).to_string();
        assert!(shown.contains("login refused for (masked) with (masked)") && !shown.contains("horse"), "{shown}");
    }

    #[test]
    #[ignore = "make test-tofu"]
    fn a_missing_provider_is_named() {
        let empty = Scratch::new().unwrap();
        let kit = Kit::new(&["--tofu-plugin-dir", empty.path().to_str().unwrap()]);
        assert_eq!(kit.try_sync().code, Some(1));
        assert!(kit.message().contains("cannot get the provider vmware/vsphere"), "{}", kit.message());
    }
}
