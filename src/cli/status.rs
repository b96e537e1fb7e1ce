use std::{collections::BTreeMap, io::Write as _, process::ExitCode, time::Duration};

use futures::StreamExt as _;
use jiff::Timestamp;
use kube::api::WatchEvent;
use serde_json::json;

use super::{
    Output, OutputArgs, Stdout,
    records::{ClusterRecord, FleetRecord, Records},
};
use crate::{
    live::KubeArgs,
    model::{Selector, UnitId},
    report::{
        status::{self, Entry, Fleet},
        table::Table,
    },
};

const RETRY: Duration = Duration::from_secs(2);

/// Show the fleet, or one cluster with its holds, drift and history
#[derive(clap::Args)]
pub struct Args {
    /// NAME, or NAMESPACE/NAME where that is ambiguous
    cluster: Option<String>,
    /// Only the clusters with these labels, as in `env=prod,zone in (a,b)`
    #[arg(short = 'l', long, conflicts_with = "cluster", hide_env = true)]
    selector: Option<Selector>,
    /// Go on printing what changes
    #[arg(short, long, hide_env = true)]
    watch: bool,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    kube: KubeArgs,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    super::block_on(async {
        let mut records = Records::connect(&args.kube).await?;
        let one = match &args.cluster {
            Some(name) => Some(records.find(name).await?.metadata.name),
            None => None,
        };
        let selector = args.selector.unwrap_or_default();
        let mut view = View { records, one, selector, output: args.output.output, out: super::stdout() };
        let (state, version) = view.read().await?;
        if args.watch { view.watch(state, version).await } else { view.print(&state).map(drop) }
    })?;
    Ok(ExitCode::SUCCESS)
}

struct View {
    records: Records,
    /// The record to show in detail.
    one: Option<String>,
    selector: Selector,
    output: Output,
    out: Stdout,
}

#[derive(Default)]
struct State {
    fleet: Fleet,
    entries: BTreeMap<UnitId, Entry>,
}

/// `None` is a record that has gone, or is no longer selected.
enum Update {
    Fleet(Fleet),
    Entry(UnitId, Option<Box<Entry>>),
}

impl View {
    /// Also gives the resource version to watch from.
    async fn read(&self) -> anyhow::Result<(State, String)> {
        let clusters = async {
            match &self.one {
                Some(name) => Ok((Vec::from_iter(self.records.cluster(name).await?), String::new())),
                None => self.records.list().await.map(|list| (list.items, list.metadata.resource_version)),
            }
        };
        let ((clusters, version), fleet) = tokio::try_join!(clusters, self.records.fleet())?;
        let entries = clusters.into_iter().filter_map(|record| Some((record.unit(), self.selected(record)?))).collect();
        Ok((State { fleet: fleet_of(fleet), entries }, version))
    }

    fn selected(&self, record: ClusterRecord) -> Option<Entry> {
        self.selector.matches(&record.status.labels).then(|| Entry::new(record.spec, record.status))
    }

    /// Gives the table, so that later rows can keep to its columns.
    fn print(&mut self, state: &State) -> anyhow::Result<Table> {
        let (now, mut table) = (Timestamp::now(), status::table());
        let one = self.one.as_ref().and_then(|_| state.entries.values().next());
        match (self.output, one) {
            (Output::Json, Some(entry)) => super::print_json(&status::one_as_json(entry, &state.fleet))?,
            (Output::Json, None) => super::print_json(&status::all_as_json(state.entries.values(), &state.fleet))?,
            (Output::Text, Some(entry)) => write!(self.out, "{}", status::detail(entry, &state.fleet, now))?,
            (Output::Text, None) if state.entries.is_empty() => {
                let Records { instance, namespace, .. } = &self.records;
                writeln!(self.out, "Found no clusters of instance {instance} in namespace {namespace}.")?;
                write!(self.out, "{}", state.fleet.notes(now))?;
            }
            (Output::Text, None) => {
                let rows = table.render(state.entries.values().map(|entry| status::row(entry, now)).collect());
                writeln!(self.out, "{rows}\n{}", status::totals(state.entries.values()))?;
                write!(self.out, "{}", state.fleet.notes(now))?;
            }
        }
        self.out.flush()?;
        Ok(table)
    }

