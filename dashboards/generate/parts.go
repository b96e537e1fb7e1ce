package main

import (
	"fmt"
	"strings"

	"github.com/grafana/grafana-foundation-sdk/go/cog"
	"github.com/grafana/grafana-foundation-sdk/go/common"
	"github.com/grafana/grafana-foundation-sdk/go/dashboard"
	"github.com/grafana/grafana-foundation-sdk/go/prometheus"
	"github.com/grafana/grafana-foundation-sdk/go/stat"
	"github.com/grafana/grafana-foundation-sdk/go/table"
	"github.com/grafana/grafana-foundation-sdk/go/timeseries"
)

// In a query, {J} stands for the job filter and {C} for the cluster filters; more matchers may follow the letter.
// During a change of leader two replicas can show one cluster, so gauges go through `max by (C)` before any sum.
var shorthands = strings.NewReplacer(
	"{J", `{job=~"$job"`,
	"{C", `{job=~"$job",cluster_namespace=~"$namespace",cluster_name=~"$cluster"`,
	"by (C", "by (cluster_namespace, cluster_name",
)

var source = common.DataSourceRef{Type: cog.ToPtr("prometheus"), Uid: cog.ToPtr("${datasource}")}

var phases = []struct{ name, color string }{
	{"Synced", "green"}, {"Progressing", "blue"}, {"Held", "yellow"}, {"Drifted", "orange"}, {"Failed", "red"},
	{"Paused", "purple"}, {"Orphaned", "dark-orange"}, {"Missing", "dark-red"}, {"Deleting", "dark-blue"},
	{"Deleted", "gray"},
}

func board(name, description string) *dashboard.DashboardBuilder {
	others := dashboard.NewDashboardLinkBuilder("plumbline").
		Type(dashboard.DashboardLinkTypeDashboards).Tags([]string{"plumbline"}).KeepTime(true)
	return dashboard.NewDashboardBuilder("plumbline / "+name).
		Uid("plumbline-"+strings.ToLower(name)).Description(description).Tags([]string{"plumbline"}).
		Time("now-6h", "now").Refresh("1m").Tooltip(dashboard.DashboardCursorSyncCrosshair).Link(others).
		WithVariable(dashboard.NewDatasourceVariableBuilder("datasource").Label("Data source").Type("prometheus")).
		WithVariable(many(variable("job", "Job", "label_values(plumbline_build_info, job)")))
}

func variable(name, label, query string) *dashboard.QueryVariableBuilder {
	return dashboard.NewQueryVariableBuilder(name).Label(label).Datasource(source).
		Query(dashboard.StringOrMap{String: cog.ToPtr(shorthands.Replace(query))}).
		Refresh(dashboard.VariableRefreshOnTimeRangeChanged).Sort(dashboard.VariableSortAlphabeticalAsc)
}

func namespaceVariable() *dashboard.QueryVariableBuilder {
	return variable("namespace", "Namespace", "label_values(plumbline_drifted_objects{J}, cluster_namespace)")
}

func clusterVariable() *dashboard.QueryVariableBuilder {
	query := `label_values(plumbline_drifted_objects{J,cluster_namespace=~"$namespace"}, cluster_name)`
	return variable("cluster", "Cluster", query)
}

// many starts at All, which is a pattern and not a list of 10,000 names.
func many(variable *dashboard.QueryVariableBuilder) *dashboard.QueryVariableBuilder {
	text := func(text string) dashboard.StringOrArrayOfString {
		return dashboard.StringOrArrayOfString{String: &text}
	}
	return variable.Multi(true).IncludeAll(true).AllValue(".*").
		Current(dashboard.VariableOption{Text: text("All"), Value: text("$__all")})
}

func query(id, expr string) *prometheus.DataqueryBuilder {
	return prometheus.NewDataqueryBuilder().RefId(id).Datasource(source).Expr(shorthands.Replace(expr))
}

func line(id, legend, expr string) *prometheus.DataqueryBuilder {
	return query(id, expr).Range().LegendFormat(legend)
}

// counted is how much a counter rose in the dashboard's time range. increase() alone would miss the event that
// starts a series, such as the first drift by some manager.
func counted(counter string) string {
	return fmt.Sprintf("((max_over_time(%[1]s[$__range]) unless %[1]s offset $__range) or increase(%[1]s[$__range]))", counter)
}

// step colours values from a threshold on.
func step(from float64, color string) dashboard.Threshold {
	return dashboard.Threshold{Value: &from, Color: color}
}

func thresholds(base string, steps ...dashboard.Threshold) *dashboard.ThresholdsConfigBuilder {
	return dashboard.NewThresholdsConfigBuilder().Mode(dashboard.ThresholdsModeAbsolute).
		Steps(append([]dashboard.Threshold{{Color: base}}, steps...))
}

