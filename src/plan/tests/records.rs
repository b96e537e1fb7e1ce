//! Records outlive the release that wrote them. Never change these documents: a later format gets its own beside them.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::model::{ClusterSync, FleetSync};

const CLUSTER_SYNC: &str = r#"{
  "spec": {
    "cluster": {"namespace": "fleet", "name": "quick", "kind": "ClusterClass", "group": "cluster.x-k8s.io"},
    "approval": {"planId": "2d70deed5d", "by": "operator", "at": "2026-01-03T10:00:00Z", "now": true},
    "suspension": {"by": "operator", "at": "2026-01-03T11:00:00Z", "reason": "storage", "until": "2026-01-04T11:00:00Z"}
  },
  "status": {
    "phase": "Held",
    "message": "WindowClosed: opens Sat 22:00 UTC",
    "provider": "nutanix",
    "labels": {"env": "prod"},
    "revision": "0123456789abcdef0123456789abcdef01234567",
    "planId": "2d70deed5d",
    "machines": {"replace": 5, "add": 2, "remove": 1},
    "pending": ["replaces 5 machines in md-0: image changed"],
    "holds": [{"reason": "WindowClosed", "message": "opens Sat 22:00 UTC"}],
    "driftedObjects": 1,
    "drift": [{
      "kind": "MachineDeployment", "name": "a-md-0", "path": "/spec/replicas", "wanted": "5", "found": "6",
      "manager": "kubectl-edit", "time": "2026-01-03T09:00:00Z"
    }],
    "driftSince": "2026-01-03T09:00:01Z",
    "rollout": {
      "planId": "c0f4d39df7", "startedAt": "2026-01-03T08:00:00Z", "targets": ["0e67c6a32390129d"],
      "groups": ["MachineDeployment/a-md-0"]
    },
    "firstRun": true,
    "settling": true,
    "rolledAt": "2026-01-02T08:00:00Z",
    "spentApproval": {"planId": "4afbdb7b19", "by": "operator", "at": "2026-01-02T07:00:00Z", "now": true},
    "rewrittenFrom": "89abcdef0123456789abcdef0123456789abcdef",
    "objects": ["Cluster/a", "MachineDeployment/a-md-0"],
    "history": [{
      "time": "2026-01-03T08:00:00Z", "commit": "0123456789abcdef0123456789abcdef01234567", "author": "author",
      "signer": "signer", "planId": "c0f4d39df7", "approver": "operator",
      "machines": {"replace": 3, "add": 2, "remove": 1}, "outcome": "Rolling", "summary": "replaces 3 machines in etcd"
    }]
  }
}"#;

const FLEET_SYNC: &str = r#"{
  "spec": {
    "suspension": {"by": "operator", "at": "2026-01-03T11:00:00Z", "reason": "freeze", "until": "2026-01-04T11:00:00Z"}
  },
  "status": {
    "initialized": true,
    "hasFleet": true,
    "types": [{"apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "Cluster"}],
    "errors": ["a.yaml:3:1: the document has no kind"]
  }
}"#;

/// A later release may add fields, and must lose none.
fn expect_within(stored: &Value, written: &Value, path: &str) {
    match stored {
        Value::Object(fields) => {
            fields.iter().for_each(|(name, field)| expect_within(field, &written[name], &format!("{path}/{name}")));
        }
        Value::Array(entries) => {
            entries.iter().enumerate().for_each(|(at, entry)| expect_within(entry, &written[at], path));
        }
        _ => assert_eq!(stored, written, "{path}"),
    }
}

fn expect_whole<T: Serialize + DeserializeOwned>(text: &str) {
    let record: T = serde_json::from_str(text).unwrap();
    expect_within(&serde_json::from_str(text).unwrap(), &serde_json::to_value(record).unwrap(), "");
}

#[test]
fn stored_records_read_back_whole() {
    expect_whole::<ClusterSync>(CLUSTER_SYNC);
    expect_whole::<FleetSync>(FLEET_SYNC);
}

#[test]
fn every_stored_phase_hold_and_outcome_is_still_known() {
    let names = [
        ("Held", "Synced Progressing Drifted Failed Paused Orphaned Missing Deleting Deleted"),
        ("Rolling", "Created Adopted Applied Repaired Completed Superseded Failed Deleted"),
        (
            "WindowClosed",
            "FirstRun ApprovalRequired Inherited RepairDisrupts WaveWaiting RollingCapReached EtcdRolling \
             ControlPlaneRolling PoolsNotReady ManagedElsewhere HistoryRewritten InputUnreadable Fight Suspended",
        ),
    ];
    for (given, others) in names {
        for other in others.split(' ') {
            expect_whole::<ClusterSync>(&CLUSTER_SYNC.replace(&format!("{given:?}"), &format!("{other:?}")));
        }
    }
}
