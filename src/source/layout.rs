//! Which files of a tree count: loose documents, and what kustomizations yield. Reads no document.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use super::{
    files::{self, Entry, Files, Id, Kind, Target},
    filter::{self, Filter},
    kustomization::{self, FILE_NAMES, Kustomization, Role},
};
use crate::model::Problem;

const MAX_NESTING: usize = 64;

/// Two yields are equal exactly when their content is.
#[derive(Clone, Debug, PartialEq)]
pub enum Yield {
    /// `real` is where a link leads.
    File {
        entry: Entry,
        real: Option<String>,
    },
    Build(Arc<Build>),
    Problem(Box<Problem>),
}

#[derive(Debug, Default, PartialEq)]
pub struct Build {
    pub folder: String,
    /// Every file and link that kustomize will open, sorted.
    pub inputs: Vec<(String, Entry)>,
    /// Some file lies outside the folder of the kustomization that names it.
    pub reaches_out: bool,
}

#[derive(Default)]
pub struct Layout {
    pub yields: BTreeMap<String, Yield>,
    /// An edit at or under one of these paths may change which files count.
    pub structural: HashSet<String>,
    /// For each file that kustomize opens, the kustomizations that are built from it.
    pub builds_of: HashMap<String, Vec<Arc<str>>>,
    pub has_kustomizations: bool,
    /// Kustomizations by blob, for the next survey.
    parsed: HashMap<Id, Arc<Kustomization>>,
    /// The files and folders of kustomizations that cannot be read.
    pub broken: HashMap<String, Problem>,
}

impl Layout {
    pub fn of(files: &dyn Files, filter: &Filter, previous: Option<&Layout>) -> anyhow::Result<Self> {
        let mut survey = Survey { files, filter, previous, layout: Self::default(), nodes: HashMap::new() };
        let found = survey.walk()?;
        survey.select(&found)?;
        Ok(survey.layout)
    }
}

pub fn is_kustomization(path: &str) -> bool {
    FILE_NAMES.contains(&files::split(path).1)
}

/// A kustomization in its place.
struct Node {
    folder: String,
    path: String,
    /// The file behind `path`, and the links that lead there.
    own_files: Vec<(String, Entry)>,
    parsed: Arc<Kustomization>,
    edges: Vec<Edge>,
}

struct Edge {
    role: Role,
    written: String,
    target: Target,
    links: Vec<(String, Entry)>,
}

struct Survey<'a> {
    files: &'a dyn Files,
    filter: &'a Filter,
    previous: Option<&'a Layout>,
    layout: Layout,
    /// By folder; `None` where there is no kustomization.
    nodes: HashMap<String, Option<Arc<Node>>>,
}

/// The state of expanding the plain kustomizations.
#[derive(Default)]
struct Expansion {
    done: HashSet<(String, bool)>,
    open: Vec<String>,
    /// Files that belong to a kustomization, and so are not loose.
    claimed: HashSet<String>,
}

