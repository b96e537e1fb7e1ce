//! Flags, then `PLUMBLINE_*` variables, then the `--config` file, for every long flag of every command.
//!
//! A setting becomes one more argument, so that clap checks all three sources alike. A flag marked `hide_env` is
//! taken from the command line only: consent (`--yes`, `--all`) must not come from a forgotten variable.

use std::{collections::BTreeMap, ffi::OsString, fmt, path::Path};

use anyhow::{Context as _, anyhow, bail};
use clap::{Arg, ArgAction, ArgMatches, Command, error::ContextKind, parser::ValueSource};
use serde::{Deserialize, de};

pub const HELP: &str =
    "Settings come from flags, then variables (--log-format is PLUMBLINE_LOG_FORMAT), then --config.";

const PREFIX: &str = "PLUMBLINE_";

/// Every setting of any command, and whether it is a list. One file serves all commands.
type Known = BTreeMap<String, bool>;

struct Setting {
    values: Vec<OsString>,
    /// The variable, or the file and key.
    origin: String,
}

pub fn resolve(
    command: Command,
    mut words: Vec<OsString>,
    variables: &BTreeMap<String, OsString>,
) -> anyhow::Result<ArgMatches> {
    let without_env = |command: Command| command.mut_args(|arg| arg.env(None));
    let mut command = without_env(command).mut_subcommands(without_env);
    // A required flag may yet come from a setting, so this pass forgives.
    let typed = command.clone().ignore_errors(true).try_get_matches_from(&words)?;
    command.build();
    let Some((subcommand, typed)) =
        typed.subcommand().and_then(|(name, typed)| Some((command.find_subcommand(name)?, typed)))
    else {
        return Ok(command.try_get_matches_from(words)?);
    };

    let all = command.get_subcommands().flat_map(settings_of);
    let known: Known = all.map(|(name, arg)| (name.into(), matches!(arg.get_action(), ArgAction::Append))).collect();
    let mut settings = from_variables(variables, &known)?;
    let typed_file = typed.try_get_raw("config").ok().flatten().and_then(|mut paths| paths.next());
    if let Some(file) = typed_file.or_else(|| Some(settings.get("config")?.values.first()?.as_os_str())) {
        let mut lower = from_file(Path::new(file), &known)?;
        lower.append(&mut settings);
        settings = lower;
    }

    let is_typed = |arg: &Arg| typed.value_source(arg.get_id().as_str()) == Some(ValueSource::CommandLine);
    let given: Vec<_> = subcommand.get_arguments().filter(|arg| is_setting_or_value(arg) && is_typed(arg)).collect();
    let excludes = |one: &Arg, other: &Arg| subcommand.get_arg_conflicts_with(one).contains(&other);
    let overridden =
        |arg: &Arg| given.iter().any(|&typed| typed == arg || excludes(typed, arg) || excludes(arg, typed));
    let mut origins = BTreeMap::new();
    for (name, arg) in settings_of(subcommand).filter(|(_, arg)| !overridden(arg)) {
        let Some(setting) = settings.get(name) else { continue };
        let end = words.iter().position(|word| word == "--").unwrap_or(words.len());
        words.splice(end..end, setting.words(name, arg)?);
        origins.insert(arg.to_string(), &setting.origin);
    }

    command.try_get_matches_from(words).map_err(|error| {
        match error.get(ContextKind::InvalidArg).and_then(|arg| origins.get(&arg.to_string())) {
            Some(origin) => {
                let message = error.to_string();
                let cause = message.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ");
                anyhow!("{origin}: {cause}")
            }
            None => error.into(),
        }
    })
}

fn is_setting_or_value(arg: &Arg) -> bool {
    matches!(arg.get_action(), ArgAction::Set | ArgAction::Append | ArgAction::SetTrue | ArgAction::SetFalse)
}

fn settings_of(command: &Command) -> impl Iterator<Item = (&str, &Arg)> {
    let settings = command.get_arguments().filter(|arg| is_setting_or_value(arg) && !arg.is_hide_env_set());
    settings.filter_map(|arg| Some((arg.get_long()?, arg)))
}

