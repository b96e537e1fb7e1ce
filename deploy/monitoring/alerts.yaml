# For a Prometheus without its operator, `spec` is a rule file as it stands.
# `without (instance, pod)` keeps an alert going when another replica takes the lead.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: plumbline
spec:
  groups:
    - name: plumbline
      rules:
        - alert: PlumblineDriftLasting
          expr: time() - min without (instance, pod) (plumbline_drift_since_timestamp_seconds) > 1800
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.cluster_namespace }}/{{ $labels.cluster_name }} has differed from git for over 30 minutes."
            runbook_url: docs/operations.md#plumblinedriftlasting
        - alert: PlumblineSyncFailed
          expr: max without (instance, pod) (plumbline_cluster_phase{phase="Failed"})
          for: 10m
          labels: {severity: critical}
          annotations:
            summary: "{{ $labels.cluster_namespace }}/{{ $labels.cluster_name }} cannot be synced."
            runbook_url: docs/operations.md#plumblinesyncfailed
        - alert: PlumblineRolloutStuck
          expr: time() - min without (instance, pod) (plumbline_rollout_since_timestamp_seconds) > 7200
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.cluster_namespace }}/{{ $labels.cluster_name }} has been replacing machines for over 2 hours."
            runbook_url: docs/operations.md#plumblinerolloutstuck
        - alert: PlumblineApprovalWaiting
          expr: >-
            max without (instance, pod, reason)
            (plumbline_holds{reason=~"FirstRun|ApprovalRequired|Inherited|RepairDisrupts|HistoryRewritten"})
          for: 1h
          labels: {severity: info}
          annotations:
            summary: "{{ $labels.cluster_namespace }}/{{ $labels.cluster_name }} has a plan that awaits approval."
            runbook_url: docs/operations.md#plumblineapprovalwaiting
        - alert: PlumblineFight
          expr: max without (instance, pod) (plumbline_holds{reason="Fight"})
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: "Another writer keeps undoing repairs to {{ $labels.cluster_namespace }}/{{ $labels.cluster_name }}."
            runbook_url: docs/operations.md#plumblinefight
        - alert: PlumblineClusterOrphaned
          expr: max without (instance, pod) (plumbline_cluster_phase{phase="Orphaned"})
          for: 30m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.cluster_namespace }}/{{ $labels.cluster_name }} has left git, and runs on unmanaged."
            runbook_url: docs/operations.md#plumblineclusterorphaned
        - alert: PlumblineClusterMissing
          expr: max without (instance, pod) (plumbline_cluster_phase{phase="Missing"})
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: "{{ $labels.cluster_namespace }}/{{ $labels.cluster_name }} has vanished from the management cluster."
            runbook_url: docs/operations.md#plumblineclustermissing
        - alert: PlumblineSharedManifestNotSynced
          expr: sum without (phase) (max without (instance, pod) (plumbline_shared_manifests)) > 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "A manifest that clusters share fails or waits."
            runbook_url: docs/operations.md#plumblinesharedmanifestnotsynced
        - alert: PlumblineRepositoryErrors
          expr: max without (instance, pod) (plumbline_repository_errors) > 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "Files in the repository have errors."
            runbook_url: docs/operations.md#plumblinerepositoryerrors
        - alert: PlumblineSourceStale
          expr: >-
            time() - max without (instance, pod)
            (plumbline_source_last_success_timestamp_seconds and plumbline_leader == 1) > 600
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: "plumbline has not fetched from git for over 10 minutes."
            runbook_url: docs/operations.md#plumblinesourcestale
        - alert: PlumblineNoLeader
          expr: >-
            (max without (instance, pod) (max_over_time(plumbline_leader[6h]))
            unless max without (instance, pod) (plumbline_leader == 1))
            or absent_over_time(plumbline_leader[6h])
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: "No plumbline replica is leading, so nothing is synced or watched."
            runbook_url: docs/operations.md#plumblinenoleader
