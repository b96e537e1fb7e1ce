//! What a kustomization file refers to. A build gets those files and no others.

use serde_json::Value;

use crate::{
    model::Problem,
    spec::yaml::{self, Document, Secrecy},
};

pub const FILE_NAMES: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];

/// Fields that leave the resources as they are. kustomize takes keys in any letter case.
const PLAIN: &[&str] = &["apiversion", "kind", "metadata", "resources", "bases"];
const WITHOUT_FILES: &[&str] = &[
    "buildmetadata",
    "commonannotations",
    "commonlabels",
    "generatoroptions",
    "images",
    "imagetags",
    "labels",
    "nameprefix",
    "namespace",
    "namesuffix",
    "replicas",
    "sortoptions",
    "vars",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// A file, or a folder with a kustomization.
    Resource,
    File,
    /// The settings of a built-in generator or transformer, which may name more files.
    Plugin,
}

#[derive(Debug, Default, PartialEq)]
pub struct Kustomization {
    /// Relative to its folder, as written.
    pub references: Vec<(Role, String)>,
    pub needs_build: bool,
    pub is_component: bool,
    /// Its `file` is empty.
    pub fault: Option<Problem>,
}

impl Kustomization {
    pub fn parse(content: &[u8]) -> Self {
        let mut parsed = Self::default();
        if let Err(fault) = documents(content).and_then(|documents| parsed.read(&documents, content)) {
            // A base must not be built alone just because the one overlay that uses it has a typing error.
            let text = encoding_rs::UTF_8.decode(content).0;
            let words = text.split(|c: char| c.is_whitespace() || "\"'[]{},=".contains(c));
            let outward = words.filter_map(|word| word.get(word.find("../")?..));
            parsed.references = outward.map(|path| (Role::Resource, path.into())).collect();
            parsed.fault = Some(fault);
        }
        parsed
    }

    fn read(&mut self, documents: &[Value], content: &[u8]) -> Result<(), Problem> {
        let [Value::Object(fields)] = documents else {
            return Err(Problem::in_file("", "a kustomization is one document with fields such as `resources`"));
        };
        for (key, value) in fields.iter().filter(|(_, value)| !value.is_null()) {
            let name = key.to_lowercase();
            self.needs_build |= !PLAIN.contains(&name.as_str());
            let read = match name.as_str() {
                "kind" => {
                    self.is_component = value == "Component";
                    Ok(())
                }
                "resources" | "bases" | "components" => self.read_paths(Role::Resource, value),
                "crds" | "configurations" | "patchesstrategicmerge" => self.read_paths(Role::File, value),
                "generators" | "transformers" | "validators" => self.read_paths(Role::Plugin, value),
                "patches" | "patchesjson6902" | "replacements" | "openapi" | "configmapgenerator"
                | "secretgenerator" => {
                    self.references.extend(each(value).iter().flat_map(named_files).map(|path| (Role::File, path)));
                    Ok(())
                }
                _ if name.starts_with("helm") => Err("Helm charts are not inflated: commit their output".into()),
                name if PLAIN.contains(&name) || WITHOUT_FILES.contains(&name) => Ok(()),
                _ => Err("a kustomization has no such field".into()),
            };
            read.map_err(|why: String| place(content, key, format!("{key}: {why}")))?;
        }
        Ok(())
    }

    fn read_paths(&mut self, role: Role, list: &Value) -> Result<(), String> {
        const EXPECTED: &str = "expected a list of paths";
        for entry in list.as_array().ok_or(EXPECTED)? {
            let text = entry.as_str().ok_or(EXPECTED)?;
            let is_inline = role != Role::Resource && (text.contains('\n') || text.starts_with('{'));
            if !is_inline {
                self.references.push((role, text.into()));
            } else if role == Role::Plugin {
                self.references.extend(plugin_files(text.as_bytes())?.into_iter().map(|path| (Role::File, path)));
            }
        }
        Ok(())
    }
}

/// The files that the settings of built-in plugins name.
pub fn plugin_files(content: &[u8]) -> Result<Vec<String>, String> {
    let mut paths = Vec::new();
    for document in documents(content).map_err(|problem| problem.message)? {
        let kind = document.get("kind").and_then(Value::as_str).unwrap_or("Helm");
        if document.get("apiVersion").is_none_or(|version| version != "builtin") || kind.starts_with("Helm") {
            return Err("only kustomize's built-in generators and transformers run, and not Helm".into());
        }
        paths.extend(named_files(&document));
    }
    Ok(paths)
}

fn named_files(settings: &Value) -> Vec<String> {
    let mut paths = Vec::new();
    for (key, value) in settings.as_object().into_iter().flatten() {
        let texts = each(value).iter().filter_map(Value::as_str).filter(|text| !text.is_empty());
        // Through upper case, as Go also takes a long s for an s.
        match key.to_uppercase().as_str() {
            "PATH" | "ENV" | "ENVS" | "TARGETFILEPATH" => paths.extend(texts.map(str::to_owned)),
            "PATHS" => paths.extend(texts.filter(|text| !text.contains('\n')).map(str::to_owned)),
            "FILES" => paths.extend(texts.map(|text| text.split_once('=').map_or(text, |(_, path)| path).to_owned())),
            "REPLACEMENTS" => paths.extend(each(value).iter().flat_map(named_files)),
            _ => {}
        }
    }
    paths
}

fn each(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

/// A problem at the first place where `word` stands alone.
pub fn place(content: &[u8], word: &str, message: String) -> Problem {
    let text = encoding_rs::UTF_8.decode(content).0;
    let is_edge = |c: Option<char>| c.is_none_or(|c| c.is_whitespace() || "\"'[]{},=:".contains(c));
    let found = text.lines().zip(1..).find_map(|(line, number)| {
        let (before, after) = line.split_once(word).filter(|(before, _)| !before.contains('#'))?;
        let alone = is_edge(before.chars().next_back()) && is_edge(after.chars().next());
        alone.then(|| (number, before.chars().count() as u32 + 1))
    });
    let (line, column) = found.unwrap_or((1, 1));
    Problem { line, column, ..Problem::unplaced(message) }
}

/// The documents that are not empty.
pub fn documents(content: &[u8]) -> Result<Vec<Value>, Problem> {
    // Its messages then quote no value.
    let documents = yaml::parse("", content, Secrecy::Decrypted)?;
    let value = |document: &Document| document.faults().first().cloned().map_or_else(|| Ok(document.value()), Err);
    documents.iter().filter(|document| !document.root().is_null()).map(value).collect()
}
