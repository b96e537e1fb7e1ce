use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde::Deserialize;
use serde_json::json;

use super::*;

fn documents(text: impl AsRef<[u8]>) -> Result<Vec<Document>, String> {
    parse("a.yaml", text.as_ref(), Secrecy::Open).map_err(|problem| problem.to_string())
}

fn document(text: impl AsRef<[u8]>) -> Document {
    documents(text).unwrap().remove(0)
}

fn shown(problems: &[Problem]) -> Vec<String> {
    problems.iter().map(|problem| problem.to_string().replace("a.yaml:", "")).collect()
}

#[derive(Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Pool {
    name: String,
    file_mode: Option<u16>,
    paused: Option<bool>,
    #[serde(default)]
    labels: BTreeMap<String, String>,
    #[serde(default)]
    pools: Vec<Size>,
}

#[derive(Debug, PartialEq, Deserialize, JsonSchema)]
struct Size {
    count: u32,
    mode: Option<crate::model::Mode>,
}

#[test]
fn y1_a_file_as_users_save_it_reads_like_the_clean_one() {
    let clean = "kind: A\nspec:\n  version: '1.30'\n  a: {x: 1, z: 2}\n  b: {x: 1, z: 3}\n  script: \"one\\ntwo\\n\"\n";
    let saved = "---\nkind: A # é\nspec:\n  version: 1.30\n  a: &a {x: 1, z: 2}\n  b:\n    <<: *a\n    z: 3\n  script: |\n    one\n    two\n---\n";
    let crlf = saved.replace('\n', "\r\n");
    let marked = format!("\u{feff}{crlf}");
    let little: Vec<_> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let big: Vec<_> = marked.encode_utf16().flat_map(u16::to_be_bytes).collect();
    for bytes in [saved.as_bytes(), crlf.as_bytes(), marked.as_bytes(), &little, &big] {
        let read = documents(bytes).unwrap();
        assert_eq!((read.len(), read[0].value(), read[0].faults()), (1, document(clean).value(), &[][..]));
        assert_eq!(shown(&[read[0].problem_at("/spec/b/z", "here")]), ["8:8: here"]);
    }
}

#[test]
fn y2_an_integer_field_reads_as_in_kubectl_and_a_string_field_as_typed() {
    for typed in ["0644", "yes", "1e3", "1.30", "0x1F", "1_000", "No"] {
        let pool: Pool =
            document(format!("{{name: {typed}, fileMode: 0744, labels: {{{typed}: {typed}}}}}")).read().unwrap();
        assert_eq!((pool.name.as_str(), pool.file_mode, pool.labels[typed].as_str()), (typed, Some(484), typed));

        let manifest = |value: &str| {
            let text = "apiVersion: controlplane.cluster.x-k8s.io/v1beta2
metadata: {name: V, labels: {a: V}, annotations: {a: V}}
spec:
  version: V
  files: [{permissions: V, mode: 0744}]
  apiServer: {extraArgs: [{name: a, value: V}]}
  nodeRegistration: {kubeletExtraArgs: {a: V}}
  preKubeadmCommands: [V]";
            document(text.replace(" V", &format!(" {value}")).replace("[V", &format!("[{value}"))).value()
        };
        assert_eq!(manifest(typed), manifest(&format!("'{typed}'")));
        assert_eq!(manifest(typed)["spec"]["files"][0]["mode"], 484);
        assert_eq!(
            document(format!("{{apiVersion: v1, kind: ConfigMap, data: {{a: {typed}, b: }}}}")).value()["data"],
            json!({"a": typed, "b": ""})
        );
    }
}

#[test]
fn a_field_of_unknown_type_keeps_kubectls_type() {
    let custom = document("{apiVersion: example.com/v1, spec: {version: 2, data: {a: on}}}");
    assert_eq!(custom.value()["spec"], json!({"version": 2, "data": {"a": true}}));
    let topology = document("{apiVersion: cluster.x-k8s.io/v1beta2, spec: {variables: [{value: {name: 3}}]}}");
    assert_eq!(topology.value()["spec"]["variables"][0]["value"]["name"], 3);
}