impl Survey<'_> {
    fn resolve(&mut self, path: &str, links: &mut Vec<(String, Entry)>) -> anyhow::Result<Target> {
        let target = files::resolve(self.files, path, links)?;
        self.layout.structural.extend(links.iter().map(|(link, _)| link.clone()));
        match &target {
            Target::Missing(path) => self.layout.structural.insert(path.clone()),
            Target::Found(real, _) if !links.is_empty() => self.layout.structural.insert(real.clone()),
            _ => false,
        };
        Ok(target)
    }

    /// Every document and kustomization under the scope, before `--include` and `--exclude`.
    fn walk(&mut self) -> anyhow::Result<Vec<(String, Yield)>> {
        let scope = &self.filter.scope;
        let root = match self.resolve(scope, &mut Vec::new())? {
            Target::Found(root, Entry { kind: Kind::Folder, .. }) => root,
            _ => anyhow::bail!("--path: the repository has no folder {scope}"),
        };
        let (mut found, mut seen, mut ahead, mut count) = (Vec::new(), HashSet::new(), vec![root], 0);
        while let Some(folder) = ahead.pop() {
            if !seen.insert(folder.clone()) {
                continue;
            }
            let entries = self.files.list(&folder)?;
            count += entries.len();
            files::check_extent(count, &folder)?;
            for (name, entry) in entries {
                let path = files::child(&folder, &name);
                let counts = filter::is_document(&name) || is_kustomization(&name);
                let problem = |why: &str| Yield::Problem(Problem::in_file(&path, why).into());
                let item = match entry.kind {
                    Kind::Folder if filter::is_walked(&name) => {
                        ahead.push(path);
                        continue;
                    }
                    Kind::File if counts => Yield::File { entry, real: None },
                    Kind::Submodule if filter::is_walked(&name) => problem("submodules are not read: --exclude it"),
                    Kind::Link => match self.resolve(&path, &mut Vec::new())? {
                        Target::Found(real, Entry { kind: Kind::Folder, .. }) => {
                            let is_wanted = filter::is_walked(&name) && !self.filter.excludes(&path);
                            ahead.extend(is_wanted.then_some(real));
                            continue;
                        }
                        _ if !counts => continue,
                        Target::Found(real, entry) if entry.kind == Kind::File => {
                            Yield::File { entry, real: Some(real) }
                        }
                        Target::Outside => problem("the symbolic link leads out of the repository"),
                        _ => problem("the symbolic link leads to no file"),
                    },
                    _ => continue,
                };
                found.push((path, item));
            }
        }
        Ok(found)
    }

    fn select(&mut self, found: &[(String, Yield)]) -> anyhow::Result<()> {
        let mut kustomized = BTreeMap::new();
        for (path, _) in found.iter().filter(|(path, _)| is_kustomization(path)) {
            let folder = files::split(path).0;
            kustomized.extend(self.node(folder)?.map(|node| (folder, node)));
        }
        let referenced: HashSet<_> = kustomized.values().flat_map(|node| node.folders()).collect();
        // Only the outermost kustomization counts: one inside it that it does not list has been taken out.
        let owner = |path| files::upwards(path).filter_map(|folder| kustomized.get(folder)).last();
        let (mut roots, mut loose) = (BTreeMap::new(), Vec::new());
        for (path, item) in found.iter().filter(|(path, _)| self.filter.selects(path)) {
            match owner(path) {
                Some(node) => drop(roots.insert(&node.folder, node)),
                None => loose.push((path, item)),
            }
        }

        let mut expansion = Expansion::default();
        for root in roots.into_values().filter(|root| !root.parsed.is_component) {
            if !referenced.contains(root.folder.as_str()) || self.is_in_a_cycle(root)? {
                self.expand(root, false, &mut expansion)?;
            }
        }
        for (path, item) in loose.into_iter().filter(|(path, _)| !expansion.claimed.contains(*path)) {
            self.layout.yields.insert(path.clone(), item.clone());
        }
        Ok(())
    }

    fn node(&mut self, folder: &str) -> anyhow::Result<Option<Arc<Node>>> {
        if let Some(known) = self.nodes.get(folder) {
            return Ok(known.clone());
        }
        let node = self.load(folder)?.map(Arc::new);
        self.nodes.insert(folder.into(), node.clone());
        Ok(node)
    }

    fn load(&mut self, folder: &str) -> anyhow::Result<Option<Node>> {
        let mut present = Vec::new();
        for path in FILE_NAMES.map(|name| files::child(folder, name)) {
            present.extend(self.files.entry(&path)?.map(|_| path));
        }
        let Some(path) = present.pop() else { return Ok(None) };
        self.layout.has_kustomizations = true;
        let faulty =
            |why: &str| Arc::new(Kustomization { fault: Some(Problem::in_file("", why)), ..Default::default() });
        let mut own_files = Vec::new();
        let parsed = match self.resolve(&path, &mut own_files)? {
            _ if !present.is_empty() => faulty("the folder has more than one kustomization file"),
            Target::Found(real, entry) if entry.kind == Kind::File => {
                let parsed = match self.previous.and_then(|previous| previous.parsed.get(&entry.id)) {
                    Some(known) => known.clone(),
                    None => match self.files.read(&real, entry)? {
                        Ok(content) => Arc::new(Kustomization::parse(&content)),
                        Err(why) => faulty(&why),
                    },
                };
                self.layout.parsed.insert(entry.id, parsed.clone());
                own_files.push((real, entry));
                parsed
            }
            _ => faulty("it is no file of the repository"),
        };
        let edges = parsed.references.iter().map(|(role, written)| self.edge(folder, *role, written));
        let edges = edges.collect::<anyhow::Result<_>>()?;
        Ok(Some(Node { folder: folder.into(), path, own_files, parsed, edges }))
    }

    fn edge(&mut self, folder: &str, role: Role, written: &str) -> anyhow::Result<Edge> {
        let mut links = Vec::new();
        let target = match files::join(folder, written).filter(|_| !is_remote(written)) {
            Some(path) => self.resolve(&path, &mut links)?,
            None => Target::Outside,
        };
        Ok(Edge { role, written: written.into(), target, links })
    }

    /// Kustomizations that all refer to each other would otherwise yield nothing, in silence.
    fn is_in_a_cycle(&mut self, start: &Arc<Node>) -> anyhow::Result<bool> {
        let (mut seen, mut ahead) = (HashSet::new(), vec![start.clone()]);
        while let Some(node) = ahead.pop() {
            for folder in node.folders() {
                if seen.insert(folder.to_owned()) {
                    ahead.extend(self.node(folder)?);
                }
            }
        }
        Ok(seen.contains(&start.folder))
    }

    /// `included`: an `--include` covers a kustomization that led here, and so all that it lists.
    fn expand(&mut self, node: &Arc<Node>, included: bool, state: &mut Expansion) -> anyhow::Result<()> {
        let included = included || self.filter.includes(&node.path);
        if self.filter.excludes(&node.path) || !state.done.insert((node.folder.clone(), included)) {
            return Ok(());
        }
        if node.parsed.fault.is_some() || node.parsed.needs_build {
            let item = match self.plan_build(node, &mut state.claimed)? {
                Ok(build) => Yield::Build(build.into()),
                Err(problem) => Yield::Problem(problem.into()),
            };
            // What it builds cannot be divided, so an `--include` of anything in its folder takes it all.
            if included || state.open.is_empty() {
                self.layout.yields.insert(node.path.clone(), item);
            }
            return Ok(());
        }

        state.open.push(node.folder.clone());
        for edge in &node.edges {
            let path = files::join(&node.folder, &edge.written).filter(|_| !is_remote(&edge.written));
            let is_wanted = |path: &str| !self.filter.excludes(path) && (included || self.filter.includes(path));
            let wanted = path.as_deref().is_none_or(is_wanted);
            let why = match &edge.target {
                Target::Found(real, entry) if entry.kind == Kind::File => {
                    state.claimed.insert(real.clone());
                    let item = Yield::File { entry: *entry, real: (!edge.links.is_empty()).then(|| real.clone()) };
                    self.layout.yields.extend(path.filter(|_| wanted).map(|path| (path, item)));
                    continue;
                }
                Target::Found(real, Entry { kind: Kind::Folder, .. }) => match self.node(real)? {
                    _ if state.open.contains(real) => "leads back to this kustomization",
                    _ if state.open.len() >= MAX_NESTING => "is nested too deeply",
                    Some(inner) => {
                        self.expand(&inner, included, state)?;
                        continue;
                    }
                    None => edge.fault(),
                },
                _ => edge.fault(),
            };
            // Filed under the entry's own path, so that it stops the clusters there and not all that the list has.
            let is_absent = !matches!(edge.target, Target::Found(_, Entry { kind: Kind::File, .. }) | Target::Outside);
            let key = path.filter(|path| is_absent && !path.is_empty()).unwrap_or_else(|| node.path.clone());
            if wanted && !self.filter.excludes(&files::child(&key, FILE_NAMES[0])) {
                let problem = self.problem(node, edge, why)?;
                self.layout.broken.insert(key.clone(), problem.clone());
                self.layout.yields.entry(key).or_insert_with(|| Yield::Problem(problem.into()));
            }
        }
        state.open.pop();
        Ok(())
    }

    /// Goes on after a fault, so that a broken build's patches are still not taken for manifests.
    fn plan_build(
        &mut self,
        root: &Arc<Node>,
        claimed: &mut HashSet<String>,
    ) -> anyhow::Result<Result<Build, Problem>> {
        let (mut inputs, mut fault, mut reaches_out, mut has_plugins) = (BTreeMap::new(), None, false, false);
        let (mut seen, mut ahead) = (HashSet::from([root.folder.clone()]), vec![root.clone()]);
        while let Some(node) = ahead.pop() {
            inputs.extend(node.own_files.iter().cloned());
            if let Some(own) = &node.parsed.fault {
                fault.get_or_insert_with(|| Problem { file: node.path.clone(), ..own.clone() });
            }
            let mut indirect = Vec::new();
            for edge in node.edges.iter().filter(|edge| edge.role == Role::Plugin) {
                has_plugins = true;
                let Target::Found(real, entry @ Entry { kind: Kind::File, .. }) = &edge.target else { continue };
                self.layout.structural.insert(real.clone());
                match self.files.read(real, *entry)?.and_then(|content| kustomization::plugin_files(&content)) {
                    Ok(paths) => {
                        for path in paths {
                            indirect.push(self.edge(&node.folder, Role::File, &path)?);
                        }
                    }
                    Err(why) => drop(fault.get_or_insert_with(|| Problem::in_file(real, why))),
                }
            }
            for edge in node.edges.iter().chain(&indirect) {
                inputs.extend(edge.links.iter().cloned());
                match &edge.target {
                    Target::Found(real, entry) if entry.kind == Kind::File => {
                        reaches_out |= files::below(&node.folder, real).is_none();
                        inputs.insert(real.clone(), *entry);
                        continue;
                    }
                    Target::Found(real, Entry { kind: Kind::Folder, .. }) if edge.role == Role::Resource => {
                        if let Some(inner) = self.node(real)? {
                            ahead.extend(seen.insert(real.clone()).then_some(inner));
                            continue;
                        }
                    }
                    _ => {}
                }
                if fault.is_none() {
                    fault = Some(self.problem(&node, edge, edge.fault())?);
                }
            }
        }
        // With plugins, kustomize's own check on paths stays on, in case one takes a path that is not known here.
        let reaches_out = reaches_out && !has_plugins;
        claimed.extend(inputs.keys().cloned());
        let built: Arc<str> = root.path.as_str().into();
        inputs.keys().for_each(|input| self.layout.builds_of.entry(input.clone()).or_default().push(built.clone()));
        if let Some(problem) = &fault {
            self.layout.broken.extend(inputs.keys().chain([&root.folder]).map(|path| (path.clone(), problem.clone())));
        }
        let build = Build { folder: root.folder.clone(), inputs: inputs.into_iter().collect(), reaches_out };
        Ok(fault.map_or(Ok(build), Err))
    }

    fn problem(&self, node: &Node, edge: &Edge, why: &str) -> anyhow::Result<Problem> {
        let content = node.own_files.last().map(|(path, entry)| self.files.read(path, *entry)).transpose()?;
        let content = content.and_then(Result::ok).unwrap_or_default();
        // A URL may hold a token.
        let name = if is_remote(&edge.written) { "this entry" } else { &edge.written };
        Ok(Problem {
            file: node.path.clone(),
            ..kustomization::place(&content, &edge.written, format!("{name} {why}"))
        })
    }
}

impl Node {
    fn folders(&self) -> impl Iterator<Item = &str> {
        self.edges.iter().filter_map(|edge| match &edge.target {
            Target::Found(real, Entry { kind: Kind::Folder, .. }) => Some(real.as_str()),
            _ => None,
        })
    }
}

impl Edge {
    /// Why the target is of no use.
    fn fault(&self) -> &'static str {
        match &self.target {
            _ if is_remote(&self.written) => "is remote, and only files of the repository are read: commit a copy",
            Target::Outside => "leads out of the repository",
            Target::Missing(_) => "does not exist",
            Target::Found(_, Entry { kind: Kind::Submodule, .. }) => "is a submodule, and those are not read",
            Target::Found(..) if self.role == Role::Resource => "is a folder without a kustomization",
            Target::Found(..) => "is a folder, and must be a file",
        }
    }
}

fn is_remote(reference: &str) -> bool {
    let lower = reference.to_lowercase();
    lower.contains("://")
        || ["git@", "git::", "github.com/", "github.com:"].iter().any(|start| lower.starts_with(start))
}
