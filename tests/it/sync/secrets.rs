//! Secret values reach their objects, and nothing else.

use super::*;

/// All that `plan` and `validate` print.
fn previews(fleet: &Scenario) -> String {
    let plans = ["text", "json", "markdown"].map(|format| fleet.run(&["plan", "-o", format]).text());
    plans.concat() + &fleet.run(&["validate", "."]).text() + &fleet.run(&["plan", "--base", "HEAD~1"]).text()
}

/// All that the daemon has shown or stored, outside the objects' own content.
fn traces(fleet: &Scenario) -> String {
    let stored = ["ClusterSync", "FleetSync", "Event"].into_iter().flat_map(|kind| fleet.api.list(kind).unwrap());
    let kinds = ["Secret", "KubeadmControlPlane", "KubeadmConfigTemplate", "MachineDeployment"];
    let metadata =
        kinds.into_iter().flat_map(|kind| fleet.api.list(kind).unwrap()).map(|object| object["metadata"].clone());
    let stored: String = stored.chain(metadata).map(|value| value.to_string()).collect();
    let status =
        [&["status"][..], &["status", "aa"], &["status", "-o", "json"]].map(|command| fleet.run(command).text());
    [stored, status.concat(), fleet.daemon().log(), fleet.metrics().text].concat()
}

/// As typed, and in base64 from each of the three places in a longer text at which it can start.
#[track_caller]
fn assert_hidden(secret: &str, shown: &str) {
    let encoded = (0..3).map(|skipped| {
        let bytes = &secret.as_bytes()[skipped..];
        BASE64_STANDARD.encode(&bytes[..bytes.len() / 3 * 3])
    });
    for form in encoded.chain([secret.to_owned()]) {
        let line = shown.lines().find(|line| line.contains(&form));
        assert_eq!(line, None, "{secret} shows as {form}");
    }
}

fn verbose(fleet: &Scenario) -> Plumbline {
    fleet.plumbline().env("PLUMBLINE_LOG_LEVEL", "trace")
}

#[test]
fn s1_a_faulty_secret_shows_its_values_nowhere() {
    const MARKER: &str = "marker-of-a-secret";
    let mut fleet = Scenario::new([&Spec::plain("aa")]);
    let faults = [
        ("unknown-field", "", "strngData: {b: VALUE}"),
        ("wrong-type", "", "data: {b: [VALUE]}"),
        ("not-base64", "", "data: {b: VALUE}"),
        ("unknown-metadata", ", lables: {a: b}", ""),
        ("wrong-metadata", ", annotations: [a]", ""),
        ("refused", "", "type: kubernetes.io/dockerconfigjson"),
        ("sound", "", ""),
    ];
    let secret = |name: &str, metadata: &str, rest: &str, value: &str| {
        let head = format!("apiVersion: v1\nkind: Secret\nmetadata: {{name: {name}{metadata}}}\n");
        format!("{head}stringData: {{.dockerconfigjson: VALUE}}\n{rest}\n").replace("VALUE", value)
    };
    // Each fault meets a patch of a Secret that is there, and a create.
    for (name, ..) in faults {
        fleet.repo.write(&format!("{name}/old.yaml"), secret(name, "", "", &format!("old-{MARKER}"))).unwrap();
    }
    fleet.push_work_tree();
    fleet.converge_with(&["--bootstrap"]);
    for (name, metadata, rest) in faults {
        fleet.repo.write(&format!("{name}/old.yaml"), secret(name, metadata, rest, MARKER)).unwrap();
        fleet.repo.write(&format!("{name}/new.yaml"), secret(&format!("{name}-new"), metadata, rest, MARKER)).unwrap();
    }
    fleet.push_file("unparsable/secret.yaml", &secret("unparsable", "", "data: {b: VALUE, b: 'VALUE", MARKER));

    let mut shown = previews(&fleet);
    let sync = verbose(&fleet).run(&["sync", "--repo", &fleet.repo.url()]).unwrap();
    assert_eq!(sync.code, Some(1));
    assert!(sync.text().contains("lables") && sync.text().contains("strngData"), "{}", sync.text());
    shown += &(sync.text() + &fleet.try_sync(&["-o", "json"]).text());
    fleet.daemon = Some(verbose(&fleet).daemon(&fleet.repo.url(), &[]).unwrap());
    wait_until("the daemon has tried", || fleet.daemon().log().contains("cannot create Secret default/refused-new"))
        .unwrap();
    fleet.edit_as("kubectl-edit", "Secret", "default/sound", json!({"stringData": {"extra": format!("new-{MARKER}")}}));
    wait_field(&fleet, "Secret", "default/sound", "/data/extra", Value::Null);
    assert_eq!(secret_text(&fleet.get("Secret", "default/sound")), format!("{MARKER}\n"));
    assert_hidden(MARKER, &(shown + &traces(&fleet)));
}

