//! Prometheus metrics. A cluster's series are derived from its status at each scrape, so they leave with it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use parking_lot::Mutex;
use prometheus::{
    Encoder as _, Histogram, HistogramOpts, IntCounter, IntCounterVec, Opts, Registry, TextEncoder,
    core::Collector,
    proto::{self, MetricFamily, MetricType},
};

use super::style::shorten;
use crate::model::{ClusterSyncStatus, Phase, UnitId};

/// Anyone who can write an object chooses a manager's name. Those past the first few are counted as `other`.
const MOST_MANAGERS: usize = 32;
const MANAGER_BYTES: usize = 64;

const SYNC_SECONDS: [f64; 14] = [0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1., 2.5, 5., 10., 30., 60., 120., 300.];

#[derive(Clone)]
pub struct Metrics(Arc<Inner>);

struct Inner {
    registry: Registry,
    drift_by_manager: IntCounterVec,
    rotations: IntCounterVec,
    requests: IntCounterVec,
    source_failures: IntCounter,
    renders: IntCounter,
    commit_to_sync: Histogram,
    managers: Mutex<BTreeSet<String>>,
    state: Mutex<State>,
}

#[derive(Clone, Default)]
struct State {
    units: BTreeMap<UnitId, Unit>,
    leader: bool,
    queue_depth: usize,
    repository_errors: usize,
    /// The revision of the last good fetch, and its time.
    source: Option<(String, Timestamp)>,
}

#[derive(Clone, Default)]
struct Unit {
    status: Option<Arc<ClusterSyncStatus>>,
    detected: u32,
    healed: u32,
}

impl Default for Metrics {
    fn default() -> Self {
        Self::new()
    }
}

impl Metrics {
    pub fn new() -> Self {
        Self(Arc::new(Inner::new().expect("the names and buckets are constants")))
    }

    pub fn set_status(&self, unit: &UnitId, status: Arc<ClusterSyncStatus>) {
        self.update(unit, |unit| unit.status = Some(status));
    }

    pub fn remove(&self, unit: &UnitId) {
        self.0.state.lock().units.remove(unit);
    }

    /// Forgets the fleet, on becoming a standby.
    pub fn clear(&self) {
        let mut state = self.0.state.lock();
        *state = State { leader: state.leader, source: state.source.take(), ..State::default() };
    }

    /// `manager` is empty when nobody owns the field, as after its removal.
    pub fn drift_detected(&self, unit: &UnitId, kind: &str, manager: &str) {
        self.update(unit, |unit| unit.detected = unit.detected.wrapping_add(1));
        let manager = shorten(if manager.is_empty() { "unknown" } else { manager }, MANAGER_BYTES);
        let mut managers = self.0.managers.lock();
        if managers.len() < MOST_MANAGERS {
            managers.insert(manager.to_string());
        }
        let manager = managers.get(manager.as_ref()).map_or("other", String::as_str);
        self.0.drift_by_manager.with_label_values(&[kind, manager]).inc();
    }

    pub fn drift_healed(&self, unit: &UnitId) {
        self.update(unit, |unit| unit.healed = unit.healed.wrapping_add(1));
    }

    pub fn template_rotated(&self, kind: &str) {
        self.0.rotations.with_label_values(&[kind]).inc();
    }

    pub fn commit_synced(&self, took: Duration) {
        self.0.commit_to_sync.observe(took.as_secs_f64());
    }

    /// After every good fetch, also one that found no new commit.
    pub fn source_fetched(&self, revision: &str) {
        self.0.state.lock().source = Some((revision.into(), Timestamp::now()));
    }

    pub fn rendered(&self) {
        self.0.renders.inc();
    }

    pub fn source_failed(&self) {
        self.0.source_failures.inc();
    }

    /// `code` is 0 when no answer came.
    pub fn api_request(&self, verb: &str, code: u16) {
        self.0.requests.with_label_values(&[verb, &code.to_string()]).inc();
    }

