//! What an operator sees of real syncs: Events, `status`, and the progress of `sync --wait`.

use anyhow::Result;

use crate::support::*;

/// Waits for an Event with this reason, and gives the notes of all that have it.
fn notes(fleet: &Scenario, reason: &str) -> Result<Vec<String>> {
    wait_until(reason, || -> Result<_> {
        let events = fleet.api.list("Event")?;
        let notes =
            events.iter().filter(|event| event["reason"] == reason).map(|event| text(&event["message"]).to_owned());
        Ok(Some(notes.collect::<Vec<_>>()).filter(|notes| !notes.is_empty()))
    })
}

#[test]
fn commits_repairs_holds_and_renames_each_leave_an_event() -> Result<()> {
    let a = Spec::plain("a");
    let fleet = Scenario::running([&a]);
    notes(&fleet, "Created")?;
    let before = fleet.names("Event").len();
    let a = a.count("md-0", 4);
    let commit = fleet.push(&a);
    assert!(notes(&fleet, "Synced")?[0].contains(&commit[..8]));
    fleet.settle();
    assert_eq!(fleet.names("Event").len(), before + 1);

    fleet.edit_as("kubectl-scale", "MachineDeployment", "a-md-0", json!({"spec": {"replicas": 1}}));
    let repair = "MachineDeployment a-md-0 /spec/replicas, changed by kubectl-scale";
    assert!(notes(&fleet, "DriftRepaired")?[0].contains(repair));
    assert!(fleet.run(&["status", "a"]).success()?.stdout.contains(repair));

    fleet.push_policy(json!({"policies": [{"approval": "required"}]}));
    fleet.push(&a.image("md-0", "new"));
    let held = notes(&fleet, "ApprovalRequired")?.remove(0);
    let command: Vec<_> =
        held.rsplit("plumbline ").take(1).flat_map(|words| words.split(' ')).chain(["--yes"]).collect();
    assert!(fleet.run(&command).success()?.stdout.contains("replaces 4 machines in md-0"));
    let started = notes(&fleet, "RolloutStarted")?.remove(0);
    assert!(started.contains("a-md-0 to a-md-0-2") && started.contains("approved by plumbline"), "{started}");
    assert_eq!(notes(&fleet, "RolloutCompleted")?.len(), 1);
    Ok(())
}

#[test]
fn off_a_terminal_sync_wait_reports_in_plain_lines() -> Result<()> {
    let a = Spec::plain("a");
    let fleet = Scenario::synced([&a]);
    fleet.push(&a.image("md-0", "new"));
    let log = fleet.try_sync(&["--wait"]).success()?.stderr;
    assert!(log.contains("eksa-system/a is Progressing") && log.contains("a is Synced (6/6 machines)"), "{log}");
    assert!(!log.contains(['\x1b', '\r']), "{log:?}");
    Ok(())
}
