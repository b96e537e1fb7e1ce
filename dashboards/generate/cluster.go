package main

import (
	"fmt"
	"strings"

	"github.com/grafana/grafana-foundation-sdk/go/cog"
	"github.com/grafana/grafana-foundation-sdk/go/common"
	"github.com/grafana/grafana-foundation-sdk/go/dashboard"
	"github.com/grafana/grafana-foundation-sdk/go/prometheus"
	"github.com/grafana/grafana-foundation-sdk/go/statetimeline"
)

func driftLines() []*prometheus.DataqueryBuilder {
	return []*prometheus.DataqueryBuilder{
		line("A", "found", "sum(increase(plumbline_drift_detected_total{C}[$__rate_interval]))"),
		line("B", "repaired", "sum(increase(plumbline_drift_healed_total{C}[$__rate_interval]))"),
	}
}

func timeline(title, description string, states map[string]dashboard.ValueMappingResult) *statetimeline.PanelBuilder {
	mapping := dashboard.ValueMapping{ValueMap: &dashboard.ValueMap{Type: dashboard.MappingTypeValueToText, Options: states}}
	return statetimeline.NewPanelBuilder().Title(title).Description(description).Datasource(source).Span(24).Height(5).
		Unit("none").Mappings([]dashboard.ValueMapping{mapping}).MergeValues(true).ShowValue(common.VisibilityModeAuto).
		ColorScheme(dashboard.NewFieldColorBuilder().Mode(dashboard.FieldColorModeIdFixed)).
		Legend(common.NewVizLegendOptionsBuilder().ShowLegend(false))
}

// phaseTimeline gives each phase a number, so that one row can show them all.
func phaseTimeline() *statetimeline.PanelBuilder {
	states := map[string]dashboard.ValueMappingResult{}
	var numbered []string
	for index, phase := range phases {
		states[fmt.Sprint(index+1)] = dashboard.ValueMappingResult{Text: cog.ToPtr(phase.name), Color: cog.ToPtr(phase.color)}
		numbered = append(numbered, fmt.Sprintf("plumbline_cluster_phase{C,phase=%q} * %d", phase.name, index+1))
	}
	return timeline("Phase over time", "A gap is a time without a leader, or without this cluster.", states).
		WithTarget(line("A", "phase", "max("+strings.Join(numbered, " or ")+")"))
}

func cluster() *dashboard.DashboardBuilder {
	held := map[string]dashboard.ValueMappingResult{"1": {Text: cog.ToPtr("held"), Color: cog.ToPtr("yellow")}}
	return board("Cluster", "One cluster's phases, drift and rollouts. `plumbline status NAME` has fields and commits.").
		WithVariable(namespaceVariable()).
		WithVariable(clusterVariable()).
		WithPanel(word("Phase", "How the cluster stands against git now.", "phase",
			"max by (phase) (plumbline_cluster_phase{C})")).
		WithPanel(figure("Drifted objects", "Objects that were changed outside git and are not repaired.",
			driftedObjects, step(1, "orange"))).
		WithPanel(figure("Drifted for", "The age of the present drift.",
			driftAge, step(1, "orange"), step(1800, "red")).Unit("s").NoValue("no drift")).
		WithPanel(figure("Repairs", "Drift repaired in the time range.",
			"round(sum"+counted("plumbline_drift_healed_total{C}")+")", step(1, "yellow"))).
		WithPanel(figure("Machines to replace", "What the held or rolling plan replaces in all.",
			toReplace, step(1, "blue"))).
		WithPanel(figure("Rolling for", "The age of the present rollout.",
			rolloutAge, step(3600, "orange"), step(7200, "red")).Unit("s").NoValue("not rolling")).
		WithPanel(phaseTimeline()).
		WithPanel(timeline("Holds", "What the cluster waited for.", held).
			WithTarget(line("A", "{{reason}}", "max by (reason) (plumbline_holds{C})"))).
		WithPanel(counts("Drift", "Objects that differed, and each time that drift was found or repaired.",
			append(driftLines(), line("C", "drifted objects", driftedObjects))...)).
		WithPanel(counts("Rollouts", "The size of each plan, from its commit to the end of its rollout.",
			line("A", "machines to replace", toReplace)))
}
