//! Remembers what a tree yielded, and reads only what a later tree yields differently.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    time::{Duration, Instant},
};

use bytes::Bytes;
use parking_lot::Mutex;
use rayon::prelude::*;

use super::{
    Backoff, Keys,
    amendment::Amendment,
    files::{self, Edit, Entry, Files, Id, Kind, Target},
    filter::Filter,
    kustomize,
    layout::{Build, Layout, Yield},
    sops,
};
use crate::model::{FileChange, FileContent, Problem};

/// How many runs of `sops` and `kustomize` have their input in memory at once.
const BATCH: usize = 32;

/// No method changes what has been yielded unless it succeeds.
pub struct Index {
    filter: Filter,
    layout: Option<Layout>,
    programs: Programs,
    /// Yields whose program failed. The cause may pass with no commit: a missing key, a key service that was down.
    failed: HashMap<String, Problem>,
    backoff: Backoff,
    retry_at: Instant,
}

struct Programs {
    keys: Keys,
    /// The encrypted inputs of builds. A loose file is read again only when its blob changes.
    decrypted: Mutex<HashMap<Id, Bytes>>,
}

enum Job<'a> {
    Decrypt(Bytes),
    Build(&'a Build, Vec<Bytes>),
}

impl Index {
    pub fn new(filter: Filter, keys: Keys) -> Self {
        let backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(300));
        let programs = Programs { keys, decrypted: Mutex::default() };
        Self { filter, layout: None, programs, failed: HashMap::new(), backoff, retry_at: Instant::now() }
    }

    pub fn has_scanned(&self) -> bool {
        self.layout.is_some()
    }

    /// Surveys the whole tree.
    pub fn scan(&mut self, files: &dyn Files) -> anyhow::Result<Vec<FileChange>> {
        let mut next = Layout::of(files, &self.filter, self.layout.as_ref())?;
        let previous = self.layout.as_ref().map(|layout| &layout.yields);
        let mut gone = Vec::new();
        for path in previous.into_iter().flat_map(|yields| yields.keys()) {
            if next.yields.contains_key(path) {
                continue;
            }
            // What a kustomization yielded before it broke has not left git.
            match files::upwards(path).find_map(|folder| next.broken.get(folder)) {
                Some(problem) => drop(next.yields.insert(path.clone(), Yield::Problem(problem.clone().into()))),
                None => gone.push((path.as_str(), None)),
            }
        }
        let differs = |(path, item): &(&String, &Yield)| previous.and_then(|yields| yields.get(*path)) != Some(item);
        let changed = next.yields.iter().filter(differs).map(|(path, item)| (path.as_str(), Some(item)));
        let (changes, failed) = self.programs.read(files, changed.chain(gone))?;

        let builds =
            next.yields.values().filter_map(|item| if let Yield::Build(build) = item { Some(build) } else { None });
        let in_use: HashSet<_> = builds.flat_map(|build| &build.inputs).map(|(_, entry)| &entry.id).collect();
        self.programs.decrypted.lock().retain(|id, _| in_use.contains(id));
        self.layout = Some(next);
        self.note(&changes, &failed);
        Ok(changes)
    }

    /// Costs as much as the edits, unless they may change which files count.
    pub fn advance(&mut self, files: &dyn Files, edits: &[Edit]) -> anyhow::Result<Vec<FileChange>> {
        let scope = files::resolve(files, &self.filter.scope, &mut Vec::new())?;
        let has_scope = matches!(scope, Target::Found(_, Entry { kind: Kind::Folder, .. }));
        let Some(layout) = self.layout.as_mut().filter(|_| has_scope) else { return self.scan(files) };
        let Some(amendment) = Amendment::of(layout, files, &self.filter, edits)? else { return self.scan(files) };

        let items = amendment.yields.iter().map(|(path, item)| (path.as_str(), item.as_ref()));
        let (changes, failed) = self.programs.read(files, items)?;
        amendment.outdated.iter().for_each(|id| drop(self.programs.decrypted.lock().remove(id)));
        amendment.apply(layout);
        self.note(&changes, &failed);
        Ok(changes)
    }

    /// Runs the programs that failed once more, on the same tree.
    pub fn retry(&mut self, files: &dyn Files) -> anyhow::Result<Vec<FileChange>> {
        let is_due = !self.failed.is_empty() && Instant::now() >= self.retry_at;
        let Some(layout) = self.layout.as_ref().filter(|_| is_due) else { return Ok(Vec::new()) };
        let items = self.failed.keys().map(|path| (path.as_str(), layout.yields.get(path)));
        let (mut changes, failed) = self.programs.read(files, items)?;
        changes.retain(|change| match &change.content {
            FileContent::Unreadable(problem) => self.failed.get(&change.path) != Some(problem),
            _ => true,
        });
        self.note(&changes, &failed);
        self.retry_at = Instant::now() + self.backoff.failed();
        Ok(changes)
    }

    fn note(&mut self, changes: &[FileChange], failed: &BTreeSet<String>) {
        for FileChange { path, content } in changes {
            match content {
                FileContent::Unreadable(problem) if failed.contains(path) => {
                    self.failed.insert(path.clone(), problem.clone())
                }
                _ => self.failed.remove(path),
            };
        }
        if self.failed.is_empty() {
            self.backoff.reset();
        }
    }
}