    /// Only a leader exposes the fleet, so that a sum over replicas counts each cluster once.
    pub fn set_leader(&self, leader: bool) {
        self.0.state.lock().leader = leader;
    }

    pub fn set_queue_depth(&self, depth: usize) {
        self.0.state.lock().queue_depth = depth;
    }

    pub fn set_repository_errors(&self, errors: usize) {
        self.0.state.lock().repository_errors = errors;
    }

    /// The body of `/metrics`, in the text format `prometheus::TEXT_FORMAT`.
    pub fn encode(&self) -> Vec<u8> {
        // A copy, so that a scrape does not hold up the engine.
        let state = self.0.state.lock().clone();
        let mut families = self.0.registry.gather();
        families.extend(state.daemon_families());
        if state.leader {
            families.extend(state.fleet_families());
        }
        families.retain(|family| !family.get_metric().is_empty());
        let mut body = Vec::new();
        if let Err(error) = TextEncoder::new().encode(&families, &mut body) {
            tracing::error!(%error, "cannot encode the metrics");
        }
        body
    }

    fn update(&self, unit: &UnitId, change: impl FnOnce(&mut Unit)) {
        change(self.0.state.lock().units.entry(unit.clone()).or_default());
    }
}

impl Inner {
    fn new() -> prometheus::Result<Self> {
        let counters = |name: &str, help: &str, labels: &[&str]| IntCounterVec::new(Opts::new(name, help), labels);
        let latency =
            HistogramOpts::new("plumbline_commit_to_sync_seconds", "Time from a fetch to a cluster's writes.");
        let inner = Self {
            registry: Registry::new(),
            drift_by_manager: counters(
                "plumbline_drift_by_manager_total",
                "Drift found, by writer.",
                &["kind", "manager"],
            )?,
            rotations: counters(
                "plumbline_template_rotations_total",
                "Templates created under a new name.",
                &["kind"],
            )?,
            requests: counters("plumbline_api_requests_total", "Requests to the API server.", &["verb", "code"])?,
            source_failures: IntCounter::new("plumbline_source_failures_total", "Fetches that failed.")?,
            renders: IntCounter::new("plumbline_renders_total", "Clusters and shared manifests rendered.")?,
            commit_to_sync: Histogram::with_opts(latency.buckets(SYNC_SECONDS.into()))?,
            managers: Mutex::default(),
            state: Mutex::default(),
        };
        // `increase()` misses the event that starts a series, so those that can be foreseen start at 0.
        inner.drift_by_manager.with_label_values(&["MachineDeployment", "kubectl-edit"]);
        for kind in ["KubeadmConfigTemplate", "NutanixMachineTemplate", "VSphereMachineTemplate"] {
            inner.rotations.with_label_values(&[kind]);
        }
        let collectors: [Box<dyn Collector>; _] = [
            Box::new(inner.drift_by_manager.clone()),
            Box::new(inner.rotations.clone()),
            Box::new(inner.requests.clone()),
            Box::new(inner.source_failures.clone()),
            Box::new(inner.renders.clone()),
            Box::new(inner.commit_to_sync.clone()),
            #[cfg(target_os = "linux")]
            Box::new(prometheus::process_collector::ProcessCollector::for_self()),
        ];
        collectors.into_iter().try_for_each(|collector| inner.registry.register(collector))?;
        Ok(inner)
    }
}

impl State {
    fn daemon_families(&self) -> [MetricFamily; 5] {
        let mut build = Family::gauge("plumbline_build_info", "The running version.");
        let mut leader = Family::gauge("plumbline_leader", "1 on the replica that writes, 0 on a standby.");
        let mut queue = Family::gauge("plumbline_queue_depth", "Clusters waiting to be planned.");
        let mut source = Family::gauge("plumbline_source_info", "The commit that was fetched last.");
        let mut fetched = Family::gauge("plumbline_source_last_success_timestamp_seconds", "When a fetch last worked.");
        build.add([("version", env!("CARGO_PKG_VERSION"))], 1);
        leader.add([], self.leader);
        queue.add([], self.queue_depth as f64);
        fetched.add([], self.source.as_ref().map_or(0., |(_, time)| seconds(*time)));
        if let Some((revision, _)) = &self.source {
            source.add([("revision", revision.as_str())], 1);
        }
        [build, leader, queue, source, fetched].map(|family| family.0)
    }