impl Setting {
    fn words(&self, name: &str, arg: &Arg) -> anyhow::Result<Vec<OsString>> {
        if arg.get_action().takes_values() {
            let word = |value: &OsString| OsString::from_iter([format!("--{name}=").into(), value.clone()]);
            return Ok(self.values.iter().map(word).collect());
        }
        match self.values.first().map(|value| value.to_string_lossy().to_lowercase()).as_deref() {
            Some("true" | "yes" | "on" | "1") => Ok(vec![format!("--{name}").into()]),
            None | Some("false" | "no" | "off" | "0") => Ok(Vec::new()),
            Some(other) => bail!("{}: expected true or false, found {other:?}", self.origin),
        }
    }
}

/// Other `PLUMBLINE_*` variables are let through, since Kubernetes sets some for a Service called `plumbline`.
fn from_variables(variables: &BTreeMap<String, OsString>, known: &Known) -> anyhow::Result<BTreeMap<String, Setting>> {
    let mut settings = BTreeMap::new();
    for (variable, value) in variables.iter().filter(|(_, value)| !value.is_empty()) {
        let Some(name) = variable.strip_prefix(PREFIX).map(|name| name.to_lowercase().replace('_', "-")) else {
            continue;
        };
        let values = match (known.get(&name), value.to_str()) {
            (Some(true), Some(list)) => list.lines().filter(|line| !line.is_empty()).map(OsString::from).collect(),
            (Some(_), _) => vec![value.clone()],
            (None, _) => match misspelt(&name, known).map(|meant| meant.to_uppercase().replace('-', "_")) {
                Some(meant) => bail!("{variable} is no setting: did you mean {PREFIX}{meant}?"),
                None => continue,
            },
        };
        settings.insert(name, Setting { values, origin: variable.clone() });
    }
    Ok(settings)
}

fn misspelt<'a>(name: &str, known: &'a Known) -> Option<&'a str> {
    known.keys().map(String::as_str).find(|known| strsim::damerau_levenshtein(name, known) <= 1 + known.len() / 12)
}

fn from_file(path: &Path, known: &Known) -> anyhow::Result<BTreeMap<String, Setting>> {
    let file = path.display();
    let text = std::fs::read_to_string(path).with_context(|| format!("cannot read the settings in {file}"))?;
    // No excerpt of the file: a repository's URL may hold a password.
    let options = serde_saphyr::options! { with_snippet: false };
    let entries = serde_saphyr::with_deserializer_from_str_with_options(&text, options, |yaml| {
        de::Deserializer::deserialize_map(yaml, Entries(known))
    });
    let setting = |(name, values): (String, Vec<String>)| {
        let values = values.into_iter().map(OsString::from).collect();
        (name.clone(), Setting { values, origin: format!("{file}: {name}") })
    };
    Ok(entries.map_err(|error| anyhow!("{file}: {error}"))?.into_iter().map(setting).collect())
}

/// Reads values as the text that was typed, so that `ref: 1.30` stays `1.30`.
struct Entries<'a>(&'a Known);

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected text or a list of texts")]
enum List {
    One(String),
    Many(Vec<String>),
}

impl<'de> de::Visitor<'de> for Entries<'_> {
    type Value = Vec<(String, Vec<String>)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("settings, as in `poll-interval: 30s`")
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let letters = |name: &str| name.replace(['-', '_'], "").to_lowercase();
        let mut entries = Vec::new();
        while let Some(key) = map.next_key::<String>()? {
            let Some((name, is_list)) = self.0.iter().find(|(name, _)| letters(name) == letters(&key)) else {
                let hint = misspelt(&key, self.0).map(|meant| format!(" (did you mean {meant}?)")).unwrap_or_default();
                return Err(de::Error::custom(format!("{key} is no setting{hint}")));
            };
            let value = match is_list {
                true => map.next_value::<Option<List>>()?,
                false => map.next_value::<Option<String>>()?.map(List::One),
            };
            match value {
                Some(List::One(value)) => entries.push((name.clone(), vec![value])),
                Some(List::Many(values)) => entries.push((name.clone(), values)),
                None => {}
            }
        }
        Ok(entries)
    }
}

#[cfg(test)]
mod tests {
    use clap::{CommandFactory as _, FromArgMatches as _};

    use super::*;

    #[derive(Debug, clap::Parser)]
    struct Tool {
        #[arg(long, global = true)]
        config: Option<String>,
        #[command(subcommand)]
        command: Sub,
    }

