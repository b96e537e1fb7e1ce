use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::model::{BASE_ANNOTATION, Cause, Change, ObjectKey, UnitId};

/// `args` is keyed by name; `spec` and `labels` are shared; only kubectl intrudes.
struct Simple;

impl Rules for Simple {
    fn treatment(&self, path: &FieldPath) -> Treatment {
        match path.last_field() {
            "metadata" => Treatment::Ignored,
            "replicas" => Treatment::Sticky,
            "paused" => Treatment::Lever,
            "once" => Treatment::CreateOnly,
            "policy" => Treatment::BuiltIn,
            _ => Treatment::Plain,
        }
    }
    fn list_key(&self, path: &FieldPath) -> Option<&'static str> {
        (path.last_field() == "args").then_some("name")
    }
    fn emptiness_matters(&self, path: &FieldPath) -> bool {
        path.last_field() == "taints"
    }
    fn is_shared_map(&self, path: &FieldPath) -> bool {
        matches!(path.last_field(), "spec" | "labels")
    }
    fn is_intrusion(&self, _: &FieldPath, manager: &str) -> bool {
        manager == "kubectl"
    }
    fn means_the_same(&self, _: &FieldPath, _: &Value, _: &Value) -> bool {
        false
    }
}

fn base_of(desired: &Value) -> Value {
    Merge::declaration(desired, None, &Simple)
}

fn merge(base: Option<&Value>, desired: &Value, live: &Value) -> (Merged, Value) {
    let merged = Merge { base, desired, live, schema: None, rules: &Simple }.run(&|_| true);
    let mut planned = live.clone();
    apply_changes(&mut planned, desired, merged.changes.iter());
    (merged, planned)
}

/// `object` as the server holds it: plumbline wrote the base, and `manager` owns `fields`.
fn written_by(manager: &str, fields: Value, mut object: Value) -> Value {
    let base = json!({"f:metadata": {"f:annotations": {format!("f:{BASE_ANNOTATION}"): {}}}});
    object["metadata"] = json!({"managedFields": [
        {"manager": "plumbline", "fieldsV1": base},
        {"manager": manager, "time": "2027-01-01T00:00:00Z", "fieldsV1": fields},
    ]});
    object
}

fn summary(changes: &[Change]) -> Vec<(String, Cause)> {
    changes.iter().map(|change| (change.path.to_string(), change.cause)).collect()
}

#[test]
fn the_three_way_table() {
    use Cause::{Drift, Git};
    let cases = [
        ("changed in git", json!({"a": 1}), json!({"a": 2}), json!({"a": 1}), vec![("/a", Git)]),
        ("dropped in git", json!({"a": 1, "b": 1}), json!({"b": 1}), json!({"a": 1, "b": 1}), vec![("/a", Git)]),
        ("edited", json!({"a": 1}), json!({"a": 1}), json!({"a": 2}), vec![("/a", Drift)]),
        ("removed", json!({"a": 1}), json!({"a": 1}), json!({}), vec![("/a", Drift)]),
        ("defaulted", json!({"a": 1}), json!({"a": 1}), json!({"a": 1, "b": 2}), vec![]),
        ("replicas dropped", json!({"replicas": 3}), json!({}), json!({"replicas": 7}), vec![]),
        ("lever pulled", json!({"paused": false}), json!({"paused": false}), json!({"paused": true}), vec![]),
        (
            "lever in git",
            json!({"paused": true}),
            json!({"paused": false}),
            json!({"paused": true}),
            vec![("/paused", Git)],
        ),
        ("create-only", json!({"once": 1}), json!({"once": 2}), json!({"once": 3}), vec![]),
        ("duration", json!({"timeout": "10m"}), json!({"timeout": "10m"}), json!({"timeout": "10m0s"}), vec![]),
        ("quantity", json!({"size": "8Gi"}), json!({"size": "8192Mi"}), json!({"size": "8Gi"}), vec![]),
        ("v prefix", json!({"version": "1.2.3"}), json!({"version": "1.2.3"}), json!({"version": "v1.2.3"}), vec![]),
        ("tag", json!({"tag": "1.1"}), json!({"tag": "1.10"}), json!({"tag": "1.1"}), vec![("/tag", Git)]),
        ("empty", json!({"a": "", "b": []}), json!({"a": "", "b": []}), json!({}), vec![]),
        ("no taints", json!({"taints": []}), json!({"taints": []}), json!({}), vec![("/taints", Drift)]),
        ("filled in", json!({"l": [{"a": 1}]}), json!({"l": [{"a": 1}]}), json!({"l": [{"a": 1, "b": 2}]}), vec![]),
        ("cut tail", json!({"l": [1, 2]}), json!({"l": [1]}), json!({"l": [1, 2]}), vec![("/l", Git)]),
    ];
    for (name, before, desired, live, expected) in cases {
        let expected: Vec<_> = expected.into_iter().map(|(path, cause)| (path.to_owned(), cause)).collect();
        assert_eq!(summary(&merge(Some(&base_of(&before)), &desired, &live).0.changes), expected, "{name}");
    }
}

