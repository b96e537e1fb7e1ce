//! Kubernetes label selectors.

use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Labels;

/// The default selects everything.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Selector {
    pub match_labels: Labels,
    pub match_expressions: Vec<Requirement>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Requirement {
    pub key: String,
    pub operator: Operator,
    #[serde(default)]
    pub values: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

impl Selector {
    pub fn matches(&self, labels: &Labels) -> bool {
        self.match_labels.iter().all(|(key, value)| labels.get(key) == Some(value))
            && self.match_expressions.iter().all(|requirement| {
                let value = labels.get(&requirement.key);
                let listed = value.is_some_and(|value| requirement.values.contains(value));
                match requirement.operator {
                    Operator::In => listed,
                    Operator::NotIn => !listed,
                    Operator::Exists => value.is_some(),
                    Operator::DoesNotExist => value.is_none(),
                }
            })
    }

    /// How many conditions it has.
    pub fn specificity(&self) -> usize {
        self.match_labels.len() + self.match_expressions.len()
    }

    /// Refuses what Kubernetes refuses, since a selector that can never match would silently drop its policy.
    pub fn check(&self) -> Result<(), String> {
        for (key, value) in &self.match_labels {
            check_label(key, value)?;
        }
        for Requirement { key, operator, values } in &self.match_expressions {
            check_label(key, "")?;
            values.iter().try_for_each(|value| check_label(key, value))?;
            match (operator, values.is_empty()) {
                (Operator::In | Operator::NotIn, true) => return Err(format!("{operator:?} needs values")),
                (Operator::Exists | Operator::DoesNotExist, false) => {
                    return Err(format!("{operator:?} takes no values"));
                }
                _ => {}
            }
        }
        Ok(())
    }
}

/// Kubernetes' rules for a label's key and value.
pub fn check_label(key: &str, value: &str) -> Result<(), String> {
    let is_word = |text: &str, longest: usize, inner: &str| {
        let alphanumeric = |c: char| c.is_ascii_alphanumeric();
        text.len() <= longest
            && text.starts_with(alphanumeric)
            && text.ends_with(alphanumeric)
            && text.chars().all(|c| alphanumeric(c) || inner.contains(c))
    };
    let is_domain = |text: &str| is_word(text, 253, "-.") && !text.contains(|c: char| c.is_ascii_uppercase());
    let (prefix, name) = key.split_once('/').map_or((None, key), |(prefix, name)| (Some(prefix), name));
    if !prefix.is_none_or(is_domain) || !is_word(name, 63, "-_.") {
        return Err(format!("{key:?} is not a valid label key"));
    }
    if !value.is_empty() && !is_word(value, 63, "-_.") {
        return Err(format!(
            "the value of label {key:?} must be at most 63 letters, digits, \"-\", \"_\" and \".\", \
             and start and end with a letter or digit"
        ));
    }
    Ok(())
}

/// kubectl's syntax: `env=prod,tier!=edge,zone in (a,b),gpu,!legacy`.
impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().is_empty() {
            return Ok(Self::default());
        }
        let mut in_parentheses = false;
        let terms = text.split(|c| {
            in_parentheses = c == '(' || (in_parentheses && c != ')');
            c == ',' && !in_parentheses
        });
        let selector = Self { match_expressions: terms.map(requirement).collect::<Result<_, _>>()?, ..Self::default() };
        selector.check().map(|()| selector)
    }
}

fn requirement(term: &str) -> Result<Requirement, String> {
    let term = term.trim();
    let (key, operator, values) = if let Some((head, list)) = term.split_once('(') {
        let malformed = || format!("{term:?} must read \"KEY in (A,B)\" or \"KEY notin (A,B)\"");
        let values = list.strip_suffix(')').ok_or_else(malformed)?.split(',').collect();
        match head.split_whitespace().collect::<Vec<_>>()[..] {
            [key, "in"] => (key, Operator::In, values),
            [key, "notin"] => (key, Operator::NotIn, values),
            _ => return Err(malformed()),
        }
    } else if let Some((key, value)) = term.split_once("!=") {
        (key, Operator::NotIn, vec![value])
    } else if let Some((key, value)) = term.split_once("==").or_else(|| term.split_once('=')) {
        (key, Operator::In, vec![value])
    } else if let Some(key) = term.strip_prefix('!') {
        (key, Operator::DoesNotExist, Vec::new())
    } else {
        (term, Operator::Exists, Vec::new())
    };
    Ok(Requirement { key: key.trim().into(), operator, values: values.iter().map(|v| v.trim().into()).collect() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kubectl_syntax_selects_as_kubectl_does() {
        let labels = Labels::from([("env".into(), "prod".into()), ("example.com/zone".into(), "b".into())]);
        let matching = ["", "env=prod", "env == prod", "tier!=edge", "env,!gpu", "example.com/zone in (a, b),env"];
        let others = ["env=", "env!=prod", "gpu", "!env", "env notin (dev,prod)", "env=prod,env=dev", "gpu in (a)"];
        for text in matching.iter().chain(&others) {
            assert_eq!(text.parse::<Selector>().unwrap().matches(&labels), matching.contains(text), "{text}");
        }
    }

    #[test]
    fn a_malformed_selector_is_refused() {
        for text in ["env=prod,", "=a", "env in (a", "env on (a)", "env in a", "a=b=c", "env: prod", "!a=b", "a>1"] {
            assert!(text.parse::<Selector>().is_err(), "{text}");
        }
    }
}
