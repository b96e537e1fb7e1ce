//! Commits in, changed files out. Everything here blocks.
//!
//! `git` brings a commit, `files` shows it (or a folder) as a tree, `layout` decides which of its files count,
//! `amendment` keeps that current, and `index` turns what differs from last time into content, through `sops` and
//! `kustomize` where needed.

mod amendment;
mod args;
mod backoff;
mod disk;
mod files;
mod filter;
mod git;
mod index;
mod kustomization;
mod kustomize;
mod layout;
mod paths;
mod process;
mod sops;
mod status;
mod watch;

use std::path::{Path, PathBuf};

use anyhow::{Context as _, bail};
pub use args::{FilterArgs, SourceArgs};
pub use backoff::Backoff;
pub use files::MAX_FILE_SIZE;
use git::{Address, Mirror, Signers, Snapshot};
pub use git::{Ancestry, read_secret};
use git2::{Oid, Repository};
pub use paths::{read_paths, read_revision};
pub use sops::Keys;
pub use status::{CommitState, CommitStatus, GitHost};

use self::{disk::Disk, filter::Filter, index::Index};
use crate::model::{Commit, FileChange};

/// The first update holds every file. A later one may repeat the commit, when a file that failed has become readable.
#[derive(Debug)]
pub struct Update {
    pub commit: Commit,
    pub changes: Vec<FileChange>,
}

pub struct Source {
    origin: Origin,
    reader: Reader,
    ancestry: Ancestry,
    watcher: Option<notify::RecommendedWatcher>,
}

enum Origin {
    Remote(Box<Mirror>),
    Local { path: PathBuf, reference: String },
    Folder(PathBuf),
}

/// A failed update leaves this as it was, so the next one is measured from the last that the caller saw.
struct Reader {
    index: Index,
    signers: Signers,
    current: Option<Current>,
}

struct Current {
    /// What the reference named: a commit or a tag.
    tip: Oid,
    tree: Oid,
    commit: Commit,
}

impl Source {
    /// Checks the settings and uses no network.
    pub fn open(args: &SourceArgs) -> anyhow::Result<Self> {
        git::configure();
        let scope = files::join("", args.path.trim_start_matches('/')).context("--path leads out of the repository")?;
        let index = Index::new(Filter::new(&scope, &args.filter)?, Keys::Decrypt);
        let signers = Signers::new(args)?;
        let (origin, ancestry) = match Address::parse(args.repo.as_deref().context("--repo is missing")?)? {
            Address::Path(path) => Self::open_path(&path, args, &signers)?,
            Address::Remote(remote) => {
                let mirror = Mirror::open(remote, args)?;
                let ancestry = mirror.ancestry();
                (Origin::Remote(Box::new(mirror)), ancestry)
            }
        };
        Ok(Self { origin, reader: Reader { index, signers, current: None }, ancestry, watcher: None })
    }

    fn open_path(given: &Path, args: &SourceArgs, signers: &Signers) -> anyhow::Result<(Origin, Ancestry)> {
        let path = given.canonicalize().with_context(|| format!("--repo: cannot open {}", given.display()))?;
        let ancestry = Ancestry::new(path.clone());
        if path.join(".git").exists() || path.join("HEAD").is_file() {
            Repository::open(&path).with_context(|| format!("--repo: cannot open {}", given.display()))?;
            return Ok((Origin::Local { path, reference: args.reference.clone() }, ancestry));
        }
        // Read as a folder, it would apply edits that nobody has committed.
        if let Some(root) = disk::work_tree_of(&path) {
            bail!("--repo: {} is inside the repository {}: name that, and use --path", given.display(), root.display());
        }
        if signers.are_required() {
            bail!("--repo: {} is no git repository, so it has no signatures to check", given.display());
        }
        Ok((Origin::Folder(path), ancestry))
    }

    /// `None` when nothing is new.
    pub fn fetch(&mut self) -> anyhow::Result<Option<Update>> {
        match &mut self.origin {
            Origin::Remote(mirror) => mirror.fetch(|repository, tip| self.reader.read(repository, tip)),
            Origin::Local { path, reference } => {
                let repository = Repository::open(&path).with_context(|| format!("cannot open {}", path.display()))?;
                self.reader.read(&repository, git::find_reference(&repository, reference)?)
            }
            Origin::Folder(path) => {
                let (index, disk) = (&mut self.reader.index, Disk::new(path));
                let first = !index.has_scanned();
                let mut changes = index.scan(&disk)?;
                if changes.is_empty() {
                    changes = index.retry(&disk)?;
                }
                let commit = Commit { time: jiff::Timestamp::now(), ..Commit::default() };
                Ok((first || !changes.is_empty()).then_some(Update { commit, changes }))
            }
        }
    }

    /// Calls `wake` when a local repository's references, or a folder's files, change. Does nothing for a remote.
    pub fn watch(&mut self, wake: impl Fn() + Send + 'static) -> anyhow::Result<()> {
        self.watcher = match &self.origin {
            Origin::Remote(_) => None,
            Origin::Local { path, .. } => Some(watch::references(&Repository::open(path)?, wake)?),
            Origin::Folder(path) => Some(watch::folder(path, wake)?),
        };
        Ok(())
    }

    pub fn ancestry(&self) -> Ancestry {
        self.ancestry.clone()
    }
}

impl Reader {
    fn read(&mut self, repository: &Repository, tip: Oid) -> anyhow::Result<Option<Update>> {
        if let Some(current) = self.current.as_ref().filter(|current| current.tip == tip) {
            let changes = self.index.retry(&Snapshot::new(repository, current.tree)?)?;
            return Ok((!changes.is_empty()).then(|| Update { commit: current.commit.clone(), changes }));
        }
        let found = repository.find_object(tip, None)?.peel_to_commit()?;
        let signer = self.signers.verify(repository, found.id())?;
        let commit = Commit { signer, ..git::describe(&found) };
        let snapshot = Snapshot::new(repository, found.tree_id())?;
        // The earlier tree may be gone after a force-push, and the edits too many.
        let edits = self.current.as_ref().and_then(|current| snapshot.edits_since(current.tree).ok());
        let changes = match edits {
            Some(edits) => self.index.advance(&snapshot, &edits),
            None => self.index.scan(&snapshot),
        };
        let changes = changes.with_context(|| format!("cannot read commit {}", commit.revision))?;
        self.current = Some(Current { tip, tree: found.tree_id(), commit: commit.clone() });
        Ok(Some(Update { commit, changes }))
    }
}
