//! Git itself. libgit2 stores and reads the objects; the way to the server is `wire` over `http` or `ssh`.
//!
//! libgit2's own transports are not used. They take a third request once there are 20 commits, time out single reads
//! but not a fetch, can add a CA but never drop one, and choose a host key type without seeing our `known_hosts`.

mod address;
mod ancestry;
mod http;
mod mirror;
mod signature;
mod snapshot;
mod ssh;
mod unpack;
mod wire;

use std::{io, path::Path, sync::Once};

pub use address::{Address, Remote};
pub use ancestry::Ancestry;
use anyhow::Context as _;
use git2::{Oid, Repository};
pub use http::Web;
pub use mirror::Mirror;
pub use signature::Signers;
pub use snapshot::Snapshot;

use crate::model::Commit;

/// Must come before any other use of libgit2.
pub fn configure() {
    static ONCE: Once = Once::new();
    // SAFETY: the setters write C globals without a lock. Every way into this module passes here first, and `Once`
    // holds other threads back until they are written.
    #[allow(unsafe_code, reason = "libgit2's global options have no safe setters")]
    ONCE.call_once(|| unsafe {
        // The defaults would map whole packs and cache 256 MiB, for objects that are read once.
        let _ = git2::opts::set_cache_max_size(2 << 20);
        let _ = git2::opts::set_mwindow_size(1 << 20);
        let _ = git2::opts::set_mwindow_mapped_limit(4 << 20);
        // Objects are hashed as they arrive, and zlib's checksum finds later damage.
        git2::opts::strict_hash_verification(false);
        // A mounted repository belongs to another user. Nothing in its configuration is ever run.
        let _ = git2::opts::set_verify_owner_validation(false);
    });
}

/// Indexing a pack takes tens of megabytes from the C allocator, and glibc's keeps them unless it is asked.
fn release_freed_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        // SAFETY: this is glibc's signature, and the function takes the allocator's own locks.
        #[allow(unsafe_code, reason = "no safe wrapper exists")]
        unsafe extern "C" {
            safe fn malloc_trim(pad: usize) -> std::ffi::c_int;
        }
        malloc_trim(0);
    }
}

/// The full names that `--ref` may stand for, best first.
fn full_names(reference: &str) -> Vec<String> {
    if reference == "HEAD" || reference.starts_with("refs/") {
        return vec![reference.into()];
    }
    vec![format!("refs/heads/{reference}"), format!("refs/tags/{reference}")]
}

/// A full object id, in either hash.
fn parse_id(text: &str) -> Option<Oid> {
    Oid::from_bytes(&hex::decode(text).ok()?).ok()
}

fn no_such_reference(reference: &str) -> String {
    format!("--ref: the repository has no branch, tag or full commit id {reference}")
}

pub fn find_reference(repository: &Repository, reference: &str) -> anyhow::Result<Oid> {
    let named = || full_names(reference).iter().find_map(|name| repository.refname_to_id(name).ok());
    parse_id(reference).or_else(named).with_context(|| no_such_reference(reference))
}

pub fn describe(commit: &git2::Commit) -> Commit {
    let author = commit.author();
    let (name, email) = (String::from_utf8_lossy(author.name_bytes()), String::from_utf8_lossy(author.email_bytes()));
    let time = jiff::Timestamp::from_second(commit.time().seconds()).unwrap_or_default();
    let author = super::process::one_line(&format!("{name} <{email}>"));
    Commit { revision: commit.id().to_string(), author, signer: None, time }
}

/// A credential, less the line end that editors add. `None` if the file is absent or empty.
pub fn read_secret(file: &Path) -> anyhow::Result<Option<String>> {
    let bytes = match std::fs::read(file) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        read => read.with_context(|| format!("cannot read {}", file.display()))?,
    };
    let text = encoding_rs::UTF_8.decode(&bytes).0.replace("\r\n", "\n");
    Ok(Some(text.trim_end_matches('\n').to_owned()).filter(|text| !text.is_empty()))
}

/// One file of `--git-credentials-dir`. They are read for every fetch, so a rotation needs no restart.
fn credential(folder: Option<&Path>, name: &str) -> anyhow::Result<Option<String>> {
    folder.map_or(Ok(None), |folder| read_secret(&folder.join(name)))
}
