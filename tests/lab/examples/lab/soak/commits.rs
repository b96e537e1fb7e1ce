//! A seeded stream of commits. Each is allowed whichever of the earlier ones the daemon has seen.

use std::collections::{BTreeMap, VecDeque};

use fastrand::Rng;
use plumbline_lab::Spec;
use plumbline_lab::fleet::{CONTROL_PLANE, ETCD, Format, MINORS};

/// The pool that every cluster keeps.
pub const FIRST_POOL: &str = "md-0";
/// The first cluster gets only [`Commits::probe`], so that nothing but a fault can hold that up.
const PROBED: usize = 0;
/// Half of the changes go to one of the clusters changed last, which are likely to be rolling or waiting.
const RECENT: usize = 8;

/// One cluster's file.
pub struct Commit {
    pub kind: &'static str,
    /// What the cluster is to be: for a broken file, what it was.
    pub spec: Spec,
    pub text: String,
}

pub struct Commits {
    specs: Vec<Spec>,
    random: Rng,
    /// What a revert goes back to.
    previous: BTreeMap<usize, Spec>,
    recent: VecDeque<usize>,
    upgraded: Vec<usize>,
    broken: Option<usize>,
    serial: u32,
}

impl Commits {
    pub fn new(specs: Vec<Spec>, random: Rng) -> Self {
        let (previous, recent, upgraded) = Default::default();
        Self { specs, random, previous, recent, upgraded, broken: None, serial: 0 }
    }

    pub fn specs(&self) -> &[Spec] {
        &self.specs
    }

    /// A change, a broken file or its fix.
    pub fn any(&mut self) -> Commit {
        match self.random.u8(..16) {
            0 if self.broken.is_none() => self.breakage(),
            1..=4 => self.fix().unwrap_or_else(|| self.change()),
            _ => self.change(),
        }
    }

    pub fn change(&mut self) -> Commit {
        loop {
            let index = self.pick();
            let Some((kind, spec)) = self.changed(index) else { continue };
            // A pool that leaves plain manifests waits for approval, and nobody approves anything here.
            if spec.format == Format::Plain && spec.machines().len() < self.specs[index].machines().len() {
                continue;
            }
            self.previous.insert(index, std::mem::replace(&mut self.specs[index], spec));
            self.recent.push_front(index);
            self.recent.truncate(RECENT);
            return self.commit(kind, index);
        }
    }

    /// A new text with the same meaning.
    pub fn comment(&mut self) -> Commit {
        let index = self.pick();
        self.commit("comment", index)
    }

    pub fn fix(&mut self) -> Option<Commit> {
        self.broken.take().map(|index| self.commit("fix", index))
    }

    /// A count that the pool has never had.
    pub fn probe(&mut self) -> (Commit, u32) {
        let count = self.specs[PROBED].machines()[FIRST_POOL].0.unwrap_or_default() + 1;
        self.specs[PROBED] = self.specs[PROBED].count(FIRST_POOL, count);
        (self.commit("count", PROBED), count)
    }

    /// The file ends in the middle of a document, after some that are whole.
    fn breakage(&mut self) -> Commit {
        let index = self.pick();
        self.broken = Some(index);
        let mut commit = self.commit("broken file", index);
        commit.text.truncate(self.random.usize(..commit.text.len()));
        commit.text += "\n}: [\n";
        commit
    }

    fn pick(&mut self) -> usize {
        loop {
            let recent = self.recent.get(self.random.usize(..2 * RECENT)).copied();
            let index = recent.unwrap_or_else(|| self.random.usize(..self.specs.len()));
            if index != PROBED && Some(index) != self.broken {
                return index;
            }
        }
    }

    /// `None` if the cluster cannot take the change that was drawn.
    fn changed(&mut self, index: usize) -> Option<(&'static str, Spec)> {
        let (spec, random) = (&self.specs[index], &mut self.random);
        let machines = spec.machines();
        let (group, (count, _)) = random.choice(&machines)?;
        let is_pool = group != CONTROL_PLANE && group != ETCD;
        match random.u8(..12) {
            0..=1 if is_pool && count.is_some() => Some(("count", spec.count(group, random.u32(1..=9)))),
            2..=5 => Some(("image", spec.image(group, &format!("build{}", self.serial)))),
            6 if machines.len() < 6 => Some(("pool added", spec.pool(&format!("p{}", self.serial), random.u32(1..=4)))),
            7..=8 if is_pool && group != FIRST_POOL => Some(("pool removed", spec.without_pool(group))),
            // A second upgrade could skip a minor, and a revert could downgrade. plumbline refuses both.
            9 if !self.upgraded.contains(&index) => {
                self.upgraded.push(index);
                Some(("version", spec.version(MINORS.iter().find(|minor| **minor > spec.minor())?)))
            }
            10..=11 => Some(("revert", self.previous.get(&index).filter(|old| old.minor() == spec.minor())?.clone())),
            _ => None,
        }
    }

    fn commit(&mut self, kind: &'static str, index: usize) -> Commit {
        self.serial += 1;
        let spec = self.specs[index].clone();
        Commit { kind, text: format!("# change {}\n{}", self.serial, spec.yaml()), spec }
    }
}
