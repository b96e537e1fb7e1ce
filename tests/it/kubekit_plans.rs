//! What the planner makes of an OpenTofu plan: who asked for each change, what is held, and what goes first.

use plumbline::model::*;
use plumbline::plan::{Circumstances, Findings, Ledger, VmProposal, admit};
use plumbline::render::render;
use plumbline::spec::Catalog;

use crate::kubekit::starter;
use crate::support::*;

/// The starter, one master and two workers, with a merge patch of its platform.
fn rendered(platform: Value) -> Rendered {
    let mut spec = starter();
    json_patch::merge(&mut spec["platforms"]["vsphere"], &platform);
    let file = FileChange { path: "cluster.yaml".into(), content: FileContent::Text(spec.to_string().into()) };
    let catalog = Catalog::of(Default::default(), vec![file]);
    render(&catalog.unit(catalog.ids().next().unwrap()).unwrap(), &Offline).unwrap()
}

fn workers(pool: Value) -> Rendered {
    rendered(json!({"node_pools": {"worker": pool}}))
}

/// For a cluster that was in sync with the starter.
fn predicted(new: &Rendered) -> Findings {
    let findings = Findings::predicted(rendered(json!({})).vms.as_ref(), new.vms.as_ref().unwrap(), new.decommission);
    Findings { state_uid: "uid".into(), ..findings }
}

struct Decision {
    plan: UnitPlan,
    holds: Vec<HoldReason>,
    /// The VMs that may be touched now, like `worker[2]`.
    cleared: Vec<String>,
    rollout: Option<Rollout>,
}

fn decide(rendered: &Rendered, findings: &Findings, policy: &Policy, status: &ClusterSyncStatus) -> Decision {
    let proposal = VmProposal::new(rendered, rendered.vms.as_ref().unwrap(), findings, status, policy.mode);
    let given = Circumstances {
        unit: &rendered.id,
        policy,
        spec: &ClusterSyncSpec::default(),
        status,
        fleet_suspension: None,
        ledger: &Ledger::default(),
        max_rolling: 5,
        now: jiff::Timestamp::now(),
        first_run: false,
        has_commit: &|_| true,
        policy_of: &|_| (Policy::default(), false),
        stop: None,
        fight: None,
    };
    let admission = admit(&proposal.situation, &given);
    let (plan, clearance) = proposal.steps(&admission);
    let cleared = clearance.into_iter().flat_map(|clearance| clearance.changes);
    let cleared = cleared.map(|change| change.address.replace("vsphere_virtual_machine.", "")).collect();
    Decision { holds: plan.holds.iter().map(|hold| hold.reason).collect(), plan, cleared, rollout: admission.rollout }
}

fn by_default(rendered: &Rendered, findings: &Findings) -> Decision {
    decide(rendered, findings, &Policy::default(), &ClusterSyncStatus::default())
}

#[test]
fn the_masters_go_first() {
    let new = rendered(json!({"domain": "example.org"}));
    let decision = by_default(&new, &predicted(&new));
    assert_eq!(decision.plan.machines.replace, 3);
    assert_eq!(decision.cleared, ["master[0]"]);
    assert_eq!(decision.holds, [HoldReason::ControlPlaneRolling]);
}

#[test]
fn r8_a_renamed_pool_is_created_before_the_old_one_goes_unless_it_needs_its_address() {
    let renamed = rendered(json!({"node_pools": {"worker": null, "compute": {"count": 1}}}));
    let decision = by_default(&renamed, &predicted(&renamed));
    assert_eq!((decision.cleared, decision.holds), (vec!["compute[0]".into()], vec![HoldReason::PoolsNotReady]));

    let successor = json!({"count": 1, "address_pool": [{"ip": "192.0.2.20", "hostname": "depot-worker-02"}]});
    let renamed = rendered(json!({"node_pools": {"worker": null, "compute": successor}}));
    assert_eq!(by_default(&renamed, &predicted(&renamed)).cleared, ["worker[0]", "worker[1]"]);
}

