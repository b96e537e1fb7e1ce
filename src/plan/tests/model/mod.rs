//! A seeded model test. Random histories of a small fleet drive the real planner against an API server and machines in
//! memory, and an oracle judges every write.
//!
//! `PLUMBLINE_SEEDS=7 cargo test --lib a_few_hundred` replays one history, and `PLUMBLINE_SEEDS=7-99` several.

mod daemon;
mod events;
mod git;
mod machines;
mod oracle;
mod server;

use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use jiff::Timestamp;
use rayon::prelude::*;

use self::git::{Cluster, Group, Part, Renderer, Spec};
use crate::model::{ClusterSync, Phase};

/// The program's own allocator: most of a history is allocation.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Adds a line to the history, which is only written down when it is to be shown.
macro_rules! say {
    ($model:expr, $($text:tt)+) => {
        if let Some(history) = &mut $model.history {
            history.push(format!($($text)+));
        }
    };
}
use say;

/// How often the histories came to what the checks are about.
#[derive(Debug, Default)]
struct Tally {
    passes: usize,
    writes: usize,
    conflicts: usize,
    crashes: usize,
    asked_rolls: usize,
    approved_rolls: usize,
    forecasts: usize,
    deleted_pools: usize,
    pruned_templates: usize,
    decommissions: usize,
    recreations: usize,
}

impl Tally {
    fn counts(&self) -> [(&'static str, usize); 11] {
        [
            ("passes", self.passes),
            ("writes", self.writes),
            ("conflicts", self.conflicts),
            ("crashes", self.crashes),
            ("rolls that a commit asked for", self.asked_rolls),
            ("approved rolls", self.approved_rolls),
            ("rolls counted to their end", self.forecasts),
            ("deleted pools", self.deleted_pools),
            ("pruned templates", self.pruned_templates),
            ("decommissions", self.decommissions),
            ("recreations", self.recreations),
        ]
    }
}

/// Its lists have an entry for each cluster.
#[derive(Default)]
struct Model {
    rng: fastrand::Rng,
    now: Timestamp,
    cap: usize,
    git: Vec<Spec>,
    /// What git had before each commit.
    earlier: Vec<Vec<Spec>>,
    is_adopted: Vec<bool>,
    renderer: Renderer,
    server: server::Server,
    /// As stored.
    records: Vec<ClusterSync>,
    machines: machines::Machines,
    /// The cluster's controllers have nothing to do.
    at_rest: Vec<bool>,
    daemon: daemon::Daemon,
    oracle: oracle::Oracle,
    /// The daemon may crash after any write, and controllers act between writes.
    is_stormy: bool,
    tally: Tally,
    history: Option<Vec<String>>,
}

impl Model {
    fn clusters(&self) -> impl Iterator<Item = Cluster> + use<> {
        (0..self.git.len()).map(Cluster)
    }

    fn run(&mut self) {
        let size = self.rng.choice([1, 1, 1, 2, 2, 3]).unwrap();
        (0..size).for_each(|_| self.add_cluster());
        self.cap = self.rng.usize(1..size.max(2));
        self.restart();
        self.is_stormy = self.rng.u8(..4) == 0;
        if self.is_stormy {
            self.stumble()
        } else {
            self.settle()
        }
        self.is_stormy = true;
        for _ in 0..self.rng.u8(2..12) {
            self.random_event();
            match self.rng.u8(..8) {
                0 => {}
                1..6 => self.stumble(),
                _ => self.settle(),
            }
        }
        self.converge();
    }

    fn move_machines(&mut self, cluster: Cluster, steps: u8) {
        for part in Part::ALL {
            for _ in 0..self.rng.u8(..=steps) {
                let group = Group(cluster, part);
                if self.machines.step(&mut self.server, group, self.rng.bool()) {
                    self.say_machines(group);
                }
            }
        }
    }

    fn say_machines(&mut self, group: Group) {
        let machines = self.machines.of(group).iter().map(|machine| {
            format!("m{} {:?}{}", machine.id, machine.shape, if machine.ready { "" } else { " booting" })
        });
        say!(self, "        {group} has {}", machines.collect::<Vec<_>>().join(", "));
    }

    /// A few steps of everyone, in any order. Records are written late.
    fn stumble(&mut self) {
        for _ in 0..self.rng.usize(1..=5 * self.git.len()) {
            let cluster = Cluster(self.rng.usize(..self.git.len()));
            self.deliver();
            if self.daemon.units[cluster.0].is_awake {
                self.pass(cluster);
            }
            if self.rng.u8(..4) > 0 {
                self.store_record(cluster);
            }
            if !self.at_rest[cluster.0] {
                self.move_machines(cluster, 3);
            }
        }
    }

    /// Until neither the daemon nor a controller has anything to do.
    fn settle(&mut self) {
        for _ in 0..100 {
            let mut is_busy = false;
            for cluster in self.clusters() {
                if !std::mem::replace(&mut self.at_rest[cluster.0], true)
                    && self.machines.run(&mut self.server, cluster)
                {
                    say!(self, "        the controllers of {} run until they rest", cluster.name());
                }
                self.deliver();
                self.store_record(cluster);
                if self.daemon.units[cluster.0].is_awake {
                    self.pass(cluster);
                    is_busy = true;
                }
            }
            if !is_busy {
                return;
            }
        }
        panic!("convergence: the daemon never rests");
    }

