package main

import "github.com/grafana/grafana-foundation-sdk/go/dashboard"

const (
	driftAge       = "time() - min by (C) (plumbline_drift_since_timestamp_seconds{C})"
	driftedObjects = "max by (C) (plumbline_drifted_objects{C})"
	rolloutAge     = "time() - min by (C) (plumbline_rollout_since_timestamp_seconds{C})"
	toReplace      = "max by (C) (plumbline_machines_to_replace{C})"
	awaitsApproval = `reason=~"FirstRun|ApprovalRequired|Inherited|RepairDisrupts|HistoryRewritten"`
)

func clustersWith(series string) string {
	return "count(max by (C) (" + series + ")) or vector(0)"
}

func fleet() *dashboard.DashboardBuilder {
	byPhase := stacked(counts("Clusters by phase", "How many clusters were in each phase.",
		line("A", "{{phase}}", "count by (phase) (max by (C, phase) (plumbline_cluster_phase{C}))")))
	for _, phase := range phases {
		color := map[string]string{"mode": "fixed", "fixedColor": phase.color}
		byPhase.OverrideByName(phase.name, []dashboard.DynamicConfigValue{{Id: "color", Value: color}})
	}
	return board("Fleet", "Which clusters differ from git, since when, by whose hand, and what waits for what.").
		WithVariable(many(namespaceVariable())).
		WithVariable(many(clusterVariable())).
		WithPanel(figure("Clusters", "Clusters that plumbline keeps a record of.",
			"count(max by (C) (plumbline_cluster_phase{C}))").NoValue("none")).
		WithPanel(figure("Failed or missing", "Clusters that cannot be synced, or whose objects have vanished.",
			clustersWith(`plumbline_cluster_phase{C,phase=~"Failed|Missing"}`), step(1, "red"))).
		WithPanel(figure("Drifted", "Clusters with an object that was changed outside git and is not repaired.",
			clustersWith("plumbline_drifted_objects{C} > 0"), step(1, "orange"))).
		WithPanel(figure("Awaiting approval", "Clusters with a plan that only `plumbline approve` releases.",
			clustersWith("plumbline_holds{C,"+awaitsApproval+"}"), step(1, "yellow"))).
		WithPanel(figure("Rolling", "Clusters that are replacing machines now.",
			clustersWith("plumbline_rollout_since_timestamp_seconds{C}"), step(1, "blue"))).
		WithPanel(figure("Machines to replace", "Machines that held and rolling plans replace. A rollout counts in full until it ends.",
			"sum("+toReplace+")", step(1, "blue"))).
		WithPanel(byPhase).
		WithPanel(clusterList("Clusters that are not synced", "`plumbline status NAME` says why.",
			column{expr: `max by (C, phase, provider) (plumbline_cluster_phase{C,phase!~"Synced|Deleted"})`})).
		WithPanel(clusterList("Drifted clusters", "Drift that is still there, the oldest first.",
			column{"Drifted for", "s", driftAge},
			column{"Objects", "short", driftedObjects + " > 0"})).
		WithPanel(list("Drift by manager and kind",
			"Who changed what in the time range, repaired or not. The namespace and cluster filters do not apply.",
			column{"Times", "short", "round(sum by (manager, kind) " + counted("plumbline_drift_by_manager_total{J}") + ") > 0"})).
		WithPanel(counts("Drift found and repaired", "Also shows drift that was repaired between two scrapes.",
			driftLines()...)).
		WithPanel(clusterList("Rollouts", "Clusters that roll, or have machines to replace once their plan is released.",
			column{"Machines to replace", "short", toReplace + " > 0"},
			column{"Rolling for", "s", rolloutAge})).
		WithPanel(stacked(counts("Holds by reason", "How many clusters waited, and for what.",
			line("A", "{{reason}}", "count by (reason) (max by (C, reason) (plumbline_holds{C}))")))).
		WithPanel(clusterList("Held clusters", "What each cluster waits for now.",
			column{expr: "max by (C, reason) (plumbline_holds{C})"})).
		WithPanel(counts("Machines to replace over time", "It falls each time that a cluster's rollout ends.",
			line("A", "machines", "sum("+toReplace+")"))).
		WithPanel(list("Template rotations",
			"Templates created under a new name in the time range. The namespace and cluster filters do not apply.",
			column{"Times", "short", "round(sum by (kind) " + counted("plumbline_template_rotations_total{J}") + ") > 0"}))
}