#[test]
fn a_patch_keeps_its_text_and_its_nulls() {
    let patch: BTreeMap<String, Value> = document("{metadata: {labels: {a: 1.30, b: null}}}").read().unwrap();
    assert_eq!(patch["metadata"], json!({"labels": {"a": "1.30", "b": null}}));
}

#[test]
fn typed_reading_reports_every_problem_in_one_pass() {
    let text = "filemode: 1\npaused: 'true'\nlabels: {a: [b]}\npools:\n- cuont: 1\n- count: -1\n  mode: hael\n- count: 1.5\n- {}\n";
    assert_eq!(
        shown(&document(text).read::<Pool>().unwrap_err()),
        [
            r#"1:1: the document lacks the field "name""#,
            r#"1:1: unknown field "filemode" in the document; did you mean "fileMode"?"#,
            r#"2:9: "paused" must be true or false, not text in quotes"#,
            r#"3:10: "a" must be text, not a list"#,
            r#"5:3: unknown field "cuont" in "pools"; did you mean "count"?"#,
            r#"6:10: "count" must be at least 0"#,
            r#"7:9: "mode" must be one of enforce, heal, apply, observe; did you mean "heal"?"#,
            r#"8:10: "count" must be a whole number, not a fraction"#,
            r#"9:3: "pools" lacks the field "count""#,
        ]
    );
}