    #[derive(Debug, clap::Subcommand)]
    enum Sub {
        Run(Run),
        Other {
            #[arg(long)]
            needed: String,
        },
    }

    #[derive(Debug, clap::Args)]
    struct Run {
        #[arg(conflicts_with = "repo")]
        dir: Option<String>,
        #[arg(long)]
        repo: Option<String>,
        #[arg(long = "ref", default_value = "main")]
        branch: String,
        #[arg(long, default_value_t = 5)]
        max_writes: u32,
        #[arg(long)]
        exclude: Vec<String>,
        #[arg(long)]
        observe: bool,
        #[arg(long, hide_env = true)]
        yes: bool,
    }

    fn parse(line: &str, variables: &[(&str, &str)], file: &str) -> anyhow::Result<Sub> {
        let config = tempfile::NamedTempFile::new()?;
        std::fs::write(&config, file)?;
        let mut variables: BTreeMap<_, _> = variables.iter().map(|(k, v)| (format!("{PREFIX}{k}"), v.into())).collect();
        variables.insert("PLUMBLINE_CONFIG".into(), config.path().into());
        let words = ["tool"].into_iter().chain(line.split(' ')).map(OsString::from).collect();
        Ok(Tool::from_arg_matches(&resolve(Tool::command(), words, &variables)?)?.command)
    }

    fn run(line: &str, variables: &[(&str, &str)], file: &str) -> Run {
        match parse(line, variables, file).unwrap() {
            Sub::Run(run) => run,
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn flags_win_over_variables_and_those_over_the_file() {
        let file = "repo: file\nref: file\nmax-writes: 7\nexclude: [file]\nobserve: true\n";
        let run = run("run --repo flag --exclude a", &[("REPO", "var"), ("REF", "var"), ("OBSERVE", "false")], file);
        assert_eq!((run.repo.as_deref(), run.branch.as_str(), run.max_writes), (Some("flag"), "var", 7));
        assert_eq!((run.exclude, run.observe), (vec!["a".to_owned()], false));
    }

    #[test]
    fn a_file_reads_as_people_save_it() {
        let run = run("run", &[], "\u{feff}ref: 1.30\r\nmaxWrites: 9\r\nobserve: Yes\r\nexclude: '{a,b}'\r\nrepo:\r\n");
        assert_eq!((run.branch.as_str(), run.max_writes, run.observe, run.repo), ("1.30", 9, true, None));
        assert_eq!(run.exclude, ["{a,b}"]);
    }

    #[test]
    fn a_file_may_be_empty_or_hold_another_commands_settings() {
        for file in ["", "# nothing yet\n", "needed: x\n"] {
            assert_eq!(run("run", &[("PORT", "tcp://service"), ("REF", "")], file).branch, "main");
        }
    }

    #[test]
    fn a_setting_meets_a_required_flag() {
        assert!(matches!(parse("other", &[("NEEDED", "x")], "").unwrap(), Sub::Other { needed } if needed == "x"));
    }

    #[test]
    fn a_setting_gives_way_to_an_argument_that_excludes_it() {
        assert_eq!(run("run -- here", &[("REPO", "var"), ("REF", "x")], "").repo, None);
    }

    #[test]
    fn consent_comes_from_the_command_line_only() {
        assert!(!run("run", &[("YES", "true")], "").yes);
    }

    #[test]
    fn a_wrong_setting_is_named() {
        let error = |variables: &[(&str, &str)], file| format!("{:#}", parse("run", variables, file).unwrap_err());
        for (found, wanted) in [
            (error(&[("MAX_WRITES", "many")], ""), "PLUMBLINE_MAX_WRITES: invalid value 'many'"),
            (error(&[("OBSERVE", "maybe")], ""), "PLUMBLINE_OBSERVE: expected true or false"),
            (error(&[("OBSERV", "true")], ""), "did you mean PLUMBLINE_OBSERVE?"),
            (error(&[], "max-writes: many"), ": max-writes: invalid value 'many'"),
            (error(&[], "ref: x\nobserv: true"), "observ is no setting (did you mean observe?)"),
            (error(&[], "ref: x\nrepo: [a]"), "line 2"),
            (error(&[], "yes: true"), "yes is no setting"),
        ] {
            assert!(found.contains(wanted), "{found}");
        }
    }
}
