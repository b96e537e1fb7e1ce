//! `--path`, `--include` and `--exclude`.

use anyhow::Context as _;
use globset::{GlobBuilder, GlobSet, GlobSetBuilder};

use super::{FilterArgs, files};

pub struct Filter {
    /// The folder that is read.
    pub scope: String,
    include: GlobSet,
    exclude: GlobSet,
}

impl Filter {
    pub fn new(scope: &str, args: &FilterArgs) -> anyhow::Result<Self> {
        let include = compile(&args.include).context("--include")?;
        Ok(Self { scope: scope.into(), include, exclude: compile(&args.exclude).context("--exclude")? })
    }

    pub fn includes(&self, path: &str) -> bool {
        self.include.is_empty() || self.matches(&self.include, path)
    }

    pub fn excludes(&self, path: &str) -> bool {
        let (folder, _) = files::split(self.relative(path).unwrap_or(path));
        files::names(folder).any(|name| name == "flux-system") || self.matches(&self.exclude, path)
    }

    pub fn selects(&self, path: &str) -> bool {
        self.includes(path) && !self.excludes(path)
    }

    /// Whether a walk of the scope comes across the file.
    pub fn reaches(&self, path: &str) -> bool {
        self.relative(path).is_some_and(|rest| files::names(files::split(rest).0).all(is_walked))
    }

    fn relative<'a>(&self, path: &'a str) -> Option<&'a str> {
        files::below(&self.scope, path)
    }

    /// A match on the scope or above it does not count: it would cover everything.
    fn matches(&self, patterns: &GlobSet, path: &str) -> bool {
        if patterns.is_empty() {
            return false;
        }
        let is_inside = self.relative(path).is_some();
        let mut places = files::upwards(path).take_while(|place| !is_inside || place.len() > self.scope.len());
        places.any(|place| patterns.is_match(place) || self.relative(place).is_some_and(|rest| patterns.is_match(rest)))
    }
}

pub fn is_walked(folder_name: &str) -> bool {
    !folder_name.starts_with('.') && folder_name != "flux-system"
}

pub fn is_document(path: &str) -> bool {
    files::has_extension(path, &["yaml", "yml", "json"])
}

/// As in `.gitignore`, a pattern without a slash matches a name at any depth.
fn compile(patterns: &[String]) -> anyhow::Result<GlobSet> {
    let mut set = GlobSetBuilder::new();
    for pattern in patterns.iter().map(|pattern| pattern.trim_end_matches('/')) {
        let anywhere = if pattern.contains('/') { "" } else { "**/" };
        let pattern = format!("{anywhere}{}", pattern.trim_start_matches("./").trim_start_matches('/'));
        set.add(GlobBuilder::new(&pattern).literal_separator(true).build()?);
    }
    Ok(set.build()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_match_names_folders_and_paths_from_the_root_or_the_scope() {
        for (pattern, path, matches) in [
            ("*.json", "fleet/a/b.json", true),
            ("test", "fleet/a/test/b.yaml", true),
            ("test/", "fleet/test/b.yaml", true),
            ("test", "fleet/latest/b.yaml", false),
            ("prod/*.yaml", "fleet/prod/b.yaml", true),
            ("prod/*.yaml", "fleet/prod/eu/b.yaml", false),
            ("prod/**", "fleet/prod/eu/b.yaml", true),
            ("./fleet/prod", "fleet/prod/eu/b.yaml", true),
            ("/prod", "fleet/eu/prod/b.yaml", false),
            ("fleet", "fleet/b.yaml", false),
            ("base", "base/b.yaml", true),
        ] {
            let filter = Filter::new("fleet", &FilterArgs { include: vec![], exclude: vec![pattern.into()] }).unwrap();
            assert_eq!(filter.excludes(path), matches, "{pattern} on {path}");
        }
    }
}