impl Programs {
    /// The changes in path order, and the paths whose program failed.
    fn read<'a>(
        &self,
        files: &dyn Files,
        items: impl Iterator<Item = (&'a str, Option<&'a Yield>)>,
    ) -> anyhow::Result<(Vec<FileChange>, BTreeSet<String>)> {
        let (mut changes, mut finished, mut jobs) = (Vec::new(), Vec::new(), Vec::new());
        let run = |(path, job): (&str, Job)| FileChange { path: path.into(), content: self.run(path, job) };
        for (path, item) in items {
            match prepare(files, path, item)? {
                Ok(job) => jobs.push((path, job)),
                Err(content) => changes.push(FileChange { path: path.into(), content }),
            }
            if jobs.len() == BATCH {
                finished.par_extend(jobs.par_drain(..).map(run));
            }
        }
        if !jobs.is_empty() {
            finished.par_extend(jobs.into_par_iter().map(run));
        }
        let failed = finished.iter().filter(|change| matches!(change.content, FileContent::Unreadable(_)));
        let failed = failed.map(|change| change.path.clone()).collect();
        changes.append(&mut finished);
        changes.sort_by(|a, b| a.path.cmp(&b.path));
        Ok((changes, failed))
    }

    fn run(&self, path: &str, job: Job) -> FileContent {
        match job {
            Job::Decrypt(content) => decrypt(path, &content, self.keys),
            Job::Build(build, contents) => self.build(path, build, contents).unwrap_or_else(FileContent::Unreadable),
        }
    }

    fn build(&self, path: &str, build: &Build, mut contents: Vec<Bytes>) -> Result<FileContent, Problem> {
        let mut decrypted = false;
        for ((input, entry), content) in build.inputs.iter().zip(&mut contents) {
            if entry.kind == Kind::File && sops::is_encrypted(input, content) {
                let known = self.decrypted.lock().get(&entry.id).cloned();
                *content = known.map_or_else(|| sops::open(input, content, self.keys), Ok).map_err(at(input))?;
                self.decrypted.lock().insert(entry.id, content.clone());
                decrypted = true;
            }
        }
        let built = kustomize::build(build, &contents, decrypted).map_err(at(path))?;
        Ok(if decrypted { FileContent::Decrypted(built) } else { FileContent::Text(built) })
    }
}

/// The work for a program, or else the content itself.
fn prepare<'a>(files: &dyn Files, path: &str, item: Option<&'a Yield>) -> anyhow::Result<Result<Job<'a>, FileContent>> {
    let unreadable = |path, why| FileContent::Unreadable(Problem::in_file(path, why));
    Ok(match item {
        None => Err(FileContent::Removed),
        Some(Yield::Problem(problem)) => Err(FileContent::Unreadable(Problem::clone(problem))),
        Some(Yield::File { entry, real }) => match files.read(real.as_deref().unwrap_or(path), *entry)? {
            Ok(content) if sops::is_encrypted(path, &content) => Ok(Job::Decrypt(content)),
            Ok(content) => Err(FileContent::Text(content)),
            Err(why) => Err(unreadable(path, why)),
        },
        Some(Yield::Build(build)) => {
            let mut contents = Vec::new();
            for (input, entry) in &build.inputs {
                match files.read(input, *entry)? {
                    Ok(content) => contents.push(content),
                    Err(why) => return Ok(Err(unreadable(input, why))),
                }
            }
            Ok(Job::Build(build, contents))
        }
    })
}

pub fn decrypt(path: &str, content: &[u8], keys: Keys) -> FileContent {
    sops::open(path, content, keys).map_err(at(path)).map_or_else(FileContent::Unreadable, FileContent::Decrypted)
}

fn at(path: &str) -> impl Fn(anyhow::Error) -> Problem {
    move |error| Problem::in_file(path, format!("{error:#}"))
}
