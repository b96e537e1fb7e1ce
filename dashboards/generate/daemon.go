package main

import (
	"fmt"

	"github.com/grafana/grafana-foundation-sdk/go/dashboard"
)

const (
	// Other programs expose process_* too.
	ofPlumbline = " and on (job, instance) plumbline_build_info{J}"
	ofLeader    = " and on (job, instance) plumbline_leader{J} == 1"
	sourceAge   = "time() - (plumbline_source_last_success_timestamp_seconds{J} > 0" + ofLeader + ")"
)

func latency(quantile float64) string {
	buckets := "sum by (le) (rate(plumbline_commit_to_sync_seconds_bucket{J}[$__rate_interval]))"
	return fmt.Sprintf("histogram_quantile(%g, %s)", quantile, buckets)
}

func daemon() *dashboard.DashboardBuilder {
	return board("Daemon", "Whether plumbline itself is well: leadership, git, the API server, its queue and its memory.").
		WithPanel(figure("Leaders", "The replicas that write, in the job that has the fewest. It should be 1.",
			"min(sum by (job) (plumbline_leader{J})) or vector(0)").
			Thresholds(thresholds("red", step(1, "green"), step(2, "red")))).
		WithPanel(figure("Source age", "The time since the leader last fetched from git.",
			"max("+sourceAge+")", step(120, "orange"), step(600, "red")).Unit("s").NoValue("never fetched")).
		WithPanel(word("Revision", "The commit that the leader has fetched.", "revision",
			`max by (revision) (label_replace(plumbline_source_info{J}`+ofLeader+`, "revision", "$1", "revision", "(.{8}).*"))`)).
		WithPanel(figure("Repository errors", "Errors in the files of that commit. `plumbline status` lists them.",
			"max(plumbline_repository_errors{J})", step(1, "red"))).
		WithPanel(figure("Shared manifests not synced", "Namespaces, ClusterClasses and the like that fail or wait.",
			"sum(max by (job, phase) (plumbline_shared_manifests{J}))", step(1, "orange"))).
		WithPanel(word("Version", "The versions that run.", "version", "max by (version) (plumbline_build_info{J})")).
		WithPanel(graph("Push to sync", "From the fetch that a push sets off to each cluster's writes. Waiting for a poll is not counted.", "s",
			line("A", "median", latency(0.5)), line("B", "99th percentile", latency(0.99))).
			ShowPoints("always")).
		WithPanel(graph("Source age over time", "It stays below the poll interval while fetches work.", "s",
			line("A", "{{job}}", "max by (job) ("+sourceAge+")"))).
		WithPanel(stacked(graph("API requests", "A fleet at rest sends only watches and the Lease.", "reqps",
			line("A", "{{verb}}", "sum by (verb) (rate(plumbline_api_requests_total{J}[$__rate_interval]))")))).
		WithPanel(graph("Errors", "Failed fetches, and API answers other than success, 404 and 409. Code 0 is no answer.", "reqps",
			line("A", "API {{code}}", `sum by (code) (rate(plumbline_api_requests_total{J,code!~"2..|404|409"}[$__rate_interval]))`),
			line("B", "git fetch", "sum(rate(plumbline_source_failures_total{J}[$__rate_interval]))"))).
		WithPanel(counts("Queue", "Clusters waiting to be planned. It should return to 0 after each commit.",
			line("A", "{{job}}", "max by (job) (plumbline_queue_depth{J})")).Span(8)).
		WithPanel(graph("Memory", "Resident memory of each replica.", "bytes",
			line("A", "{{instance}}", "process_resident_memory_bytes{J}"+ofPlumbline)).Span(8)).
		WithPanel(graph("CPU", "100% is one core.", "percentunit",
			line("A", "{{instance}}", "rate(process_cpu_seconds_total{J}[$__rate_interval])"+ofPlumbline)).Span(8))
}
