//! The machines of one group, and how they move towards what is wanted. No I/O.

use std::iter::Sum;
use std::ops::AddAssign;
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::Value;

/// Machines that became ready or went away. One that never became ready counts for nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tally {
    pub added: usize,
    pub replaced: usize,
    pub removed: usize,
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.added += other.added;
        self.replaced += other.replaced;
        self.removed += other.removed;
    }
}

impl Sum for Tally {
    fn sum<I: Iterator<Item = Self>>(tallies: I) -> Self {
        let mut total = Self::default();
        tallies.for_each(|tally| total += tally);
        total
    }
}

/// What a machine is made from.
pub struct Shape {
    /// Of the fields that replace machines.
    pub digest: u64,
    pub version: String,
    /// A pool's `spec.template`, for its MachineSet.
    pub template: Value,
}

pub struct Machine {
    pub serial: usize,
    pub shape: Arc<Shape>,
    pub ready: bool,
    pub created: Timestamp,
}

/// How far a step may go.
#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    /// Scale down only.
    NoNewMachines,
    /// Make machines, which do not become ready.
    Provision,
    OneMachine,
    Finish,
}

pub struct Machines {
    pub all: Vec<Machine>,
    pub target: Arc<Shape>,
    pub wanted: usize,
    serial: usize,
}

impl Machines {
    pub fn new(target: Arc<Shape>, running: usize) -> Self {
        let mut machines = Self { all: Vec::new(), target, wanted: running, serial: 0 };
        (0..running).for_each(|_| machines.make(true));
        machines
    }

    /// A machine that is still joining is given up when it is no longer wanted.
    pub fn aim(&mut self, target: Arc<Shape>, wanted: usize) {
        (self.target, self.wanted) = (target, wanted);
        let (digest, mut room) = (self.target.digest, wanted.saturating_sub(self.ready_and_current()));
        self.all.retain(|machine| {
            let kept = !machine.ready && machine.shape.digest == digest && room > 0;
            room -= usize::from(kept);
            machine.ready || kept
        });
    }

    /// Either makes machines or lets them join, never both, so that each rollout is seen in progress.
    pub fn step(&mut self, reach: Reach) -> Tally {
        let removed = self.trim();
        let before = self.ready();
        if !self.is_provisioning() {
            if reach != Reach::NoNewMachines && self.current() < self.wanted {
                (0..(self.wanted - before).max(1)).for_each(|_| self.make(false));
            }
        } else if reach == Reach::OneMachine {
            self.all.iter_mut().filter(|machine| !machine.ready).take(1).for_each(|machine| machine.ready = true);
        } else if reach == Reach::Finish {
            self.all.iter_mut().for_each(|machine| machine.ready = true);
            (self.current()..self.wanted).for_each(|_| self.make(true));
        }
        let replaced = self.trim();
        Tally { added: self.ready() - before, replaced, removed }
    }

    pub fn ready(&self) -> usize {
        self.all.iter().filter(|machine| machine.ready).count()
    }

    pub fn current(&self) -> usize {
        self.all.iter().filter(|machine| self.is_current(machine)).count()
    }

    pub fn is_provisioning(&self) -> bool {
        self.ready() < self.all.len()
    }

    pub fn is_rolling(&self) -> bool {
        self.current() < self.all.len()
    }

    pub fn is_done(&self) -> bool {
        self.all.len() == self.wanted && self.ready_and_current() == self.wanted
    }

    pub fn lowest_version(&self) -> Option<&str> {
        let numbers = |version: &&str| -> Vec<u64> {
            version.split(|character: char| !character.is_ascii_digit()).flat_map(str::parse).collect()
        };
        self.all.iter().map(|machine| machine.shape.version.as_str()).min_by_key(numbers)
    }

    fn is_current(&self, machine: &Machine) -> bool {
        machine.shape.digest == self.target.digest
    }

    fn ready_and_current(&self) -> usize {
        self.all.iter().filter(|machine| machine.ready && self.is_current(machine)).count()
    }

    fn make(&mut self, ready: bool) {
        self.serial += 1;
        self.all.push(Machine { serial: self.serial, shape: self.target.clone(), ready, created: Timestamp::now() });
    }

    /// Deletes the ready machines beyond the wanted number, outdated ones first.
    fn trim(&mut self) -> usize {
        let (excess, digest) = (self.ready().saturating_sub(self.wanted), self.target.digest);
        self.all.sort_by_key(|machine| (!machine.ready, machine.shape.digest == digest, machine.serial));
        self.all.drain(..excess).count()
    }
}
