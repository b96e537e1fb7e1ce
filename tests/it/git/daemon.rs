//! The daemon itself, against git hosts that misbehave.

use std::fs;

use anyhow::Result;
use hmac::{Hmac, KeyInit as _, Mac as _};
use plumbline_lab::process::{command, run};

use super::programs::{Gitea, SshHost};
use crate::support::*;

const POOL: &str = "aa-md-0";

fn wait_replicas(fleet: &Scenario, count: u32) -> Result<()> {
    wait_until(&format!("{POOL} has {count} replicas"), || {
        anyhow::Ok(fleet.api.get("MachineDeployment", POOL)?["spec"]["replicas"] == count)
    })
}

fn last_success(fleet: &Scenario) -> f64 {
    fleet.metrics().sum("plumbline_source_last_success_timestamp_seconds", &[])
}

#[test]
fn g3_drift_is_repaired_while_git_is_silent_and_nothing_piles_up() -> Result<()> {
    let a = Spec::nutanix("aa").count("md-0", 3);
    let mut fleet = Scenario::synced([&a]);
    fleet.start(&["--poll-interval=20ms", "--git-timeout=1s"]);
    fleet.settle();
    let usage = |fleet: &Scenario| anyhow::Ok((fleet.daemon().open_descriptors()?, fleet.daemon().usage("Threads")?));
    let before = usage(&fleet)?;
    fleet.repo.set_fault(Some(GitFault::Silence));
    wait_until("a time-out", || fleet.daemon().log().contains("timed out"))?;
    fleet.edit_as("kubectl-edit", "MachineDeployment", POOL, json!({"spec": {"replicas": 1}}));
    wait_replicas(&fleet, 3)?;
    fleet.repo.set_fault(None);
    fleet.push(&a.count("md-0", 4));
    wait_replicas(&fleet, 4)?;

    // Hooks cut the back-off short.
    fleet.repo.set_fault(Some(GitFault::Silence));
    fleet.start(&["--git-timeout=20ms"]);
    let start = fleet.repo.fetches();
    for polls in (50..=200).step_by(50) {
        wait_until("more polls", || anyhow::Ok(fleet.daemon().hook("")? > 0 && fleet.repo.fetches() >= start + polls))?;
    }
    let after = usage(&fleet)?;
    assert!(after.0 <= before.0 + 5 && after.1 <= before.1 + 5, "{before:?}, then {after:?}");
    Ok(())
}

#[test]
fn g5_any_signed_hook_fetches_and_polling_catches_a_lost_one() -> Result<()> {
    let a = Spec::nutanix("aa");
    let mut fleet = Scenario::synced([&a]);
    fleet.start(&["--poll-interval=1h"]);
    fleet.settle();
    fleet.repo.write_all(&a.count("md-0", 5).files())?;
    fleet.repo.push("Scale")?;
    let body = json!({"repository": {"clone_url": "git@git.test:Ops/Fleet"}}).to_string();
    let mac = Hmac::<sha2::Sha256>::new_from_slice(fleet.daemon().webhook_secret.as_bytes())?.chain_update(&body);
    let signature = format!("sha256={}", hex::encode(mac.finalize().into_bytes()));
    assert_eq!(fleet.daemon().post_hook(&[("x-hub-signature", &signature)], body.as_bytes())?, 202);
    wait_replicas(&fleet, 5)?;

    fleet.start(&[]);
    fleet.settle();
    fleet.repo.write_all(&a.count("md-0", 6).files())?;
    fleet.repo.push("Scale")?;
    wait_replicas(&fleet, 6)
}

#[test]
fn s2_the_password_is_in_no_log_metric_or_record() -> Result<()> {
    let fleet = Scenario::new([&Spec::nutanix("aa")]);
    fleet.repo.require_password("ops", "other");
    let url = fleet.repo.url().replace("://", "://ops:hun^ter@2@");
    let daemon = fleet.plumbline().daemon(&url, &["--bootstrap", "--poll-interval=1s", "--log-level=trace"])?;
    wait_until("a failed fetch", || daemon.log().contains("401"))?;
    let mut shown = fleet.run(&["plan", "--repo", &url]).text();
    fleet.repo.require_password("ops", "hun^ter@2");
    fleet.wait_phase("aa", "Synced");
    shown += &format!("{}{}{:?}", daemon.log(), daemon.metrics()?.text, fleet.api.list("FleetSync")?);
    for form in ["hun^ter", "hun%5Eter", "b3BzOmh1bl50ZXJAMg"] {
        assert!(!shown.contains(form), "{form}");
    }
    Ok(())
}

