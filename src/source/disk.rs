//! A folder on disk as `Files`.

use std::{
    fs,
    io::{self, Read as _},
    os::unix::{ffi::OsStringExt as _, fs::MetadataExt as _},
    path::Path,
};

use anyhow::Context as _;
use bytes::Bytes;

use super::files::{self, Entry, Files, Kind, MAX_FILE_SIZE};

pub struct Disk<'a> {
    root: &'a Path,
}

impl<'a> Disk<'a> {
    pub fn new(root: &'a Path) -> Self {
        Self { root }
    }
}

impl Files for Disk<'_> {
    fn entry(&self, path: &str) -> anyhow::Result<Option<Entry>> {
        // No commit can hold it, and its `config` may hold a password.
        if files::split(path).1 == ".git" {
            return Ok(None);
        }
        let place = self.root.join(path);
        match place.symlink_metadata() {
            Ok(metadata) => Ok(entry_of(&metadata)),
            Err(error) if error.kind() != io::ErrorKind::PermissionDenied && !path.is_empty() => Ok(None),
            Err(error) => Err(error).with_context(|| format!("cannot read {}", place.display())),
        }
    }

    fn list(&self, folder: &str) -> anyhow::Result<Vec<(String, Entry)>> {
        let place = self.root.join(folder);
        let list = || -> io::Result<_> {
            let mut entries = Vec::new();
            for item in fs::read_dir(&place)? {
                let item = item?;
                let entry = if item.file_type()?.is_dir() { Some(Entry::FOLDER) } else { entry_of(&item.metadata()?) };
                entries.extend(entry.map(|entry| (item.file_name().to_string_lossy().into_owned(), entry)));
            }
            Ok(entries)
        };
        list().with_context(|| format!("cannot read {}", place.display()))
    }

    fn read(&self, path: &str, entry: Entry) -> anyhow::Result<Result<Bytes, String>> {
        let place = self.root.join(path);
        Ok(match entry.kind {
            Kind::Link => fs::read_link(place).map(|to| to.into_os_string().into_vec().into()).map_err(unreadable),
            _ => read_file(&place),
        })
    }
}

/// Also reads a pipe, whose size is unknown.
pub fn read_file(path: &Path) -> Result<Bytes, String> {
    let file = fs::File::open(path).map_err(unreadable)?;
    let size = file.metadata().map_err(unreadable)?.len();
    if size > MAX_FILE_SIZE {
        return Err(files::too_large());
    }
    let mut content = Vec::with_capacity(size as usize);
    let read = file.take(MAX_FILE_SIZE + 1).read_to_end(&mut content).map_err(unreadable)?;
    if read as u64 > MAX_FILE_SIZE { Err(files::too_large()) } else { Ok(content.into()) }
}

fn unreadable(error: io::Error) -> String {
    format!("cannot read the file: {error}")
}

/// Pipes, sockets and devices are not entries.
fn entry_of(metadata: &fs::Metadata) -> Option<Entry> {
    let kind = match metadata.file_type() {
        kind if kind.is_dir() => return Some(Entry::FOLDER),
        kind if kind.is_symlink() => Kind::Link,
        kind => kind.is_file().then_some(Kind::File)?,
    };
    let stamp = [metadata.ino(), metadata.len(), metadata.ctime() as u64, metadata.ctime_nsec() as u64];
    Some(Entry { kind, id: stamp.map(u64::to_le_bytes).as_flattened().try_into().ok()? })
}

/// The git work tree that holds the canonical `path`.
pub fn work_tree_of(path: &Path) -> Option<&Path> {
    path.ancestors().find(|folder| folder.join(".git").exists())
}
