//! The bare clone of a remote. It is only a cache: when it is damaged or has grown too much, it is cloned anew.

use std::{
    fs,
    io::{self, Read, Write as _},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context as _, anyhow, ensure};
use git2::{Oid, Repository, RepositoryInitOptions};

use super::{
    Ancestry, Remote,
    http::Http,
    no_such_reference, parse_id,
    ssh::Ssh,
    unpack::{self, BLOCK, MAX_PACK},
    wire::{Offer, Pack, Session, Transport},
};
use crate::{
    model::Digest,
    source::{SourceArgs, process},
};

/// A clone may grow by its own size, or by this much if it is smaller.
const GROWTH: u64 = 64 << 20;
/// Every pack costs a descriptor and a search, so each counts as at least this.
const PACK_WEIGHT: u64 = 2 << 20;
/// The server has usually kept one of these through a force-push.
const HAVES: usize = 8;
/// Written last, so the clone is whole up to what it names.
const TIP: &str = "refs/tip";

pub struct Mirror {
    name: String,
    transport: Box<dyn Transport>,
    reference: String,
    timeout: Duration,
    clone_timeout: Duration,
    path: PathBuf,
    size: Size,
    ancestry: Ancestry,
    _lock: fs::File,
    _temporary: Option<tempfile::TempDir>,
}

#[derive(Clone, Copy, Default)]
struct Size {
    /// The largest pack.
    base: u64,
    total: u64,
}

impl Mirror {
    pub fn open(remote: Remote, args: &SourceArgs) -> anyhow::Result<Self> {
        if let Some(folder) = &args.git_credentials_dir {
            ensure!(folder.is_dir(), "--git-credentials-dir: {} is no folder", folder.display());
        }
        let name = remote.to_string();
        let transport: Box<dyn Transport> = match remote {
            Remote::Http { url, login } => Box::new(Http::new(url, login, args)?),
            Remote::Ssh(address) => Box::new(Ssh { address, credentials: args.git_credentials_dir.clone() }),
        };
        let (cache, temporary) = match &args.cache_dir {
            Some(folder) => (folder.clone(), None),
            None => process::private_folder().map(|folder| (folder.path().to_owned(), Some(folder)))?,
        };
        let claimed = claim(&cache, Digest::of(&(&name, &args.reference)));
        let (path, lock) = claimed.with_context(|| format!("--cache-dir: cannot write in {}", cache.display()))?;
        Ok(Self {
            name,
            transport,
            reference: args.reference.clone(),
            timeout: args.git_timeout,
            clone_timeout: args.git_clone_timeout,
            size: Size::of(&path),
            ancestry: Ancestry::new(path.clone()),
            path,
            _lock: lock,
            _temporary: temporary,
        })
    }

    pub fn ancestry(&self) -> Ancestry {
        self.ancestry.clone()
    }

    /// Brings the clone up to date and hands it to `read`, with the tip. Any error from libgit2 counts as damage.
    pub fn fetch<T>(
        &mut self,
        mut read: impl FnMut(&Repository, Oid) -> anyhow::Result<Option<T>>,
    ) -> anyhow::Result<Option<T>> {
        if let Some((repository, known)) = self.existing() {
            let fetched = self.talk(|mirror, session, deadline| mirror.update(&repository, known, session, deadline));
            match fetched.and_then(|tip| read(&repository, tip)) {
                Err(error) if error.is::<git2::Error>() => tracing::warn!("cloning again, after: {error:#}"),
                // Cloning takes a while, so it waits for a quiet poll if there is one.
                Ok(None) if self.size.has_grown(1) => tracing::info!("cloning again, to free disk space"),
                outcome => return outcome,
            }
        }
        let tip = self.clone_anew()?;
        read(&Repository::open_bare(&self.path)?, tip)
    }

    /// Opened for each fetch, which frees libgit2's caches and maps in between.
    fn existing(&self) -> Option<(Repository, Oid)> {
        let tip = parse_id(fs::read_to_string(self.path.join(TIP)).ok()?.trim())?;
        let is_usable = !self.ancestry.met_damage() && !self.size.has_grown(2);
        Some((Repository::open_bare(&self.path).ok().filter(|_| is_usable)?, tip))
    }

    fn talk(
        &mut self,
        conversation: impl FnOnce(&mut Self, &mut dyn Session, &mut Instant) -> anyhow::Result<Oid>,
    ) -> anyhow::Result<Oid> {
        let began = Instant::now();
        let mut deadline = began + self.timeout;
        let outcome = self.transport.connect(deadline).and_then(|mut session| {
            let outcome = conversation(self, &mut *session, &mut deadline);
            match (session.close(outcome.is_ok()), outcome) {
                (Some(said), Err(error)) if error.is::<io::Error>() => Err(anyhow!(said)),
                (_, outcome) => outcome,
            }
        });
        let late = |error| match Instant::now() + Duration::from_millis(5) >= deadline {
            true => anyhow!("timed out after {:.1?}", began.elapsed()),
            false => error,
        };
        outcome.map_err(late).with_context(|| format!("cannot fetch {}", self.name))
    }