#[test]
#[ignore = "make test-git"]
fn g4_the_source_ages_until_the_new_host_key_is_added() -> Result<()> {
    let a = Spec::nutanix("aa");
    let mut fleet = Scenario::new([&a]);
    let mut host = SshHost::start(&fleet.repo, "")?;
    let flags =
        ["--bootstrap", "--poll-interval=200ms", "--git-credentials-dir", &super::text(host.credentials.path())];
    fleet.daemon = Some(fleet.plumbline().daemon(&host.url, &flags)?);
    fleet.wait_phase("aa", "Synced");
    let new_key = host.change_keys()?;
    wait_until("the error", || fleet.daemon().log().contains("the SSH host key has changed"))?;
    let stale = last_success(&fleet);
    fleet.push(&a.count("md-0", 5));
    assert!(stale > 0.0 && last_success(&fleet) == stale);
    host.credentials.write("known_hosts", new_key)?;
    wait_replicas(&fleet, 5)?;
    wait_until("a fresh source", || last_success(&fleet) > stale)
}

#[test]
#[ignore = "make test-git"]
fn a_push_to_gitea_is_applied_and_gets_its_status() -> Result<()> {
    let (a, gitea, credentials) = (Spec::nutanix("aa"), Gitea::start()?, Scratch::new()?);
    let fleet = Scenario::new([&a]);
    gitea.push(&fleet.repo)?;
    credentials.write("ca.crt", &gitea.certificates.authority)?;
    credentials.write("password", &gitea.token)?;
    let folder = format!("--git-credentials-dir={}", credentials.path().display());
    let daemon = fleet
        .plumbline()
        .daemon(&gitea.url, &["--bootstrap", "--poll-interval=1h", "--commit-status=gitea", &folder])?;
    gitea.add_hook(&daemon.webhook_address, &daemon.webhook_secret)?;
    fleet.wait_phase("aa", "Synced");
    for (spec, state) in [(a.count("md-0", 5), "success"), (a.version("0.1"), "failure")] {
        fleet.repo.write_all(&spec.files())?;
        let revision = fleet.repo.commit(state)?;
        gitea.push(&fleet.repo)?;
        wait_until(state, || {
            anyhow::Ok(gitea.statuses(&revision)?.first().is_some_and(|last| last["status"] == state))
        })?;
    }
    wait_replicas(&fleet, 5)
}

#[test]
#[ignore = "make test-git"]
fn sops_files_are_applied_decrypted_once_the_key_is_there() -> Result<()> {
    let (fleet, keys) = (Scenario::new([&Spec::nutanix("aa")]), Scratch::new()?);
    let key = run(&mut command("age-keygen")?)?;
    let recipient = key.split_whitespace().find(|word| word.starts_with("age1")).unwrap();
    let secret =
        "apiVersion: v1\nkind: Secret\nmetadata: {name: loose, namespace: default}\nstringData: {key: marker-value}\n";
    for (path, plain, fields) in
        [("secrets/loose.yaml", secret, "^stringData$"), ("built/values.env", "key=marker-value\n", ".")]
    {
        fleet.repo.write(path, plain)?;
        let mut sops = command("sops")?;
        sops.current_dir(fleet.repo.path()).args(["encrypt", "--in-place", "--age", recipient]);
        run(sops.args(["--encrypted-regex", fields, path]))?;
        assert!(!fs::read_to_string(fleet.repo.path().join(path))?.contains("marker"));
    }
    let generator = "secretGenerator: [{name: built, envs: [values.env], options: {disableNameSuffixHash: true}}]";
    fleet.push_file("built/kustomization.yaml", &format!("namespace: default\n{generator}\n"));

    let plumbline = fleet.plumbline().env("SOPS_AGE_KEY_FILE", keys.write("age.agekey", "")?);
    let daemon = plumbline.daemon(&fleet.repo.url(), &["--bootstrap", "--poll-interval=200ms"])?;
    fleet.wait_phase("aa", "Synced");
    wait_until("the error", || daemon.log().contains("none of its keys is available"))?;
    assert_eq!([fleet.api.find("Secret", "default/loose")?, fleet.api.find("Secret", "default/built")?], [None, None]);

    keys.write("age.agekey", &key)?;
    for name in ["default/loose", "default/built"] {
        let applied = wait_until(name, || fleet.api.find("Secret", name))?;
        assert_eq!(applied["data"]["key"], "bWFya2VyLXZhbHVl");
    }
    assert!(!daemon.log().contains("marker-value"));
    Ok(())
}
