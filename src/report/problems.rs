//! Problems with the line that they point at, unless that line may hold a secret.

use std::collections::HashMap;
use std::io::{self, Write};

use annotate_snippets::{AnnotationKind, Group, Level, Origin, Renderer, Snippet};

use super::style;
use crate::model::{FileChange, FileContent, Problem};
use crate::spec::yaml;

/// A longer line is generated, and of no help.
const LONGEST_LINE: usize = 400;

/// `problems` are sorted. No line of a decrypted file is shown.
pub fn write(problems: &[Problem], files: &[FileChange], out: &mut impl Write) -> io::Result<()> {
    let texts = files.iter().filter_map(|file| match &file.content {
        FileContent::Text(bytes) if bytes.len() <= yaml::MAX_FILE_BYTES => Some((file.path.as_str(), &bytes[..])),
        _ => None,
    });
    let texts: HashMap<_, _> = texts.collect();
    let renderer = if style::is_colored() { Renderer::styled() } else { Renderer::plain() };
    for in_file in problems.chunk_by(|a, b| a.file == b.file) {
        let bytes = in_file.first().and_then(|problem| texts.get(problem.file.as_str()));
        let (text, _) = yaml::decode(bytes.copied().unwrap_or_default());
        let lines = showable_lines(&text);
        for problem in in_file {
            let line = (problem.line as usize).checked_sub(1).and_then(|index| *lines.get(index)?);
            writeln!(out, "{}\n", renderer.render(&[annotate(problem, line)]))?;
        }
    }
    Ok(())
}

fn annotate<'a>(problem: &'a Problem, line: Option<&'a str>) -> Group<'a> {
    let level = if problem.is_error() { Level::ERROR } else { Level::WARNING };
    let group = Group::with_title(level.primary_title(style::line(&problem.message)));
    let (file, number, column) = (style::line(&problem.file), problem.line as usize, problem.column as usize);
    let start = line.and_then(|line| line.char_indices().nth(column.saturating_sub(1)));
    match line.zip(start) {
        Some((line, (start, _))) => {
            let word = line[start..].split([' ', ',', '}', ']']).next().unwrap_or_default().trim_end_matches(':');
            let mark = AnnotationKind::Primary.span(start..start + word.len());
            group.element(Snippet::source(line).line_start(number).path(file).annotation(mark))
        }
        None if file.is_empty() => group,
        None => group.element(Origin::path(file).line(number).char_column(column)),
    }
}

/// Goes by the text alone, since the file may be one that does not parse.
fn showable_lines(text: &str) -> Vec<Option<&str>> {
    let lines: Vec<_> = text.lines().collect();
    let documents = lines.chunk_by(|_, next| !next.starts_with("---"));
    let shown = documents.flat_map(|document| {
        let is_open = !may_be_secret(document);
        document
            .iter()
            .map(move |line| (is_open && line.len() <= LONGEST_LINE && !names_credential(line)).then_some(*line))
    });
    shown.collect()
}

fn may_be_secret(document: &[&str]) -> bool {
    let has = |line: &str, wanted: &str| {
        line.split(|c: char| !c.is_ascii_alphanumeric()).any(|word| word.eq_ignore_ascii_case(wanted))
    };
    let anywhere = |wanted: &str| document.iter().any(|line| has(line, wanted));
    // Other kinds say `kind: Secret` in their references.
    let own_kind = document.iter().find(|line| line.starts_with("kind:") && !line.contains("List"));
    let is_other_kind = own_kind.is_some_and(|line| !has(line, "Secret"));
    (anywhere("Secret") && (!is_other_kind || anywhere("data")))
        || anywhere("stringData")
        || document.iter().any(|line| line.starts_with("data:") && own_kind.is_none_or(|kind| !has(kind, "ConfigMap")))
        || document.iter().any(|line| line.contains("PRIVATE KEY"))
}

fn names_credential(line: &str) -> bool {
    let line = line.to_lowercase();
    let has_login = line.split_once("://").is_some_and(|(_, address)| address.contains('@'));
    has_login || ["passw", "token", "private_key", "authorization"].iter().any(|word| line.contains(word))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(text: &str, line: u32, column: u32) -> String {
        let mut out = Vec::new();
        let problem = Problem { line, column, ..Problem::in_file("a.yaml", "wrong") };
        write(
            &[problem],
            &[FileChange { path: "a.yaml".into(), content: FileContent::Text(text.to_owned().into()) }],
            &mut out,
        )
        .unwrap();
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn the_line_is_shown_with_its_word_marked() {
        let text = "kind: Secret\r\n---\r\nkind: A\r\nref: {kind: Secret, é: 1, nmae: a}\r\n";
        let expected = "error: wrong\n --> a.yaml:4:27\n  |\n4 | ref: {kind: Secret, é: 1, nmae: a}\n  |                           ^^^^\n\n";
        assert_eq!(shown(text, 4, 27), expected);
        assert!(shown(text, 9, 9).contains("a.yaml:9:9"));
    }

    #[test]
    fn s1_no_line_that_may_hold_a_secret_is_shown() {
        for text in [
            "kind: Secret\nstrngData: {a: marker",
            "kind: Secert\ndata: {a: marker",
            "kind: List\nitems: [{kind: Secret, x: marker}]",
            "{\n\"kind\": \"Secret\", \"x\": \"marker\"}",
            "kind: Cluster\nlicenseToken: marker",
            "kind: Cluster\nhttpProxy: http://me:marker@proxy",
        ] {
            let output = shown(text, 2, 1);
            assert!(output.contains("a.yaml:2:1") && !output.contains("marker"), "{output}");
        }
    }
}