#[test]
fn field_names_match_in_any_case_when_asked_but_only_once() {
    let read = |text| document(text).read_at::<Pool>("/spec", KeyCase::Any);
    let pool = read("Spec: {NAME: a, filemode: 1, paused: null, Labels: {Env: a, env: b}}").unwrap();
    assert_eq!((pool.file_mode, pool.paused, pool.labels.len()), (Some(1), None, 2));
    let twice = read("spec: {name: a, Name: b}").unwrap_err();
    assert_eq!(shown(&twice), [r#"1:17: duplicate key "name", in another letter case"#]);
}

#[test]
fn what_tools_read_differently_is_a_fault() {
    let faults = |text| shown(document(text).faults()).concat();
    assert_eq!(faults("a: 1\nb: 2\n'a': 3"), r#"3:1: duplicate key "a", first given on line 1"#);
    assert!(faults("a: &a {x: 1}\nb:\n  x: 2\n  <<: *a").starts_with(r#"4:3: "x" is given both above"#));
    assert!(faults("a: {<<: 3}").contains("merges a mapping"));
    assert!(faults("password: !marker").contains("tags are not supported"));
    let merged =
        document("a: &a {x: 1}\nb: &b {x: 2, z: 2}\nc: {w: 0, <<: [*a, *b]}\nd: {'<<': !!str 1, e: !!binary aGk=}");
    assert_eq!((&merged.value()["c"], merged.faults()), (&json!({"w": 0, "x": 1, "z": 2}), &[][..]));
    assert_eq!(merged.value()["d"], json!({"<<": "1", "e": "hi"}));
}

#[test]
fn json_reads_as_json() {
    let text = "{\n\t\"a\": [1, 1.5, null, \"\\ud83d\\ude00 \\/ \\u00e9\"],\n\t\"b\":{\"c\":true}\n}";
    assert_eq!(document(text).value(), serde_json::from_str::<Value>(text).unwrap());
}

#[test]
fn input_past_a_limit_or_not_text_is_refused_with_its_place() {
    let refused = |text: &[u8], cause: &str| {
        let message = documents(text).unwrap_err();
        assert!(message.contains(cause), "{message}");
    };
    let level = |n: usize| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9));
    refused(format!("a0: &a0 x\n{}", (1..12).map(level).collect::<String>()).as_bytes(), "expand too far");
    let chain = (1..200).map(|n| format!("a{n}: &a{n} [*a{}]\n", n - 1));
    refused(format!("a0: &a0 x\n{}", chain.collect::<String>()).as_bytes(), "levels deep");
    refused("- ".repeat(100_000).as_bytes(), "a.yaml:1:");
    refused("[".repeat(100_000).as_bytes(), "a.yaml:1:");
    refused(&vec![b' '; MAX_FILE_BYTES + 1], "larger than 64 MiB");
    refused("a:\u{a0}1\nb: 2".as_bytes(), "no-break spaces");
    refused(b"a: &a [*a]", "inside its own anchor");
    refused(b"a: b\nc: caf\xe9", "a.yaml:2:7: the file is neither UTF-8");
    refused(b"a\0:\0 \0b\0", "neither UTF-8");
    refused(b"a: {{ .Values.a }}", "render it first");
    refused(b"a: 1\n<<<<<<< HEAD\nb: 1\n=======\nb: 2\n>>>>>>> main\n", "merge conflict");
}

#[test]
fn a_large_file_keeps_its_order_and_lines_and_takes_about_its_size() {
    let one = |n| format!("---\nmetadata:\n  name: n{n}\n  annotations:\n    note: {}\n", "é".repeat(100));
    let text: String = (0..4000).map(one).collect();
    let read = documents(&text).unwrap();
    assert_eq!(read.len(), 4000);
    for (n, document) in read.iter().enumerate() {
        assert_eq!((document.name(), document.root().line as usize), (format!("n{n}").as_str(), 5 * n + 2));
    }
    assert!(read.iter().map(|document| document.0.tape.len()).sum::<usize>() < text.len() * 5 / 4);
}

#[test]
fn the_fingerprint_follows_meaning_and_not_layout() {
    let of = |text| document(text).fingerprint();
    assert_eq!(of("a: x\nb: [1, 2]"), of("# note\nb:\n- 1\n- 2\n'a': \"x\""));
    let others =
        ["{a: x, b: [1, 2]}", "{a: x, b: [2, 1]}", "{a: x, b: ['1', 2]}", "{b: x, a: [1, 2]}", "{a: x, b: [[1], 2]}"];
    assert_eq!(others.map(of).into_iter().collect::<std::collections::BTreeSet<_>>().len(), others.len());
}

fn any_json() -> impl Strategy<Value = Value> {
    let text = || "(?s).{0,8}|[-+0-9._exo]{1,5}|yes|null|<<";
    let leaf = prop_oneof![
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        text().prop_map(Value::from)
    ];
    leaf.prop_recursive(4, 40, 5, move |inner| {
        let fields = prop::collection::btree_map(text(), inner.clone(), 0..5).prop_map(|fields| json!(fields));
        prop_oneof![prop::collection::vec(inner, 0..5).prop_map(Value::from), fields]
    })
}

/// Control characters must be escaped in YAML, but not all of them in JSON.
fn as_ascii(json: &str) -> String {
    let escape = |unit: u16| if unit < 0x7f { char::from(unit as u8).to_string() } else { format!("\\u{unit:04x}") };
    json.encode_utf16().map(escape).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_json_value_survives(value in any_json()) {
        prop_assert_eq!(document(as_ascii(&serde_json::to_string_pretty(&value).unwrap())).value(), value);
    }

    #[test]
    fn no_text_panics_and_every_problem_has_a_place(
        texts in prop::collection::vec(
            prop::collection::vec(
                prop::sample::select(&[
                    "name: ", "pools: ", "count: ", "labels: ", "a", "é", "1", "0x", "~", "\n", "\n  ", "\r\n", "- ", ": ", "? ", ", ",
                    "[", "]", "{", "}", "&a ", "*a ", "<<: ", "!!binary ", "!x ", "|", ">-", "'", "\"", "\\", "#", "\t",
                    "\n---\n", "\n...\n", "%", "\u{feff}",
                ][..]),
                0..12,
            ),
            100,
        )
    ) {
        for text in texts.iter().map(|tokens| tokens.concat()) {
            let problems = match parse("a.yaml", text.as_bytes(), Secrecy::Open) {
                Err(problem) => vec![problem],
                Ok(documents) => documents.iter().flat_map(|document| {
                    document.value();
                    [document.faults(), &document.read::<Pool>().err().unwrap_or_default()].concat()
                }).collect(),
            };
            prop_assert!(problems.iter().all(|problem| problem.line > 0 && problem.column > 0), "{text:?}");
        }
    }
}
