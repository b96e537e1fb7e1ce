//! The figures, as JSON and as a Markdown table.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;
use plumbline_lab::Plumbline;
use plumbline_lab::process::{command, run};
use serde::Serialize;

pub const MILLISECONDS: &str = "ms";

#[derive(Serialize)]
pub struct Report {
    plumbline: String,
    kubernetes: String,
    etcd: String,
    processor: String,
    cores: usize,
    seed: u64,
    pub measures: Vec<Measure>,
    pub failures: Vec<String>,
}

#[derive(Serialize)]
pub struct Measure {
    pub name: String,
    pub unit: &'static str,
    /// By fleet size.
    pub values: BTreeMap<usize, f64>,
}

/// Takes the figures for one fleet size.
pub struct Column<'a> {
    report: &'a mut Report,
    clusters: usize,
}

impl Report {
    pub fn new(plumbline: &Plumbline, seed: u64) -> Result<Self> {
        let processors = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let model = processors.lines().find_map(|line| line.strip_prefix("model name")?.split_once(':'));
        Ok(Self {
            plumbline: run(plumbline.command()?.arg("--version"))?.trim().to_owned(),
            kubernetes: run(command("kube-apiserver")?.arg("--version"))?.trim().to_owned(),
            etcd: run(command("etcd")?.arg("--version"))?.lines().next().unwrap_or_default().replace(" Version:", ""),
            processor: model.map_or(std::env::consts::ARCH, |(_, name)| name.trim()).to_owned(),
            cores: std::thread::available_parallelism()?.get(),
            seed,
            measures: Vec::new(),
            failures: Vec::new(),
        })
    }

    pub fn column(&mut self, clusters: usize) -> Column<'_> {
        Column { report: self, clusters }
    }

    pub fn sizes(&self) -> BTreeSet<usize> {
        self.measures.iter().flat_map(|measure| measure.values.keys().copied()).collect()
    }

    pub fn markdown(&self) -> String {
        let (Self { plumbline, kubernetes, etcd, processor, cores, seed, .. }, sizes) = (self, self.sizes());
        let row = |first: &str, cell: &dyn Fn(&usize) -> String| {
            format!("| {first} | {} |\n", sizes.iter().map(cell).collect::<Vec<_>>().join(" | "))
        };
        let mut text = format!("{plumbline}, {kubernetes}, {etcd}, seed {seed}, on {cores} cores of {processor}.\n\n");
        text += &row("Clusters", &usize::to_string);
        text += &row("---", &|_| "---:".to_owned());
        for measure in &self.measures {
            let cell = |size: &usize| measure.values.get(size).map(|value| figure(*value, measure.unit));
            text += &row(&measure.name, &|size| cell(size).unwrap_or_default());
        }
        for failure in &self.failures {
            text += &format!("\nFailed: {}\n", failure.lines().next().unwrap_or_default());
        }
        text
    }
}

pub fn figure(value: f64, unit: &str) -> String {
    match unit {
        MILLISECONDS if value >= 1000.0 => figure(value / 1000.0, "s"),
        "" => format!("{value}"),
        _ if value < 10.0 => format!("{value:.1} {unit}"),
        _ => format!("{value:.0} {unit}"),
    }
}

impl Column<'_> {
    /// A failure is noted, and the benchmark goes on.
    pub fn record(&mut self, name: &str, unit: &'static str, value: Result<f64>) {
        let value = match value {
            Ok(value) => value,
            Err(error) => return self.fail(name, &error),
        };
        eprintln!("{:>6} clusters  {name}: {}", self.clusters, figure(value, unit));
        let measures = &mut self.report.measures;
        match measures.iter_mut().find(|measure| measure.name == name) {
            Some(measure) => drop(measure.values.insert(self.clusters, value)),
            None => measures.push(Measure { name: name.to_owned(), unit, values: [(self.clusters, value)].into() }),
        }
    }

    pub fn milliseconds(&mut self, name: &str, time: Result<Duration>) {
        self.record(name, MILLISECONDS, time.map(|time| time.as_secs_f64() * 1000.0));
    }

    pub fn count(&mut self, name: &str, count: usize) {
        self.record(name, "", Ok(count as f64));
    }

    pub fn fail(&mut self, name: &str, error: &anyhow::Error) {
        let failure = format!("{name} at {} clusters: {error:#}", self.clusters);
        eprintln!("FAILED {failure}");
        self.report.failures.push(failure);
    }
}