    fn fleet_families(&self) -> [MetricFamily; 10] {
        let mut phase = Family::gauge("plumbline_cluster_phase", "1 for the phase that a cluster is in.");
        let mut drifted = Family::gauge("plumbline_drifted_objects", "Objects that differ from git now.");
        let mut since = Family::gauge("plumbline_drift_since_timestamp_seconds", "When the present drift began.");
        let mut detected = Family::counter("plumbline_drift_detected_total", "Drift found, however short-lived.");
        let mut healed = Family::counter("plumbline_drift_healed_total", "Drift repaired.");
        let mut replace =
            Family::gauge("plumbline_machines_to_replace", "Machines that a held or rolling plan replaces.");
        let mut rollout = Family::gauge("plumbline_rollout_since_timestamp_seconds", "When the present rollout began.");
        let mut holds = Family::gauge("plumbline_holds", "1 for each reason that a cluster waits for.");
        let mut shared = Family::gauge("plumbline_shared_manifests", "Shared manifests that are not synced, by phase.");
        let mut errors = Family::gauge("plumbline_repository_errors", "Errors in the files of the fetched commit.");

        let mut shared_phases = BTreeMap::from([(Phase::Failed, 0), (Phase::Held, 0)]);
        for (id, unit) in &self.units {
            let Some(status) = &unit.status else { continue };
            let UnitId::Cluster { namespace, name } = id else {
                *shared_phases.entry(status.phase).or_default() += 1;
                continue;
            };
            let cluster = [("cluster_name", name.as_str()), ("cluster_namespace", namespace.as_str())];
            let current = status.phase.to_string();
            phase.add(cluster.into_iter().chain([("phase", &*current), ("provider", &status.provider)]), 1);
            drifted.add(cluster, status.drifted_objects);
            detected.add(cluster, unit.detected);
            healed.add(cluster, unit.healed);
            replace.add(cluster, status.machines_to_replace());
            status.drift_since.iter().for_each(|time| since.add(cluster, seconds(*time)));
            status.rollout.iter().for_each(|rolling| rollout.add(cluster, seconds(rolling.started_at)));
            for reason in status.holds.iter().map(|hold| hold.reason).collect::<BTreeSet<_>>() {
                holds.add(cluster.into_iter().chain([("reason", &*reason.to_string())]), 1);
            }
        }
        shared_phases.remove(&Phase::Synced);
        shared_phases.into_iter().for_each(|(phase, count)| shared.add([("phase", &*phase.to_string())], count));
        errors.add([], self.repository_errors as f64);
        [phase, drifted, since, detected, healed, replace, rollout, holds, shared, errors].map(|family| family.0)
    }
}

fn seconds(time: Timestamp) -> f64 {
    time.as_millisecond() as f64 / 1000.
}

struct Family(MetricFamily);

impl Family {
    fn gauge(name: &str, help: &str) -> Self {
        let mut family = MetricFamily::default();
        family.set_name(name.into());
        family.set_help(help.into());
        family.set_field_type(MetricType::GAUGE);
        Self(family)
    }

    fn counter(name: &str, help: &str) -> Self {
        let mut family = Self::gauge(name, help);
        family.0.set_field_type(MetricType::COUNTER);
        family
    }

