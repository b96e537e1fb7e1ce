//! Files named on the command line, as they are on disk or were at a revision. Paths come back as a user would type
//! them from the current folder.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::Context as _;
use git2::Repository;

use super::{
    FilterArgs, Keys,
    disk::{self, Disk},
    files::{self, Files, Target},
    filter::Filter,
    git::{self, Snapshot},
    index::{self, Index},
    layout, sops,
};
use crate::model::{FileChange, FileContent, Problem};

/// A file is read whatever its name and the filters; a kustomization file stands for its folder.
pub fn read_paths(paths: &[PathBuf], args: &FilterArgs, keys: Keys) -> anyhow::Result<Vec<FileChange>> {
    let mut all = BTreeMap::new();
    for path in paths {
        let metadata = path.metadata().with_context(|| format!("cannot read {}", path.display()))?;
        let name = path.to_string_lossy();
        let changes = if metadata.is_dir() || layout::is_kustomization(&name) {
            let place = Place::of(if metadata.is_dir() { path } else { path.parent().unwrap_or(path) })?;
            place.read(&Disk::new(&place.root), args, keys)?
        } else {
            let path = name.trim_start_matches("./");
            let content = match disk::read_file(Path::new(&*name)) {
                Ok(content) if sops::is_encrypted(path, &content) => index::decrypt(path, &content, keys),
                Ok(content) => FileContent::Text(content),
                Err(why) => FileContent::Unreadable(Problem::in_file(path, why)),
            };
            vec![FileChange { path: path.into(), content }]
        };
        all.extend(changes.into_iter().map(|change| (change.path.clone(), change)));
    }
    Ok(all.into_values().collect())
}

/// A folder that did not exist at `revision` had no files.
pub fn read_revision(dir: &Path, revision: &str, args: &FilterArgs, keys: Keys) -> anyhow::Result<Vec<FileChange>> {
    git::configure();
    let place = Place::of(dir)?;
    let repository = Repository::open(&place.root).ok();
    let repository = repository.with_context(|| format!("{} is in no git repository", dir.display()))?;
    let tree = repository.revparse_single(revision).and_then(|object| object.peel_to_tree());
    let tree = tree.map_err(|error| anyhow::anyhow!("cannot read the revision {revision}: {}", error.message()))?;
    let snapshot = Snapshot::new(&repository, tree.id())?;
    match files::resolve(&snapshot, &place.scope, &mut Vec::new())? {
        Target::Missing(_) => Ok(Vec::new()),
        _ => place.read(&snapshot, args, keys),
    }
}

struct Place {
    given: String,
    /// Links and kustomizations stay inside this: the git work tree, or else the folder itself.
    root: PathBuf,
    scope: String,
}

impl Place {
    fn of(given: &Path) -> anyhow::Result<Self> {
        let folder = Path::new(".").join(given).canonicalize();
        let folder = folder.with_context(|| format!("cannot read {}", given.display()))?;
        let root = disk::work_tree_of(&folder).unwrap_or(&folder);
        let scope = folder.strip_prefix(root)?.to_string_lossy().into_owned();
        Ok(Self { given: given.to_string_lossy().into_owned(), root: root.into(), scope })
    }

    fn read(&self, files: &dyn Files, args: &FilterArgs, keys: Keys) -> anyhow::Result<Vec<FileChange>> {
        let mut changes = Index::new(Filter::new(&self.scope, args)?, keys).scan(files)?;
        for change in &mut changes {
            change.path = self.as_typed(&change.path);
            if let FileContent::Unreadable(problem) = &mut change.content {
                problem.file = self.as_typed(&problem.file);
            }
        }
        Ok(changes)
    }

    fn as_typed(&self, path: &str) -> String {
        let shared = files::names(&self.scope).zip(files::names(path)).take_while(|(a, b)| a == b).count();
        let mut names: Vec<_> = files::names(&self.given).filter(|name| *name != ".").collect();
        for _ in files::names(&self.scope).skip(shared) {
            if names.pop_if(|name| *name != "..").is_none() {
                names.push("..");
            }
        }
        names.extend(files::names(path).skip(shared));
        format!("{}{}", if self.given.starts_with('/') { "/" } else { "" }, names.join("/"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_read_as_from_the_current_folder() {
        for (given, scope, path, typed) in [
            (".", "", "a/b.yaml", "a/b.yaml"),
            ("./fleet/", "fleet", "fleet/b.yaml", "fleet/b.yaml"),
            ("fleet/prod", "fleet/prod", "base/b.yaml", "base/b.yaml"),
            (".", "fleet/prod", "fleet/base/b.yaml", "../base/b.yaml"),
            ("/repo/fleet", "fleet", "fleet/b.yaml", "/repo/fleet/b.yaml"),
        ] {
            assert_eq!(Place { given: given.into(), root: PathBuf::new(), scope: scope.into() }.as_typed(path), typed);
        }
    }
}