#[test]
fn an_entry_added_by_hand_is_drift_unless_it_was_there_at_adoption() {
    let desired = json!({"args": [{"name": "a", "value": "1"}]});
    let fields = json!({"f:args": {r#"k:{"name":"b","value":"2"}"#: {".": {}}}});
    let live =
        written_by("kubectl", fields, json!({"args": [{"name": "a", "value": "1"}, {"name": "b", "value": "2"}]}));

    let (merged, planned) = merge(Some(&base_of(&desired)), &desired, &live);
    assert_eq!(summary(&merged.changes), [("/args/name=b".to_owned(), Cause::Drift)]);
    assert_eq!(merged.changes[0].manager.as_deref(), Some("kubectl"));
    assert_eq!(planned["args"], desired["args"]);

    let adopted = merge(None, &desired, &live).0;
    assert_eq!(adopted.changes, []);
    assert_eq!(merge(Some(&adopted.fields), &desired, &live).0.changes, []);
}

#[test]
fn what_a_webhook_made_of_our_own_write_is_in_sync() {
    let desired = json!({"image": "kube"});
    let live = |manager| written_by(manager, json!({"f:image": {}}), json!({"image": "mirror/kube"}));
    assert_eq!(merge(Some(&base_of(&desired)), &desired, &live("plumbline")).0.changes, []);
    assert_eq!(merge(Some(&base_of(&desired)), &desired, &live("kubectl")).0.changes.len(), 1);
}

#[test]
fn an_adopted_object_keeps_its_built_in_file_until_git_gives_another() {
    let (desired, live) = (json!({"policy": "ours"}), json!({"policy": "theirs"}));
    let base = merge(None, &desired, &live).0.fields;
    assert_eq!(merge(Some(&base), &desired, &live).0.changes, []);
    assert_eq!(merge(Some(&base), &desired, &json!({"policy": "edited"})).0.changes[0].cause, Cause::Drift);
    assert_eq!(merge(Some(&base), &json!({"policy": "custom"}), &live).0.changes[0].cause, Cause::Git);
}

#[test]
fn removing_the_last_entry_removes_the_emptied_parents() {
    let before = json!({"spec": {"keep": 1, "server": {"args": [{"name": "a"}]}}});
    let desired = json!({"spec": {"keep": 1}});
    assert_eq!(merge(Some(&base_of(&before)), &desired, &before).1, desired);
}

#[test]
fn a_huge_object_has_a_small_base_that_still_tells_git_from_drift() {
    let data =
        |last: &str| json!({"spec": (0..30_000).map(|n| (format!("key-{n}"), Value::from(last))).collect::<Value>()});
    let key = ObjectKey::new("", "ConfigMap", "a", "b");
    let text = Base::new(&key, &UnitId::Shared(key.clone()), base_of(&data("x"))).encode(&data("x"));
    assert!(text.len() < 1024);
    let base = Base::read(&key, &json!({"metadata": {"annotations": {BASE_ANNOTATION: text}}})).unwrap().unwrap();

    let mut edited = data("x");
    edited["spec"]["key-7"] = "y".into();
    assert_eq!(
        summary(&merge(Some(&base.fields), &data("x"), &edited).0.changes),
        [("/spec/key-7".into(), Cause::Drift)]
    );
    assert_eq!(
        summary(&merge(Some(&base.fields), &edited, &data("x")).0.changes),
        [("/spec/key-7".into(), Cause::Git)]
    );
}

#[test]
fn format_1_is_pinned() {
    let key = ObjectKey::new("g", "K", "ns", "n");
    let desired = json!({"spec": {"a": 1, "args": [{"name": "x", "value": "y"}]}});
    let text = Base::new(&key, &UnitId::cluster("ns", "c"), base_of(&desired)).encode(&desired);
    let stored = concat!(
        r#"{"v":1,"for":"e382ae9bc818b455","of":{"namespace":"ns","name":"c"},"fields":"#,
        r#"{"spec":{"a":"Zc0lAo-Y","args":{"k:{\"name\":\"x\"}":{"name":"u8VUSo8O","value":"qy0zl3Pf"}}}}}"#
    );
    assert_eq!(text, stored);

    let object = |text: &str| json!({"metadata": {"annotations": {BASE_ANNOTATION: text}}});
    assert!(Base::read(&key, &object(&text)).unwrap().is_some());
    assert_eq!(Base::read(&key.renamed("a-copy"), &object(&text)), Ok(None));
    assert!(Base::read(&key, &object(r#"{"v":2}"#)).is_err());
}

fn any_object() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![(1..4).prop_map(Value::from), "[xy<&~/]".prop_map(Value::from)];
    let value = leaf.prop_recursive(3, 24, 4, |inner| {
        let entry = |(name, value): (String, Value)| json!({"name": name, "value": value});
        let args = prop::collection::btree_map("[a-d]", inner.clone(), 1..4);
        prop_oneof![
            prop::collection::btree_map("[a-c]|a/~", inner.clone(), 1..4).prop_map(|fields| json!(fields)),
            prop::collection::vec(inner, 1..3).prop_map(Value::from),
            args.prop_map(move |args| json!({"args": args.into_iter().map(entry).collect::<Value>()})),
        ]
    });
    prop::collection::btree_map("[a-d]", value, 1..4).prop_map(|spec| json!({"spec": spec}))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn the_merge_converges(before in any_object(), desired in any_object(), live in any_object(), adopts: bool) {
        let base = base_of(&before);
        let (merged, planned) = merge((!adopts).then_some(&base), &desired, &live);
        prop_assert_eq!(merge(Some(&merged.fields), &desired, &planned).0.changes, []);
    }

    #[test]
    fn an_untouched_object_becomes_what_git_says(before in any_object(), desired in any_object()) {
        let (merged, planned) = merge(Some(&base_of(&before)), &desired, &before);
        prop_assert!(merged.changes.iter().all(|change| change.cause == Cause::Git));
        prop_assert_eq!(planned, desired);
    }

    #[test]
    fn what_others_own_is_kept(before in any_object(), desired in any_object(), theirs in any_object()) {
        let mut live = written_by("controller", json!({"f:spec": {"f:theirs": {}}}), before.clone());
        live["spec"]["theirs"] = theirs.clone();
        prop_assert_eq!(&merge(Some(&base_of(&before)), &desired, &live).1["spec"]["theirs"], &theirs);
    }

    #[test]
    fn a_held_change_is_still_there_next_time(before in any_object(), desired in any_object(), held in 0..4usize) {
        let base = base_of(&before);
        let merged = Merge { base: Some(&base), desired: &desired, live: &before, schema: None, rules: &Simple }
            .run(&|index| index != held);
        let mut partial = before.clone();
        let written = merged.changes.iter().enumerate().filter(|(index, _)| *index != held).map(|(_, change)| change);
        apply_changes(&mut partial, &desired, written);
        let (rest, planned) = merge(Some(&merged.fields), &desired, &partial);
        prop_assert!(rest.changes.iter().all(|change| change.cause == Cause::Git));
        prop_assert_eq!(planned, desired);
    }

    #[test]
    fn the_patch_turns_live_into_the_planned_object(before in any_object(), desired in any_object(), mut live in any_object()) {
        live["metadata"] = json!({"resourceVersion": "7"});
        let planned = merge(Some(&base_of(&before)), &desired, &live).1;
        let patch: json_patch::Patch = serde_json::from_value(guarded_patch(&live, &planned).into()).unwrap();
        prop_assert_eq!(patch.is_empty(), live == planned);
        json_patch::patch(&mut live, &patch).unwrap();
        prop_assert_eq!(live, planned);
    }
}