    fn add<'a>(&mut self, labels: impl IntoIterator<Item = (&'a str, &'a str)>, value: impl Into<f64>) {
        let pair = |(name, value): (&str, &str)| {
            let mut pair = proto::LabelPair::default();
            pair.set_name(name.into());
            pair.set_value(value.into());
            pair
        };
        let mut metric = proto::Metric::from_label(labels.into_iter().map(pair).collect());
        if self.0.get_field_type() == MetricType::COUNTER {
            let mut counter = proto::Counter::default();
            counter.set_value(value.into());
            metric.set_counter(counter);
        } else {
            let mut gauge = proto::Gauge::default();
            gauge.set_value(value.into());
            metric.set_gauge(gauge);
        }
        self.0.mut_metric().push(metric);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Hold, HoldReason, ObjectKey};

    fn edge() -> UnitId {
        UnitId::cluster("fleet", "edge-1")
    }

    fn leader_with(unit: &UnitId, status: ClusterSyncStatus) -> Metrics {
        let metrics = Metrics::new();
        metrics.set_leader(true);
        metrics.set_status(unit, Arc::new(status));
        metrics
    }

    fn series(metrics: &Metrics, containing: &str) -> Vec<String> {
        let body = String::from_utf8(metrics.encode()).unwrap();
        let lines = body.lines().filter(|line| !line.starts_with('#') && line.contains(containing));
        lines.map(|line| line.replace(r#"cluster_name="edge-1",cluster_namespace="fleet""#, "C")).collect()
    }

    #[test]
    fn a_cluster_at_rest_has_five_series_and_its_counters_start_at_zero() {
        let status = ClusterSyncStatus { phase: Phase::Synced, provider: "nutanix".into(), ..Default::default() };
        let wanted = [
            r#"plumbline_cluster_phase{C,phase="Synced",provider="nutanix"} 1"#,
            "plumbline_drifted_objects{C} 0",
            "plumbline_drift_detected_total{C} 0",
            "plumbline_drift_healed_total{C} 0",
            "plumbline_machines_to_replace{C} 0",
        ];
        assert_eq!(series(&leader_with(&edge(), status), "edge-1"), wanted);
    }

    #[test]
    fn series_leave_with_the_cluster_and_with_leadership() {
        for leave in [|m: &Metrics| m.remove(&edge()), |m: &Metrics| m.clear(), |m: &Metrics| m.set_leader(false)] {
            let metrics = leader_with(&edge(), ClusterSyncStatus::default());
            metrics.drift_detected(&edge(), "Cluster", "kubectl-edit");
            leave(&metrics);
            metrics.drift_healed(&edge());
            assert_eq!(series(&metrics, "edge-1"), [""; 0]);
        }
    }

    #[test]
    fn two_holds_of_one_reason_are_one_series() {
        let holds = vec![Hold::new(HoldReason::Fight, "a"), Hold::new(HoldReason::Fight, "b")];
        let metrics = leader_with(&edge(), ClusterSyncStatus { holds, ..Default::default() });
        assert_eq!(series(&metrics, "plumbline_holds"), [r#"plumbline_holds{C,reason="Fight"} 1"#]);
    }

    #[test]
    fn a_failed_shared_manifest_is_counted_without_cluster_series() {
        let unit = UnitId::Shared(ObjectKey::new("", "Namespace", "", "fleet"));
        let metrics = leader_with(&unit, ClusterSyncStatus { phase: Phase::Failed, ..Default::default() });
        assert_eq!(series(&metrics, "cluster_name"), [""; 0]);
        assert_eq!(series(&metrics, "Failed"), [r#"plumbline_shared_manifests{phase="Failed"} 1"#]);
    }

    #[test]
    fn managers_are_bounded_and_no_drift_is_lost() {
        let metrics = Metrics::new();
        (0..100).for_each(|n| metrics.drift_detected(&edge(), "Cluster", &format!("tool-{n}")));
        assert_eq!(series(&metrics, r#"kind="Cluster""#).len(), MOST_MANAGERS + 1);
        assert!(series(&metrics, r#"manager="other""#)[0].ends_with(" 68"));
    }
}
