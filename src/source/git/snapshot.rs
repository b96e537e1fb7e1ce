//! A commit's tree as `Files`, read from the object store with no checkout.

use std::{cell::RefCell, cmp::Ordering, collections::HashMap, rc::Rc};

use bytes::Bytes;
use git2::{ObjectFormat, ObjectType, Odb, Oid, Repository, Tree, TreeEntry};

use crate::source::files::{self, Edit, Entry, Files, Kind, MAX_FILE_SIZE};

pub struct Snapshot<'a> {
    repository: &'a Repository,
    odb: Odb<'a>,
    root: Oid,
    /// By path. Only folders that were looked into by name, as a walk passes each once.
    folders: RefCell<HashMap<String, Rc<Tree<'a>>>>,
}

impl<'a> Snapshot<'a> {
    pub fn new(repository: &'a Repository, root: Oid) -> anyhow::Result<Self> {
        Ok(Self { repository, odb: repository.odb()?, root, folders: RefCell::default() })
    }

    /// Descends only into folders that differ.
    pub fn edits_since(&self, old: Oid) -> anyhow::Result<Vec<Edit>> {
        let (mut edits, mut ahead) = (Vec::new(), vec![(String::new(), Some(old), Some(self.root))]);
        let mut folders = 0;
        while let Some((folder, old, new)) = ahead.pop() {
            folders += 1;
            files::check_extent(folders + edits.len(), &folder)?;
            let load = |id: Option<Oid>| id.map(|id| self.repository.find_tree(id)).transpose();
            let (old, new) = (load(old)?, load(new)?);
            let (mut olds, mut news) = (old.iter().flatten().peekable(), new.iter().flatten().peekable());
            loop {
                // In git's order a folder and a file of one name are different entries.
                let (old, new) = match (olds.peek(), news.peek()) {
                    (None, None) => break,
                    (Some(_), None) => (olds.next(), None),
                    (None, Some(_)) => (None, news.next()),
                    (Some(old), Some(new)) => match old.cmp(new) {
                        Ordering::Less => (olds.next(), None),
                        Ordering::Equal => (olds.next(), news.next()),
                        Ordering::Greater => (None, news.next()),
                    },
                };
                let (old, new) = (old.as_ref(), new.as_ref());
                let content = |item: &TreeEntry| (item.id(), kind_of(item));
                let Some(item) = new.or(old).filter(|_| old.map(content) != new.map(content)) else { continue };
                let Some(path) = name_of(item).map(|name| files::child(&folder, &name)) else { continue };
                match kind_of(item) {
                    Kind::Folder => ahead.push((path, old.map(TreeEntry::id), new.map(TreeEntry::id))),
                    _ => edits.push(Edit { path, old: old.map(entry_of), new: new.map(entry_of) }),
                }
            }
        }
        Ok(edits)
    }

    fn id_of(&self, folder: &str) -> anyhow::Result<Option<Oid>> {
        if folder.is_empty() {
            return Ok(Some(self.root));
        }
        let (parent, name) = files::split(folder);
        let id =
            |tree: Rc<Tree>| tree.get_name(name).filter(|item| kind_of(item) == Kind::Folder).map(|item| item.id());
        Ok(self.folder(parent)?.and_then(id))
    }

    fn folder(&self, path: &str) -> anyhow::Result<Option<Rc<Tree<'a>>>> {
        if let Some(tree) = self.folders.borrow().get(path) {
            return Ok(Some(tree.clone()));
        }
        let Some(id) = self.id_of(path)? else { return Ok(None) };
        let tree = Rc::new(self.repository.find_tree(id)?);
        self.folders.borrow_mut().insert(path.into(), tree.clone());
        Ok(Some(tree))
    }
}

impl Files for Snapshot<'_> {
    fn entry(&self, path: &str) -> anyhow::Result<Option<Entry>> {
        if path.is_empty() || path.contains('\0') {
            return Ok(path.is_empty().then_some(Entry::FOLDER));
        }
        let (folder, name) = files::split(path);
        Ok(self.folder(folder)?.and_then(|tree| tree.get_name(name).as_ref().map(entry_of)))
    }

    fn list(&self, folder: &str) -> anyhow::Result<Vec<(String, Entry)>> {
        let Some(id) = self.id_of(folder)? else { anyhow::bail!("the name of the folder {folder} is not UTF-8") };
        Ok(self.repository.find_tree(id)?.iter().filter_map(|item| Some((name_of(&item)?, entry_of(&item)))).collect())
    }

    fn read(&self, _path: &str, entry: Entry) -> anyhow::Result<Result<Bytes, String>> {
        let length = if self.root.object_format() == ObjectFormat::Sha1 { 20 } else { 32 };
        let id = Oid::from_bytes(entry.id.split_at(length).0)?;
        if self.odb.read_header(id)?.0 as u64 > MAX_FILE_SIZE {
            return Ok(Err(files::too_large()));
        }
        let object = self.odb.read(id)?;
        if object.kind() != ObjectType::Blob {
            return Err(git2::Error::from_str(&format!("{id} is no file")).into());
        }
        Ok(Ok(Bytes::copy_from_slice(object.data())))
    }
}

/// `None` for a name that git would never check out.
fn name_of(item: &TreeEntry) -> Option<String> {
    let name = String::from_utf8_lossy(item.name_bytes());
    (!matches!(&*name, "" | "." | "..") && !name.contains('/')).then(|| name.into_owned())
}

fn kind_of(item: &TreeEntry) -> Kind {
    match item.filemode() {
        0o040000 => Kind::Folder,
        0o120000 => Kind::Link,
        0o160000 => Kind::Submodule,
        _ => Kind::File,
    }
}

fn entry_of(item: &TreeEntry) -> Entry {
    let mut entry = Entry { kind: kind_of(item), ..Entry::FOLDER };
    if entry.kind != Kind::Folder {
        entry.id.iter_mut().zip(item.id().as_bytes()).for_each(|(to, from)| *to = *from);
    }
    entry
}
