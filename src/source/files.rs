//! A commit or a folder as a tree of files. Paths use `/`, start at the root and never hold `.` or `..`.

use bytes::Bytes;

pub const MAX_FILE_SIZE: u64 = crate::spec::yaml::MAX_FILE_BYTES as u64;

/// Git stores equal folders once, so a few small objects can stand for billions of paths.
const MAX_PATHS: usize = 1_000_000;
const MAX_PATH_LENGTH: usize = 4096;

/// As many as Linux follows in one path.
const MAX_LINKS: usize = 40;

/// Changes whenever the content does: a git object id padded with zeros, or a digest of a file's metadata.
pub type Id = [u8; 32];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    File,
    Folder,
    Link,
    Submodule,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    pub kind: Kind,
    pub id: Id,
}

impl Entry {
    /// Folders are never compared, so they share one entry.
    pub const FOLDER: Self = Self { kind: Kind::Folder, id: [0; 32] };
}

/// Something other than a folder that differs between two trees.
pub struct Edit {
    pub path: String,
    pub old: Option<Entry>,
    pub new: Option<Entry>,
}

/// No method follows a link. An error means that the tree as a whole cannot be trusted.
pub trait Files {
    fn entry(&self, path: &str) -> anyhow::Result<Option<Entry>>;
    /// Names and entries.
    fn list(&self, folder: &str) -> anyhow::Result<Vec<(String, Entry)>>;
    /// A file's content or a link's target. The inner error is this file's own fault.
    fn read(&self, path: &str, entry: Entry) -> anyhow::Result<Result<Bytes, String>>;
}

pub fn too_large() -> String {
    format!("the file is larger than the limit of {} MiB", MAX_FILE_SIZE >> 20)
}

/// Ends a walk that has come across `count` paths and is at `folder`, if either is past its limit.
pub fn check_extent(count: usize, folder: &str) -> anyhow::Result<()> {
    anyhow::ensure!(count <= MAX_PATHS, "there are more than {MAX_PATHS} files and folders: narrow --path");
    anyhow::ensure!(folder.len() <= MAX_PATH_LENGTH, "a folder's path is longer than {MAX_PATH_LENGTH} bytes");
    Ok(())
}

pub enum Target {
    Found(String, Entry),
    /// The first path that does not exist.
    Missing(String),
    Outside,
}

/// Follows `path` to a real place, and adds every link on the way to `links`.
pub fn resolve(files: &dyn Files, path: &str, links: &mut Vec<(String, Entry)>) -> anyhow::Result<Target> {
    let mut ahead: Vec<String> = path.rsplit('/').map(str::to_owned).collect();
    let (mut at, mut entry, mut followed) = (String::new(), Entry::FOLDER, 0);
    while let Some(name) = ahead.pop() {
        let Some(next) = join(&at, &name) else { return Ok(Target::Outside) };
        let found = if entry.kind == Kind::Folder { files.entry(&next)? } else { None };
        match found {
            Some(link @ Entry { kind: Kind::Link, .. }) if followed < MAX_LINKS => {
                followed += 1;
                let Ok(target) = files.read(&next, link)? else { return Ok(Target::Missing(next)) };
                links.push((next, link));
                if target.starts_with(b"/") {
                    return Ok(Target::Outside);
                }
                ahead.extend(String::from_utf8_lossy(&target).rsplit('/').map(str::to_owned));
            }
            None | Some(Entry { kind: Kind::Link, .. }) => return Ok(Target::Missing(next)),
            Some(found) => (at, entry) = (next, found),
        }
    }
    Ok(Target::Found(at, entry))
}

/// `None` if `relative` is absolute or climbs above the root.
pub fn join(folder: &str, relative: &str) -> Option<String> {
    let mut names: Vec<_> = names(folder).collect();
    for name in relative.split('/') {
        match name {
            "" | "." => {}
            ".." => drop(names.pop()?),
            name => names.push(name),
        }
    }
    (!relative.starts_with('/')).then(|| names.join("/"))
}

pub fn child(folder: &str, name: &str) -> String {
    if folder.is_empty() { name.to_owned() } else { format!("{folder}/{name}") }
}

pub fn names(path: &str) -> impl Iterator<Item = &str> {
    path.split('/').filter(|name| !name.is_empty())
}

/// The folder and the name.
pub fn split(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}

/// The path itself, then each folder above it, the root last.
pub fn upwards(path: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(path), |path| (!path.is_empty()).then(|| split(path).0))
}

/// The rest of `path`, if it lies in `folder`.
pub fn below<'a>(folder: &str, path: &'a str) -> Option<&'a str> {
    if folder.is_empty() { Some(path) } else { path.strip_prefix(folder)?.strip_prefix('/') }
}

pub fn has_extension(path: &str, extensions: &[&str]) -> bool {
    path.rsplit_once('.').is_some_and(|(_, found)| extensions.iter().any(|wanted| found.eq_ignore_ascii_case(wanted)))
}