    /// Runs until stdout closes. Whenever a watch ends it reads everything again, so it misses no lasting change.
    async fn watch(&mut self, first: State, mut version: String) -> anyhow::Result<()> {
        let mut shown = match self.output {
            Output::Text => Shown { table: self.print(&first)?, state: first },
            Output::Json => {
                let mut shown = Shown { table: status::table(), state: State::default() };
                self.catch_up(&mut shown, first)?;
                shown
            }
        };
        loop {
            let mut result = self.follow(&mut shown, &version).await;
            loop {
                if self.out.is_closed() {
                    return Ok(());
                }
                if let Err(error) = result {
                    tracing::warn!("{error:#}; trying again");
                }
                tokio::time::sleep(RETRY).await;
                match self.read().await {
                    Err(error) => result = Err(error),
                    Ok((state, next)) => {
                        version = next;
                        break self.catch_up(&mut shown, state)?;
                    }
                }
            }
        }
    }

    async fn follow(&mut self, shown: &mut Shown, version: &str) -> anyhow::Result<()> {
        let mut clusters = self.records.watch_clusters(self.one.as_deref(), version).await?;
        let mut fleet = self.records.watch_fleet().await?;
        while !self.out.is_closed() {
            let update = tokio::select! {
                event = clusters.next() => match event.transpose()? {
                    Some(WatchEvent::Added(record) | WatchEvent::Modified(record)) => {
                        Update::Entry(record.unit(), self.selected(record).map(Box::new))
                    }
                    Some(WatchEvent::Deleted(record)) => Update::Entry(record.unit(), None),
                    Some(WatchEvent::Bookmark(_)) => continue,
                    Some(WatchEvent::Error(_)) | None => break,
                },
                event = fleet.next() => match event.transpose()? {
                    Some(WatchEvent::Added(record) | WatchEvent::Modified(record)) => Update::Fleet(fleet_of(Some(record))),
                    Some(WatchEvent::Deleted(_)) => Update::Fleet(Fleet::default()),
                    Some(WatchEvent::Bookmark(_)) => continue,
                    Some(WatchEvent::Error(_)) | None => break,
                },
            };
            self.show(shown, update)?;
        }
        Ok(())
    }

    fn catch_up(&mut self, shown: &mut Shown, state: State) -> anyhow::Result<()> {
        let gone = shown.state.entries.keys().filter(|unit| !state.entries.contains_key(unit));
        let mut updates = vec![Update::Fleet(state.fleet)];
        updates.extend(gone.map(|unit| Update::Entry(unit.clone(), None)));
        updates.extend(state.entries.into_iter().map(|(unit, entry)| Update::Entry(unit, Some(Box::new(entry)))));
        updates.into_iter().try_for_each(|update| self.show(shown, update))
    }

    /// Prints an update if it is news. As JSON, each is one line.
    fn show(&mut self, Shown { state, table }: &mut Shown, update: Update) -> anyhow::Result<()> {
        let now = Timestamp::now();
        let text = match update {
            Update::Fleet(fleet) if fleet == state.fleet => return Ok(()),
            Update::Fleet(fleet) => {
                state.fleet = fleet;
                match (self.output, state.fleet.notes(now)) {
                    (Output::Json, _) => format!("{}\n", json!({"fleet": state.fleet})),
                    (Output::Text, notes) if notes.is_empty() => {
                        "The fleet has no errors and is not suspended.\n".into()
                    }
                    (Output::Text, notes) => notes,
                }
            }
            Update::Entry(unit, entry) if entry.as_deref() == state.entries.get(&unit) => return Ok(()),
            Update::Entry(unit, None) => {
                state.entries.remove(&unit);
                match self.output {
                    Output::Json => {
                        format!("{}\n", json!({"namespace": unit.namespace(), "name": unit.name(), "removed": true}))
                    }
                    Output::Text => table.render(vec![status::removed_row(&unit)]),
                }
            }
            Update::Entry(unit, Some(entry)) => {
                let text = match (self.output, &self.one) {
                    (Output::Json, _) => format!("{}\n", json!(entry)),
                    (Output::Text, Some(_)) => format!("\n{}", status::detail(&entry, &state.fleet, now)),
                    (Output::Text, None) => table.render(vec![status::row(&entry, now)]),
                };
                state.entries.insert(unit, *entry);
                text
            }
        };
        self.out.write_all(text.as_bytes())?;
        Ok(self.out.flush()?)
    }
}

/// What a watch has printed so far.
struct Shown {
    state: State,
    table: Table,
}

fn fleet_of(record: Option<FleetRecord>) -> Fleet {
    record.map(|record| Fleet { suspension: record.spec.suspension, errors: record.status.errors }).unwrap_or_default()
}
