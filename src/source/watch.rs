//! Tells at once when something local has changed. Polling still covers file systems that send no events.

use std::{
    path::{Path, PathBuf},
    sync::mpsc,
    time::Duration,
};

use anyhow::Context as _;
use git2::Repository;
use notify::{Event, RecommendedWatcher, RecursiveMode, Watcher as _};

/// A folder has no commits: a pause is the only sign that an editor or a copy has finished.
const QUIET: Duration = Duration::from_millis(200);

/// Git replaces these files by renaming, so it is their folders that are watched.
pub fn references(repository: &Repository, wake: impl Fn() + Send + 'static) -> anyhow::Result<RecommendedWatcher> {
    let (own, common) = (repository.path(), repository.commondir());
    let (refs, packed, head) = (common.join("refs"), common.join("packed-refs"), own.join("HEAD"));
    let folders = [
        (own, RecursiveMode::NonRecursive),
        (common, RecursiveMode::NonRecursive),
        (&refs.clone(), RecursiveMode::Recursive),
    ];
    let is_reference = move |path: &PathBuf| {
        let is_lock = path.extension().is_some_and(|extension| extension == "lock");
        !is_lock && (path.starts_with(&refs) || *path == packed || *path == head)
    };
    start(&folders, is_reference, wake)
}

pub fn folder(path: &Path, wake: impl Fn() + Send + 'static) -> anyhow::Result<RecommendedWatcher> {
    let (changed, changes) = mpsc::sync_channel(1);
    std::thread::spawn(move || {
        while changes.recv().is_ok() {
            while changes.recv_timeout(QUIET).is_ok() {}
            wake();
        }
    });
    start(&[(path, RecursiveMode::Recursive)], |_| true, move || changed.try_send(()).unwrap_or_default())
}

fn start(
    folders: &[(&Path, RecursiveMode)],
    matters: impl Fn(&PathBuf) -> bool + Send + 'static,
    wake: impl Fn() + Send + 'static,
) -> anyhow::Result<RecommendedWatcher> {
    // Reading is an event too, and must not wake the reader. An error may hide a change.
    let is_change =
        move |event: Event| event.need_rescan() || (!event.kind.is_access() && event.paths.iter().any(&matters));
    let mut watcher = notify::recommended_watcher(move |event: notify::Result<Event>| {
        if event.map_or(true, &is_change) {
            wake();
        }
    })?;
    for (folder, mode) in folders {
        watcher.watch(folder, *mode).with_context(|| format!("cannot watch {}", folder.display()))?;
    }
    Ok(watcher)
}