// figure is one number, as of now.
func figure(title, description, expr string, steps ...dashboard.Threshold) *stat.PanelBuilder {
	return stat.NewPanelBuilder().Title(title).Description(description).Datasource(source).Span(4).Height(4).
		WithTarget(query("A", expr).Instant()).Unit("short").Thresholds(thresholds("green", steps...)).
		ColorMode(common.BigValueColorModeValue).GraphMode(common.BigValueGraphModeNone).
		ReduceOptions(common.NewReduceDataOptionsBuilder().Calcs([]string{"lastNotNull"}))
}

// word shows a label's value in place of a number.
func word(title, description, label, expr string) *stat.PanelBuilder {
	return stat.NewPanelBuilder().Title(title).Description(description).Datasource(source).Span(4).Height(4).
		WithTarget(query("A", expr).Instant().LegendFormat("{{" + label + "}}")).Unit("none").NoValue("none").
		TextMode(common.BigValueTextModeName).ColorMode(common.BigValueColorModeNone).
		GraphMode(common.BigValueGraphModeNone).
		ReduceOptions(common.NewReduceDataOptionsBuilder().Calcs([]string{"lastNotNull"}))
}

func graph(title, description, unit string, lines ...*prometheus.DataqueryBuilder) *timeseries.PanelBuilder {
	legend := common.NewVizLegendOptionsBuilder().ShowLegend(true).
		DisplayMode(common.LegendDisplayModeList).Placement(common.LegendPlacementBottom)
	tooltip := common.NewVizTooltipOptionsBuilder().Mode(common.TooltipDisplayModeMulti).Sort(common.SortOrderDescending)
	panel := timeseries.NewPanelBuilder().Title(title).Description(description).Datasource(source).Span(12).Height(8).
		Unit(unit).Min(0).FillOpacity(15).ShowPoints(common.VisibilityModeNever).Legend(legend).Tooltip(tooltip)
	for _, line := range lines {
		panel.WithTarget(line)
	}
	return panel
}

// counts is a graph of whole numbers that hold until they change.
func counts(title, description string, lines ...*prometheus.DataqueryBuilder) *timeseries.PanelBuilder {
	return graph(title, description, "short", lines...).Decimals(0).LineInterpolation(common.LineInterpolationStepAfter)
}

func stacked(panel *timeseries.PanelBuilder) *timeseries.PanelBuilder {
	return panel.FillOpacity(60).Stacking(common.NewStackingConfigBuilder().Mode(common.StackingModeNormal))
}

// A column without a title only selects rows.
type column struct{ title, unit, expr string }

// list has a row for each set of labels, sorted by its first column.
func list(title, description string, columns ...column) *table.PanelBuilder {
	panel := table.NewPanelBuilder().Title(title).Description(description).Datasource(source).Span(12).Height(8).
		Unit("short").NoValue("none").ShowHeader(true).Filterable(true)
	hidden := map[string]bool{"Time": true}
	for index, column := range columns {
		id := string(rune('A' + index))
		panel.WithTarget(query(id, column.expr).Instant().Format(prometheus.PromQueryFormatTable))
		// Grafana tells the value fields apart only when there are several.
		field := "Value"
		if len(columns) > 1 {
			field += " #" + id
		}
		if column.title == "" {
			hidden[field] = true
			continue
		}
		panel.OverrideByName(field, []dashboard.DynamicConfigValue{
			{Id: "displayName", Value: column.title}, {Id: "unit", Value: column.unit},
		})
	}
	if first := columns[0].title; first != "" {
		panel.SortBy([]cog.Builder[common.TableSortByFieldState]{
			common.NewTableSortByFieldStateBuilder().DisplayName(first).Desc(true),
		})
	}
	return panel.
		WithTransformation(dashboard.DataTransformerConfig{Id: "merge", Options: map[string]any{}}).
		WithTransformation(dashboard.DataTransformerConfig{Id: "organize", Options: map[string]any{"excludeByName": hidden}})
}

// clusterList is a list whose rows lead to the Cluster dashboard.
func clusterList(title, description string, columns ...column) *table.PanelBuilder {
	url := "/d/plumbline-cluster?${datasource:queryparam}&${job:queryparam}&${__url_time_range}" +
		"&var-namespace=${__data.fields.cluster_namespace}&var-cluster=${__data.fields.cluster_name}"
	link := []map[string]string{{"title": "Open this cluster", "url": url}}
	return list(title, description, columns...).
		OverrideByName("cluster_name", []dashboard.DynamicConfigValue{{Id: "links", Value: link}})
}
