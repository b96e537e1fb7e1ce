# `promtool test rules`: each alert is quiet at first, fires, and clears.
rule_files: [rules.yaml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - series: 'plumbline_drift_since_timestamp_seconds{job="plumbline",instance="a",cluster_namespace="fleet",cluster_name="edge-1"}'
        values: 0x40 stale
    alert_rule_test:
      - {alertname: PlumblineDriftLasting, eval_time: 29m, exp_alerts: []}
      - alertname: PlumblineDriftLasting
        eval_time: 31m
        exp_alerts:
          - exp_labels: {severity: warning, job: plumbline, cluster_namespace: fleet, cluster_name: edge-1}
            exp_annotations:
              summary: fleet/edge-1 has differed from git for over 30 minutes.
              runbook_url: docs/operations.md#plumblinedriftlasting
      - {alertname: PlumblineDriftLasting, eval_time: 42m, exp_alerts: []}
  # A failed sync fires across a change of leader.
  - interval: 1m
    input_series:
      - series: 'plumbline_cluster_phase{job="plumbline",instance="a",cluster_namespace="fleet",cluster_name="edge-1",phase="Failed"}'
        values: 1x5 stale
      - series: 'plumbline_cluster_phase{job="plumbline",instance="b",cluster_namespace="fleet",cluster_name="edge-1",phase="Failed"}'
        values: _x5 1x10 stale
    alert_rule_test:
      - {alertname: PlumblineSyncFailed, eval_time: 9m, exp_alerts: []}
      - alertname: PlumblineSyncFailed
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: critical, job: plumbline, cluster_namespace: fleet, cluster_name: edge-1, phase: Failed}
            exp_annotations:
              summary: fleet/edge-1 cannot be synced.
              runbook_url: docs/operations.md#plumblinesyncfailed
      - {alertname: PlumblineSyncFailed, eval_time: 18m, exp_alerts: []}
  - interval: 1m
    input_series:
      - series: 'plumbline_rollout_since_timestamp_seconds{job="plumbline",instance="a",cluster_namespace="fleet",cluster_name="edge-1"}'
        values: 0x130 stale
    alert_rule_test:
      - {alertname: PlumblineRolloutStuck, eval_time: 119m, exp_alerts: []}
      - alertname: PlumblineRolloutStuck
        eval_time: 121m
        exp_alerts:
          - exp_labels: {severity: warning, job: plumbline, cluster_namespace: fleet, cluster_name: edge-1}
            exp_annotations:
              summary: fleet/edge-1 has been replacing machines for over 2 hours.
              runbook_url: docs/operations.md#plumblinerolloutstuck
      - {alertname: PlumblineRolloutStuck, eval_time: 132m, exp_alerts: []}
  # An approval fires, and a closed window does not.
  - interval: 1m
    input_series:
      - series: 'plumbline_holds{job="plumbline",instance="a",cluster_namespace="fleet",cluster_name="edge-1",reason="Inherited"}'
        values: 1x70 stale
      - series: 'plumbline_holds{job="plumbline",instance="a",cluster_namespace="fleet",cluster_name="edge-1",reason="WindowClosed"}'
        values: 1x80
    alert_rule_test:
      - {alertname: PlumblineApprovalWaiting, eval_time: 59m, exp_alerts: []}
      - alertname: PlumblineApprovalWaiting
        eval_time: 61m
        exp_alerts:
          - exp_labels: {severity: info, job: plumbline, cluster_namespace: fleet, cluster_name: edge-1}
            exp_annotations:
              summary: fleet/edge-1 has a plan that awaits approval.
              runbook_url: docs/operations.md#plumblineapprovalwaiting
      - {alertname: PlumblineApprovalWaiting, eval_time: 72m, exp_alerts: []}
  - interval: 1m
    input_series:
      - series: 'plumbline_holds{job="plumbline",instance="a",cluster_namespace="fleet",cluster_name="edge-1",reason="Fight"}'
        values: 1x10 stale
    alert_rule_test:
      - {alertname: PlumblineFight, eval_time: 4m, exp_alerts: []}
      - alertname: PlumblineFight
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, job: plumbline, cluster_namespace: fleet, cluster_name: edge-1, reason: Fight}
            exp_annotations:
              summary: Another writer keeps undoing repairs to fleet/edge-1.
              runbook_url: docs/operations.md#plumblinefight
      - {alertname: PlumblineFight, eval_time: 12m, exp_alerts: []}
  - interval: 1m
    input_series:
      - series: 'plumbline_cluster_phase{job="plumbline",instance="a",cluster_namespace="fleet",cluster_name="edge-1",phase="Orphaned"}'
        values: 1x40 stale
    alert_rule_test:
      - {alertname: PlumblineClusterOrphaned, eval_time: 29m, exp_alerts: []}
      - alertname: PlumblineClusterOrphaned
        eval_time: 31m
        exp_alerts:
          - exp_labels: {severity: warning, job: plumbline, cluster_namespace: fleet, cluster_name: edge-1, phase: Orphaned}
            exp_annotations:
              summary: fleet/edge-1 has left git, and runs on unmanaged.
              runbook_url: docs/operations.md#plumblineclusterorphaned
      - {alertname: PlumblineClusterOrphaned, eval_time: 42m, exp_alerts: []}
  - interval: 1m
    input_series:
      - series: 'plumbline_cluster_phase{job="plumbline",instance="a",cluster_namespace="fleet",cluster_name="edge-1",phase="Missing"}'
        values: 1x10 stale
    alert_rule_test:
      - {alertname: PlumblineClusterMissing, eval_time: 4m, exp_alerts: []}
      - alertname: PlumblineClusterMissing
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, job: plumbline, cluster_namespace: fleet, cluster_name: edge-1, phase: Missing}
            exp_annotations:
              summary: fleet/edge-1 has vanished from the management cluster.
              runbook_url: docs/operations.md#plumblineclustermissing
      - {alertname: PlumblineClusterMissing, eval_time: 12m, exp_alerts: []}
  - interval: 1m
    input_series:
      - series: 'plumbline_shared_manifests{job="plumbline",instance="a",phase="Failed"}'
        values: 1x20 0x5
    alert_rule_test:
      - {alertname: PlumblineSharedManifestNotSynced, eval_time: 14m, exp_alerts: []}
      - alertname: PlumblineSharedManifestNotSynced
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, job: plumbline}
            exp_annotations:
              summary: A manifest that clusters share fails or waits.
              runbook_url: docs/operations.md#plumblinesharedmanifestnotsynced
      - {alertname: PlumblineSharedManifestNotSynced, eval_time: 22m, exp_alerts: []}
  - interval: 1m
    input_series:
      - series: 'plumbline_repository_errors{job="plumbline",instance="a"}'
        values: 2x20 0x5
    alert_rule_test:
      - {alertname: PlumblineRepositoryErrors, eval_time: 14m, exp_alerts: []}
      - alertname: PlumblineRepositoryErrors
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, job: plumbline}
            exp_annotations:
              summary: Files in the repository have errors.
              runbook_url: docs/operations.md#plumblinerepositoryerrors
      - {alertname: PlumblineRepositoryErrors, eval_time: 22m, exp_alerts: []}
  # A stale leader fires, however fresh its standby.
  - interval: 1m
    input_series:
      - series: 'plumbline_leader{job="plumbline",instance="a"}'
        values: 1x30
      - series: 'plumbline_source_last_success_timestamp_seconds{job="plumbline",instance="a"}'
        values: 0x20 1260+60x9
      - series: 'plumbline_leader{job="plumbline",instance="b"}'
        values: 0x30
      - series: 'plumbline_source_last_success_timestamp_seconds{job="plumbline",instance="b"}'
        values: 0+60x30
    alert_rule_test:
      - {alertname: PlumblineSourceStale, eval_time: 14m, exp_alerts: []}
      - alertname: PlumblineSourceStale
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: warning, job: plumbline}
            exp_annotations:
              summary: plumbline has not fetched from git for over 10 minutes.
              runbook_url: docs/operations.md#plumblinesourcestale
      - {alertname: PlumblineSourceStale, eval_time: 22m, exp_alerts: []}
  # Only standbys are left.
  - interval: 1m
    input_series:
      - series: 'plumbline_leader{job="plumbline",instance="a"}'
        values: 1x5 stale
      - series: 'plumbline_leader{job="plumbline",instance="b"}'
        values: 0x20 1x5
    alert_rule_test:
      - {alertname: PlumblineNoLeader, eval_time: 10m, exp_alerts: []}
      - alertname: PlumblineNoLeader
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical, job: plumbline}
            exp_annotations:
              summary: No plumbline replica is leading, so nothing is synced or watched.
              runbook_url: docs/operations.md#plumblinenoleader
      - {alertname: PlumblineNoLeader, eval_time: 22m, exp_alerts: []}
  # Every replica is gone, and stays gone.
  - interval: 1m
    input_series:
      - series: 'plumbline_leader{job="plumbline",instance="a"}'
        values: 1x5 stale
    alert_rule_test:
      - alertname: PlumblineNoLeader
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical, job: plumbline}
            exp_annotations:
              summary: No plumbline replica is leading, so nothing is synced or watched.
              runbook_url: docs/operations.md#plumblinenoleader
      - alertname: PlumblineNoLeader
        eval_time: 400m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No plumbline replica is leading, so nothing is synced or watched.
              runbook_url: docs/operations.md#plumblinenoleader
