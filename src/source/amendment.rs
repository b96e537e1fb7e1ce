//! What a commit changes in a layout, found from its edits alone. Only a commit that may change which files count
//! needs a survey of the whole tree.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use super::{
    files::{self, Edit, Entry, Files, Id, Kind},
    filter::{self, Filter},
    kustomization::Kustomization,
    layout::{self, Build, Layout, Yield},
};

#[derive(Default)]
pub struct Amendment {
    /// `None` for one that is gone.
    pub yields: BTreeMap<String, Option<Yield>>,
    /// The blobs that were rewritten.
    pub outdated: Vec<Id>,
    /// The rewritten kustomizations, with their old and new blobs.
    parsed: Vec<(Id, Id, Arc<Kustomization>)>,
}

impl Amendment {
    /// `None` if the edits need a survey.
    pub fn of(layout: &Layout, files: &dyn Files, filter: &Filter, edits: &[Edit]) -> anyhow::Result<Option<Self>> {
        let (mut amendment, mut rewritten) = (Self::default(), HashMap::new());
        for edit in edits {
            let (path, yielded) = (edit.path.as_str(), layout.yields.get(&edit.path));
            let only_files = [edit.old, edit.new].into_iter().flatten().all(|entry| entry.kind == Kind::File);
            let is_structural = files::upwards(path).any(|path| layout.structural.contains(path));
            if !only_files || is_structural || matches!(yielded, Some(Yield::Problem(_))) {
                return Ok(None);
            }
            match edit.old.zip(edit.new) {
                Some((old, new)) => {
                    if layout::is_kustomization(path) {
                        let Some(parsed) = same_shape(layout, files, path, (old, new))? else { return Ok(None) };
                        amendment.parsed.push((old.id, new.id, parsed));
                    }
                    amendment.outdated.push(old.id);
                    rewritten.insert(path, new);
                }
                None if !is_loose(layout, filter, path) => return Ok(None),
                None => {}
            }
            let counts = match edit.old {
                Some(_) => matches!(yielded, Some(Yield::File { .. })),
                None => filter.reaches(path) && filter::is_document(path) && filter.selects(path),
            };
            if counts {
                amendment.yields.insert(path.into(), edit.new.map(|entry| Yield::File { entry, real: None }));
            }
        }

        let builds: BTreeSet<_> = rewritten.keys().filter_map(|path| layout.builds_of.get(*path)).flatten().collect();
        for path in builds {
            let Some(Yield::Build(old)) = layout.yields.get(&**path) else { continue };
            let current = |(input, entry): &(String, Entry)| (input.clone(), *rewritten.get(&**input).unwrap_or(entry));
            let inputs = old.inputs.iter().map(current).collect();
            let build = Build { folder: old.folder.clone(), inputs, reaches_out: old.reaches_out };
            amendment.yields.insert(path.to_string(), Some(Yield::Build(build.into())));
        }
        Ok(Some(amendment))
    }

    pub fn apply(self, layout: &mut Layout) {
        for (old, new, parsed) in self.parsed {
            layout.parsed.remove(&old);
            layout.parsed.insert(new, parsed);
        }
        for (path, item) in self.yields {
            match item {
                Some(item) => layout.yields.insert(path, item),
                None => layout.yields.remove(&path),
            };
        }
    }
}

/// The rewritten kustomization, if it names the same files as before.
fn same_shape(
    layout: &Layout,
    files: &dyn Files,
    path: &str,
    (old, new): (Entry, Entry),
) -> anyhow::Result<Option<Arc<Kustomization>>> {
    // A problem names its line, which may have moved.
    let Some(old) = layout.parsed.get(&old.id).filter(|_| layout.broken.is_empty()) else { return Ok(None) };
    let new = files.read(path, new)?.ok().map(|content| Arc::new(Kustomization::parse(&content)));
    Ok(new.filter(|new| new == old))
}

/// Whether no kustomization has a say in a file that comes or goes.
fn is_loose(layout: &Layout, filter: &Filter, path: &str) -> bool {
    let may_count = filter.reaches(path) && filter::is_document(path) || layout.yields.contains_key(path);
    layout.broken.is_empty()
        && !layout::is_kustomization(path)
        && !layout.builds_of.contains_key(path)
        && (layout.parsed.is_empty() || !may_count)
}