#[test]
fn s1_a_registry_password_in_a_control_planes_files_shows_nowhere_before_or_after_its_rotation() {
    const PASSWORDS: [&str; 2] = ["first-registry-password", "second-registry-password"];
    let mirror = |port: &str| {
        let mirror = json!({"endpoint": "mirror.example.com", "port": port, "authenticate": true});
        Spec::nutanix("aa").patch("Cluster", json!({"spec": {"registryMirrorConfiguration": mirror}}))
    };
    let mut fleet = Scenario::new([&mirror("443")]);
    let set_password = |fleet: &Scenario, password: &str| {
        let (metadata, data) =
            (json!({"name": "registry-credentials"}), json!({"username": "ci", "password": password}));
        fleet
            .api
            .apply(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data}))
            .unwrap();
    };
    let has_password = |fleet: &Scenario, password: &str| {
        fleet.get("KubeadmControlPlane", "aa").to_string().contains(&BASE64_STANDARD.encode(format!("ci:{password}")))
    };
    set_password(&fleet, PASSWORDS[0]);
    let mut shown = previews(&fleet);
    fleet.daemon = Some(verbose(&fleet).daemon(&fleet.repo.url(), &["--bootstrap"]).unwrap());
    wait_synced(&fleet, &["aa"]);
    assert!(has_password(&fleet, PASSWORDS[0]));

    fleet.mark();
    set_password(&fleet, PASSWORDS[1]);
    fleet.wait_hold("aa", "Inherited");
    assert_eq!(fleet.replaced(), NOTHING, "no commit asked for it");
    shown += &(previews(&fleet) + &traces(&fleet));
    assert!(shown.contains("hosts.toml") && shown.contains("(masked)"));

    // Drift quotes the live file, which has the password that no input has any more.
    let files = fleet.get("KubeadmControlPlane", "aa")["spec"]["kubeadmConfigSpec"]["files"].clone();
    let mut copy = items(&files).iter().find(|file| text(&file["path"]).ends_with("hosts.toml")).unwrap().clone();
    copy["path"] = "/root/hosts.toml".into();
    let addition = json!([{"op": "add", "path": "/spec/kubeadmConfigSpec/files/-", "value": copy}]);
    fleet.api.as_manager("kubectl-edit").patch("KubeadmControlPlane", "aa", addition).unwrap();
    wait_until("the drift is reported", || fleet.status("aa")["driftedObjects"] == 1).unwrap();
    fleet.repo.write_all(&mirror("8443").files()).unwrap();
    shown += &(previews(&fleet) + &traces(&fleet));
    fleet.push_work_tree();
    wait_until("the commit takes the new password along", || has_password(&fleet, PASSWORDS[1])).unwrap();
    fleet.settle();
    shown += &traces(&fleet);
    PASSWORDS.iter().chain(&[fleet::PASSWORD]).for_each(|password| assert_hidden(password, &shown));
}

#[test]
fn s3_copies_follow_rotated_credentials_and_no_machine_is_replaced() {
    const ROTATED: &str = r#"rotated "pass\word" $(x)"#;
    let mut fleet = Scenario::running([&Spec::nutanix("aa"), &Spec::vsphere("bb")]);
    let holders = |fleet: &Scenario, part: &str| -> Vec<String> {
        let has_part = |secret: &Value| {
            let content = secret_text(secret);
            let words = content.split(|character: char| character.is_whitespace() || character == '"');
            let inner: Vec<_> = words.flat_map(|word| BASE64_STANDARD.decode(word)).flatten().collect();
            content.contains(part) || String::from_utf8_lossy(&inner).contains(part)
        };
        let secrets = fleet.api.list("Secret").unwrap().into_iter().filter(has_part);
        secrets.map(|secret| text(&secret["metadata"]["name"]).to_owned()).collect()
    };
    let before = holders(&fleet, fleet::PASSWORD);
    assert!(before.len() >= 6, "two sources, and for each cluster a copy and its cloud controller's: {before:?}");

    fleet::credentials(ROTATED).iter().for_each(|secret| drop(fleet.api.apply(secret).unwrap()));
    wait_until("every copy follows", || holders(&fleet, "rotated ") == before).unwrap();
    wait_synced(&fleet, &["aa", "bb"]);
    assert_eq!(holders(&fleet, fleet::PASSWORD), NOTHING);
    assert!(fleet.writes().iter().all(|write| write.starts_with("patch secrets")), "{:#?}", fleet.writes());
    assert_eq!(fleet.replaced(), NOTHING);
    let copy: Value = serde_json::from_str(&secret_text(&fleet.get("Secret", "capx-aa"))).unwrap();
    assert_eq!(copy[0]["data"]["prismCentral"]["password"], ROTATED);
    [fleet::PASSWORD, r#"rotated "pass"#].iter().for_each(|password| assert_hidden(password, &traces(&fleet)));
    assert_restart_is_quiet(&mut fleet);
}
