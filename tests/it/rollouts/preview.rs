//! `plan --base`, which has neither a cluster nor keys.

use super::*;

fn committed(specs: &[Spec]) -> Repo {
    let repo = Repo::new().unwrap();
    repo.write_all(&fleet::repository(specs)).unwrap();
    repo.commit("Add the fleet").unwrap();
    repo
}

fn preview(repo: &Repo, specs: &[Spec], arguments: &[&str]) -> Output {
    specs.iter().for_each(|spec| repo.write_all(&spec.files()).unwrap());
    plumbline().in_folder(repo.path()).run(&[&["plan", "--base", "HEAD"], arguments].concat()).unwrap()
}

#[test]
fn a_preview_counts_what_a_sync_then_does() {
    let before = [
        Spec::nutanix("aa").external_etcd(),
        Spec::vsphere("bb").pool("md-1", 2),
        Spec::plain("cc"),
        Spec::plain("dd"),
    ];
    let [a, b, c, d] = &before;
    let after = [
        a.version("1.34"),
        b.without_pool("md-1").count("md-0", 5),
        c.image("md-0", "new").count("md-0", 2),
        d.decommissioned(),
        Spec::plain("ee"),
    ];
    let fleet = Scenario::synced(&before);
    let plan = preview(&fleet.repo, &after, &["-o", "json"]).success().unwrap().json().unwrap();
    assert_eq!(entry(&plan, "cc")["pools"][0]["causes"], json!(["image changed"]));
    assert_eq!(entry(&plan, "dd")["deletesCluster"], true);

    fleet.push_work_tree();
    fleet.try_sync(&["--wait"]).success().unwrap();
    assert_eq!(to_replace(&plan), fleet.replaced());
    let sum = |what| items(&plan["clusters"]).iter().map(|c| c["machines"][what].as_u64().unwrap() as usize).sum();
    assert_eq!(Tally { added: sum("add"), replaced: sum("replace"), removed: sum("remove") }, fleet.sim.total());
    assert_eq!(fleet.sim.total(), Tally { added: 8, replaced: 11, removed: 9 });
}

#[test]
fn an_autoscaled_pool_is_counted_as_a_range() {
    let specs = [Spec::nutanix("aa"), Spec::plain("bb")].map(|spec| spec.autoscaled("md-0", 2, 9));
    let output = preview(&committed(&specs), &each(&specs, |spec| spec.image("md-0", "new")), &["--exit-code"]);
    assert_eq!(output.code, Some(2), "{}", output.text());
    assert!(output.stdout.contains("replaces 2 to 9 machines in md-0: image changed"), "{}", output.stdout);
    assert!(!output.stdout.contains("replaces 9 machines in"), "{}", output.stdout);
}

#[test]
fn an_encrypted_file_needs_no_key_and_shows_no_value() {
    let secret = |value: &str| {
        let data = format!("ENC[AES256_GCM,data:{value},iv:aXY=,tag:dGFn,type:str]");
        let sops = json!({"mac": data, "version": "3.9.0", "encrypted_regex": "^data$", "age": []});
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, "data": {"aa": data}, "sops": sops});
        yaml::stream(&[secret])
    };
    let repo = committed(&[]);
    repo.write("secret.yaml", secret("b2xk")).unwrap();
    repo.commit("Add a secret").unwrap();
    assert_eq!(preview(&repo, &[], &["--exit-code"]).code, Some(0));
    repo.write("secret.yaml", secret("bmV3")).unwrap();
    let output = preview(&repo, &[], &["--exit-code"]);
    assert!(output.code == Some(2) && output.stdout.contains("/data/aa"), "{}", output.text());
    assert!(!output.text().contains("bmV3"));
}

#[test]
fn policy_changes_show_whether_they_come_from_the_fleet_or_from_a_label() {
    let specs = [Spec::plain("aa").label("env", "prod"), Spec::plain("bb").label("env", "prod")];
    let repo = committed(&specs);
    let strict = json!([{"selector": {"matchLabels": {"env": "prod"}}, "approval": "required"}]);
    repo.write(fleet::POLICY_FILE, fleet::policy(json!({"policies": strict}))).unwrap();
    repo.commit("Add a policy").unwrap();

    repo.write(fleet::POLICY_FILE, fleet::policy(json!({"maxRolling": "50%", "policies": strict}))).unwrap();
    let changed = [specs[0].label("env", "dev"), specs[1].image("md-0", "new")];
    let plan = preview(&repo, &changed, &["-o", "json"]).success().unwrap().json().unwrap();
    let expected = json!([
        {"field": "maxRolling", "from": 5, "to": "50%", "clusters": []},
        {"field": "approval", "from": "required", "to": "automatic", "clusters": ["eksa-system/aa"]},
    ]);
    assert_eq!(plan["policy"], expected);
    assert_eq!(entry(&plan, "bb")["holds"][0]["reason"], "ApprovalRequired");

    repo.remove(fleet::POLICY_FILE).unwrap();
    let output = preview(&repo, &[], &[]);
    assert!(output.code == Some(1) && output.text().contains("the Fleet is removed"), "{}", output.text());
}

#[test]
fn a_preview_fails_on_what_a_sync_would_refuse_and_warns_of_orphans() {
    let [a, b, c] = ["aa", "bb", "cc"].map(Spec::nutanix);
    let repo = committed(&[a.clone(), b.clone(), c.clone()]);
    repo.remove(&c.folder()).unwrap();
    let output = preview(&repo, &[a.version("1.35"), b.endpoint("10.9.9.9")], &[]);
    assert_eq!(output.code, Some(1));
    for words in ["skips a minor version", "cannot be changed", "it has left git"] {
        assert!(output.text().contains(words), "{}", output.text());
    }
}

#[test]
fn a_comment_on_1000_clusters_fits_and_gives_the_whole_count() {
    let make = |n: u32| Spec::plain(&format!("c{n}")).endpoint(&format!("10.0.{}.{}", n / 250, 1 + n % 250));
    let specs: Vec<_> = (0..1000).map(make).collect();
    let changed = each(&specs, |spec| spec.image("md-0", &format!("own-of-{}", spec.name)));
    let comment = preview(&committed(&specs), &changed, &["-o", "markdown"]).success().unwrap().stdout;
    assert!(comment.chars().count() <= 65_536, "{}", comment.len());
    assert!(comment.replace(',', "").contains("- replaces 3000 machines in"), "{comment}");
    assert_eq!(comment.matches("```").count() % 2, 0);
}
