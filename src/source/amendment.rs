//! What a commit changes in a layout, found from its edits alone. Only a commit that may change which files count
//! needs a survey of the whole tree.

use std::collections::{BTreeMap, BTreeSet, HashMap};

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
                Some(both) if layout::is_kustomization(path) && !keeps_shape(layout, files, path, both)? => {
                    return Ok(None);
                }
                Some((old, new)) => {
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
        for (path, item) in self.yields {
            match item {
                Some(item) => layout.yields.insert(path, item),
                None => layout.yields.remove(&path),
            };
        }
    }
}

/// Whether a rewritten kustomization names the same files as before, to the same end.
fn keeps_shape(layout: &Layout, files: &dyn Files, path: &str, (old, new): (Entry, Entry)) -> anyhow::Result<bool> {
    let parse = |entry| anyhow::Ok(files.read(path, entry)?.ok().map(|content| Kustomization::parse(&content)));
    // A problem names its line, which may have moved.
    Ok(layout.broken.is_empty() && parse(old)?.zip(parse(new)?).is_some_and(|(old, new)| old == new))
}

/// Whether no kustomization has a say in a file that comes or goes.
fn is_loose(layout: &Layout, filter: &Filter, path: &str) -> bool {
    let may_count = filter.reaches(path) && filter::is_document(path) || layout.yields.contains_key(path);
    let is_input = layout::is_kustomization(path) || layout.builds_of.contains_key(path);
    let may_be_listed = layout.has_kustomizations && may_count;
    layout.broken.is_empty() && !is_input && !may_be_listed
}