    fn converge(&mut self) {
        say!(self, "from here on all is mended and approved");
        self.is_stormy = false;
        self.daemon.lagging.clear();
        self.clusters().for_each(|cluster| self.mend(cluster));
        for _ in 0..20 {
            self.settle();
            let mut has_acted = false;
            for cluster in self.clusters() {
                let status = &self.records[cluster.0].status;
                let is_refused = status.phase == Phase::Failed
                    || status.message.contains("minor")
                    || status.message.contains("newer than");
                has_acted |= is_refused && self.mend_versions(cluster) || self.approve(cluster, false);
            }
            if !has_acted {
                let Some(next) = self.daemon.units.iter().filter_map(|unit| unit.wake_at).min() else { break };
                self.wait(self.now.duration_until(next).as_hours() + 1);
            }
        }
        self.clusters().for_each(|cluster| self.check_converged(cluster));
        let writes = self.tally.writes;
        self.restart();
        self.settle();
        assert!(self.tally.writes == writes, "convergence: a restart writes again");
    }
}

/// The model after the history of `seed`, and what went wrong in it.
fn play(seed: u64, is_recorded: bool) -> (Model, Option<String>) {
    let history = is_recorded.then(Vec::new);
    let mut model = Model { rng: fastrand::Rng::with_seed(seed), history, ..Model::default() };
    let fault = catch_unwind(AssertUnwindSafe(|| model.run())).err().map(|panic| {
        let fixed = panic.downcast_ref::<&str>().map(ToString::to_string);
        fixed.or_else(|| panic.downcast_ref::<String>().cloned()).unwrap_or_default()
    });
    (model, fault)
}

/// Fails with the shortest history for each kind of fault.
fn check(seeds: Range<u64>) {
    let replay = std::env::var("PLUMBLINE_SEEDS").ok().map(|text| {
        let ends: Vec<u64> = text.split('-').map(|seed| seed.parse().unwrap()).collect();
        ends[0]..ends[ends.len() - 1] + 1
    });
    let seeds = replay.clone().unwrap_or(seeds);
    let outcome = |seed| {
        let (model, fault) = play(seed, false);
        (seed, model.tally, fault)
    };
    let outcomes: Vec<_> = seeds.into_par_iter().map(outcome).collect();
    let mut totals = BTreeMap::<_, usize>::new();
    let mut faults = BTreeMap::<_, Vec<_>>::new();
    for (seed, tally, fault) in &outcomes {
        tally.counts().into_iter().for_each(|(name, count)| *totals.entry(name).or_default() += count);
        if let Some(fault) = fault {
            faults.entry(fault.lines().next()).or_default().push((tally.passes, *seed, fault));
        }
    }
    let report = |cases: &Vec<(usize, u64, &String)>| {
        let (_, seed, fault) = cases.iter().min().unwrap();
        let history = play(*seed, true).0.history.unwrap().join("\n");
        format!("=== seed {seed}, one of {} like it\n{history}\nFAULT {fault}\n", cases.len())
    };
    assert!(faults.is_empty(), "\n{}", faults.values().map(report).collect::<Vec<_>>().join("\n"));
    println!("{} histories: {totals:?}", outcomes.len());
    assert!(replay.is_some() || totals.values().all(|count| *count > 0), "some check was never reached: {totals:?}");
}

#[test]
fn a_minor_that_a_machine_has_joined_at_is_not_reverted_after_another_change() {
    let (mut model, cluster) = (Model { cap: 1, rng: fastrand::Rng::with_seed(0), ..Model::default() }, Cluster(0));
    model.add_cluster();
    let groups = BTreeMap::from([(Part::ControlPlane, git::Shape([30, 1, 1, 0, 3]))]);
    model.git[0] = Spec { groups, needs_approval: false, has_window: false, ..model.git[0].clone() };
    (model.server, model.machines) = Default::default();
    model.restart();
    model.settle();
    let change = |model: &mut Model, field, value, steps| {
        model.commit(cluster, |spec| spec.groups.values_mut().for_each(|shape| shape[field] = value));
        for _ in 0..3 {
            model.deliver();
            model.pass(cluster);
            model.store_record(cluster);
        }
        for _ in 0..steps {
            model.machines.step(&mut model.server, Group(cluster, Part::ControlPlane), false);
        }
    };
    change(&mut model, git::Field::Version, 31, 4);
    change(&mut model, git::Field::Image, 2, 1);
    change(&mut model, git::Field::Version, 30, 0);
    assert_eq!(model.records[0].status.message, "the control plane runs v1.31.0, and v1.30.0 is a minor downgrade");
}

#[test]
fn a_few_hundred_histories_keep_the_promises() {
    check(0..200);
}

#[test]
#[ignore = "make test-model"]
fn ten_thousand_histories_keep_the_promises() {
    check(0..10_000);
}