#[test]
fn a_commit_releases_no_more_harm_than_it_asks_for() {
    let replacement = predicted(&workers(json!({"template_name": "rebuilt"})));
    let decision = by_default(&workers(json!({"cpus": 8})), &replacement);
    assert_eq!((decision.cleared, decision.holds), (vec![], vec![HoldReason::Inherited]));
}

#[test]
fn a_hot_fix_is_undone_only_in_the_mode_enforce() {
    let new = workers(json!({"cpus": 8}));
    let mut findings = predicted(&new);
    findings.plan.changes[0].fields[0].cause = Cause::Drift;
    for (mode, cleared, holds) in [
        (Mode::Enforce, vec!["worker[0]", "worker[1]"], vec![]),
        (Mode::Heal, vec!["worker[1]"], vec![HoldReason::RepairDisrupts]),
        (Mode::Apply, vec!["worker[1]"], vec![]),
        (Mode::Observe, vec![], vec![HoldReason::Suspended]),
    ] {
        let decision = decide(&new, &findings, &Policy { mode, ..Policy::default() }, &ClusterSyncStatus::default());
        assert_eq!(decision.cleared, cleared, "{mode:?}");
        assert_eq!(decision.holds, holds, "{mode:?}");
    }
}

#[test]
fn r4_a_replacement_whose_second_half_fails_keeps_its_slot_and_its_id() {
    let new = workers(json!({"template_name": "bad"}));
    let mut findings = predicted(&new);
    let status = ClusterSyncStatus { rollout: by_default(&new, &findings).rollout, ..ClusterSyncStatus::default() };
    assert!(status.rollout.is_some());
    for index in 0..2 {
        findings.plan.changes[index].effect = VmEffect::Add;
        assert_eq!(decide(&new, &findings, &Policy::default(), &status).rollout, status.rollout);
    }
}

#[test]
fn an_approval_to_remove_one_vm_is_not_one_to_remove_two() {
    let id = |count: u32| {
        let new = workers(json!({"count": count}));
        by_default(&new, &predicted(&new)).plan.id
    };
    assert_ne!(id(1), id(0));
}

mod shared {
    use super::*;

    #[test]
    #[ignore = "make test-shared"]
    fn the_real_plans_are_counted_and_held() {
        let mut decommissioned = rendered(json!({}));
        decommissioned.decommission = true;
        let careful = Policy { approval: ApprovalPolicy::Required, ..Policy::default() };
        for (name, new, counts, is_disruptive) in [
            ("unchanged", rendered(json!({})), [0, 0, 0, 0], false),
            ("scale-up", workers(json!({"count": 3})), [1, 0, 0, 0], false),
            ("scale-down", workers(json!({"count": 1})), [0, 0, 0, 1], true),
            ("more-cpus", workers(json!({"cpus": 8})), [0, 2, 0, 0], true),
            ("new-ssh-key", rendered(json!({"public_key": "new"})), [0, 3, 0, 0], true),
            ("new-template", workers(json!({"template_name": "new"})), [0, 0, 2, 0], true),
            ("destroy", decommissioned, [0, 0, 0, 3], true),
        ] {
            let saved = std::fs::read(shared(&format!("cases/kubekit/plans/{name}.json"))).unwrap();
            let real = Findings { plan: plumbline::tofu::read_plan(&saved).unwrap(), ..predicted(&new) };
            let decision = decide(&new, &real, &careful, &ClusterSyncStatus::default());
            let Machines { add, replace, remove } = decision.plan.machines;
            assert_eq!(
                [add, decision.plan.pools.iter().map(|pool| pool.reboot).sum(), replace, remove],
                counts,
                "{name}"
            );
            assert_eq!(decision.holds == [HoldReason::ApprovalRequired], is_disruptive, "{name}");
            assert_eq!(decision.cleared.len(), add as usize, "{name}");
            assert_eq!(by_default(&new, &predicted(&new)).plan.pools, decision.plan.pools, "{name}: the prediction");

            let uncommitted = by_default(&rendered(json!({})), &real);
            if is_disruptive && remove == 0 {
                assert_eq!((uncommitted.holds, uncommitted.cleared), (vec![HoldReason::Inherited], vec![]), "{name}");
            }
        }
    }
}