    fn update(
        &mut self,
        repository: &Repository,
        known: Oid,
        session: &mut dyn Session,
        deadline: &mut Instant,
    ) -> anyhow::Result<Oid> {
        let offer = Offer::read(&mut *session, &self.reference)?;
        if offer.tip == known {
            return Ok(known);
        }
        if offer.tip.object_format() != repository.object_format() {
            return Err(git2::Error::from_str("the repository has changed its hash").into());
        }
        let newest = repository.find_object(known, None)?.peel_to_commit()?;
        let line = std::iter::successors(Some(newest), |commit| commit.parent(0).ok());
        let haves: Vec<_> = line.take(HAVES).map(|commit| commit.id()).collect();
        session.send(offer.request(&haves).as_bytes(), *deadline)?;

        let (mut pack, mut start) = (Pack::new(session), Vec::new());
        let is_small = pack.by_ref().take(MAX_PACK as u64).read_to_end(&mut start)? < MAX_PACK;
        match is_small.then(|| unpack::unpack(repository, &start)) {
            Some(Ok(used)) => self.size.total += used,
            _ => {
                index_pack(repository, start.as_slice().chain(pack))?;
                self.size = Size::of(&self.path);
            }
        }
        self.set_tip(repository, offer.tip)
    }

    /// The old clone stays until the new one is whole, unless it is the disk that fails.
    fn clone_anew(&mut self) -> anyhow::Result<Oid> {
        let fresh = self.path.with_extension("new");
        let _ = fs::remove_dir_all(&fresh);
        let cloned = self.talk(|mirror, session, deadline| {
            let offer = Offer::read(&mut *session, &mirror.reference)?;
            let mut options = RepositoryInitOptions::new();
            options.bare(true).external_template(false).object_format(offer.tip.object_format());
            let repository = Repository::init_opts(&fresh, &options)?;
            *deadline = Instant::now() + mirror.clone_timeout;
            session.send(offer.request(&[]).as_bytes(), *deadline)?;
            index_pack(&repository, Pack::new(session))?;
            mirror.set_tip(&repository, offer.tip)
        });
        if cloned.as_ref().is_err_and(|error| error.is::<git2::Error>()) {
            let _ = fs::remove_dir_all(&self.path);
        }
        let swapped = cloned.and_then(|tip| {
            self.ancestry.replace_repository(|| {
                let _ = fs::remove_dir_all(&self.path);
                fs::rename(&fresh, &self.path).map(|()| tip).context("cannot replace the clone")
            })
        });
        let _ = fs::remove_dir_all(&fresh);
        self.size = Size::of(&self.path);
        super::release_freed_memory();
        swapped
    }

    /// Takes no lock that a crash could leave behind: the whole clone belongs to this process.
    fn set_tip(&self, repository: &Repository, tip: Oid) -> anyhow::Result<Oid> {
        ensure!(repository.odb()?.exists(tip), no_such_reference(&self.reference));
        // In place, since the length never changes and replacing a file makes ext4 flush it.
        let file = fs::OpenOptions::new().write(true).create(true).truncate(false).open(repository.path().join(TIP));
        file.and_then(|mut file| file.write_all(format!("{tip}\n").as_bytes())).map_err(storage)?;
        Ok(tip)
    }
}

fn index_pack(repository: &Repository, mut pack: impl Read) -> anyhow::Result<()> {
    let odb = repository.odb()?;
    let (mut writer, mut buffer) = (odb.packwriter()?, vec![0; 64 << 10]);
    while let Some(piece @ [_, ..]) = pack.read(&mut buffer).map(|length| buffer.get(..length))? {
        writer.write_all(piece).map_err(storage)?;
    }
    writer.commit()?;
    Ok(())
}

/// Tells a fault of the disk from one of the network.
fn storage(error: io::Error) -> git2::Error {
    git2::Error::from_str(&format!("cannot write to the clone: {error}"))
}

/// Takes the first clone of that name that no other process holds.
fn claim(cache: &Path, name: Digest) -> io::Result<(PathBuf, fs::File)> {
    fs::create_dir_all(cache)?;
    let mut slot = 0;
    loop {
        let path = cache.join(format!("{name}-{slot}.git"));
        let lock = fs::File::create(path.with_extension("owner"))?;
        match lock.try_lock() {
            Ok(()) => return Ok((path, lock)),
            Err(fs::TryLockError::WouldBlock) => slot += 1,
            Err(fs::TryLockError::Error(error)) => return Err(error),
        }
    }
}

impl Size {
    fn of(git_dir: &Path) -> Self {
        let list = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten();
        let mut size = Self::default();
        for file in list(git_dir.join("objects")).flat_map(|folder| list(folder.path())) {
            let length = file.metadata().map_or(0, |metadata| metadata.len()).next_multiple_of(BLOCK);
            let is_pack = file.path().extension().is_some_and(|extension| extension == "pack");
            size.total += if is_pack { length.max(PACK_WEIGHT) } else { length };
            size.base = size.base.max(length);
        }
        size
    }

    /// The base counts twice, since its index can be as large as itself.
    fn has_grown(self, times: u64) -> bool {
        self.total > 2 * self.base + times * self.base.max(GROWTH)
    }
}
