//! One desired object against its live self: the changes, why each is there, and the base that follows.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{Context, Stall};
use crate::diff::{Base, Mark, Merge, Merged, Owners, Schema};
use crate::kinds::{self, Effect, KindRules, Role};
use crate::model::{Cause, Change, Desired, Digest, FieldPath, INSTANCE_LABEL, Ignore, ObjectKey, UnitId};

pub(super) struct Edit<'a> {
    pub desired: &'a Desired,
    /// For a template: under the name that was chosen.
    pub key: ObjectKey,
    /// `desired.body` with the chosen names and the instance label.
    pub body: Value,
    pub live: Option<Value>,
    pub base: Option<Base>,
    /// For an object that exists.
    pub items: Vec<Item>,
    /// For one that does not.
    pub creation: Creation,
    pub links: Vec<Link>,
    /// For a new template: the one before it, and how they differ.
    pub replaces: Option<(String, Vec<Change>)>,
    schema: Option<&'a Schema>,
    ignore: &'a [Ignore],
    /// The base's tree if every change is written.
    fields: Value,
}

#[derive(Clone, Copy)]
pub(super) struct Creation {
    /// `Drift` for an object that has vanished.
    pub cause: Cause,
    pub gate: Option<usize>,
}

pub(super) struct Item {
    pub change: Change,
    pub effect: Effect,
    pub gate: Option<usize>,
    /// Identify the change: for a template reference, by what differs between the templates.
    pub digests: Vec<Digest>,
    /// `image changed`.
    pub reasons: Vec<String>,
}

/// A holder's reference to a template of the unit.
pub(super) struct Link {
    pub path: FieldPath,
    /// Under the name that was chosen.
    pub target: ObjectKey,
    /// Of the template's name in git and its spec.
    pub content: Digest,
    /// How the wanted template differs from the one that the live holder names.
    pub differences: Vec<Change>,
}

impl Link {
    /// Stands for git wanting this content here.
    fn wish(&self) -> Digest {
        Digest::of(&(&self.path, self.content))
    }

    pub fn slot(path: &FieldPath) -> Digest {
        Digest::of(path)
    }
}

impl<'a> Edit<'a> {
    /// Compares `desired`, under `name` and with `links` filled in, with `live`.
    pub fn new(
        context: &Context<'a>,
        desired: &'a Desired,
        key: ObjectKey,
        live: Option<Value>,
        links: Vec<Link>,
    ) -> Result<Self, Stall> {
        let mut body = desired.body.clone();
        set(&mut body, &["metadata", "name"], key.name.as_str().into());
        set(&mut body, &["metadata", "labels", INSTANCE_LABEL], context.instance.into());
        for link in &links {
            if let Some(name) = link.path.get_mut(&mut body) {
                *name = link.target.name.as_str().into();
            }
        }
        let base = live.as_ref().map(|live| read_base(&key, live)).transpose()?.flatten();
        let mut edit = Self {
            desired,
            key,
            body,
            live,
            base,
            items: Vec::new(),
            creation: Creation { cause: Cause::Git, gate: None },
            links,
            replaces: None,
            schema: context.view.schema(&desired.object_type()),
            ignore: &context.policy.ignore,
            fields: Value::Null,
        };
        if let Some(merged) = edit.merge(&|_| true) {
            edit.items = merged.changes.into_iter().map(|change| edit.item(change)).collect();
            edit.fields = merged.fields;
        }
        Ok(edit)
    }

    pub fn role(&self) -> Role {
        Role::of(&self.key)
    }

    fn merge(&self, is_written: &dyn Fn(usize) -> bool) -> Option<Merged> {
        let rules = KindRules::new(self.desired, self.ignore);
        let base = self.base.as_ref().map(|base| &base.fields);
        let merge = Merge { base, desired: &self.body, live: self.live.as_ref()?, schema: self.schema, rules: &rules };
        Some(merge.run(is_written))
    }

    fn item(&self, change: Change) -> Item {
        let link = self.links.iter().find(|link| link.path == change.path);
        let describe = |change: &Change| format!("{} changed", kinds::subject(&change.path));
        let identify = |inner: &Change| Digest::of(&(&change.path, &inner.path, &inner.to));
        let (digests, reasons) = match link {
            Some(link) if link.differences.is_empty() => (vec![link.wish()], vec!["template renamed".to_owned()]),
            Some(link) => link.differences.iter().map(|inner| (identify(inner), describe(inner))).unzip(),
            None => (vec![identify(&change)], vec![describe(&change)]),
        };
        Item { effect: kinds::effect(&self.key, &change), change, gate: None, digests, reasons }
    }

    /// Whether a difference from the base is one that no commit asked for.
    pub fn is_inherited(&self, item: &Item) -> bool {
        let Some(Base { mark, .. }) = &self.base else { return true };
        // Counts are no part of the inputs.
        let has_same_inputs =
            self.desired.inputs.is_some() && mark.inputs == self.desired.inputs && !is_count(&item.change);
        // How a template differs also depends on where the live holder points, which a hand may have changed.
        let has_same_template = self.link_of(item).is_some_and(|link| {
            mark.templates.get(&Link::slot(&link.path)) == Some(&link.content) || mark.inherited.contains(&link.wish())
        });
        has_same_inputs || has_same_template || item.digests.iter().all(|digest| mark.inherited.contains(digest))
    }

    fn link_of(&self, item: &Item) -> Option<&Link> {
        self.links.iter().find(|link| link.path == item.change.path)
    }

    /// Whether a change goes on while the rest of its commit is refused.
    pub fn outlasts_refusal(&self, item: &Item) -> bool {
        item.effect == Effect::Scales && self.base.is_some() || self.key.is("", "Secret")
    }

    pub fn unknown_field(&self) -> Option<String> {
        self.schema?.unknown_field(&self.body)
    }

    /// The base after the changes that `is_written` picks.
    pub fn next_base(&self, unit: &UnitId, is_written: &dyn Fn(usize) -> bool) -> Base {
        let unwritten = || self.items.iter().enumerate().filter(|(index, _)| !is_written(*index)).map(|(_, item)| item);
        let fields = match &self.live {
            None => Merge::declaration(&self.body, self.schema, &KindRules::new(self.desired, self.ignore)),
            Some(_) if unwritten().next().is_none() => self.fields.clone(),
            Some(_) => self.merge(is_written).map(|merged| merged.fields).unwrap_or_default(),
        };
        let old = self.base.as_ref();
        let old_mark = old.map(|base| base.mark.clone()).unwrap_or_default();
        let is_asked = |item: &Item| item.change.cause == Cause::Git && matches!(item.effect, Effect::Replaces(_));
        let has_asked_pending = unwritten().any(is_asked);
        let mut inherited: Vec<_> = unwritten()
            .filter(|item| item.change.cause == Cause::Inherited)
            .flat_map(|item| item.digests.iter().copied().chain(self.link_of(item).map(Link::wish)))
            .collect();
        // A commit that waits may be taken back, and then what was inherited before it is inherited still.
        if has_asked_pending {
            inherited.extend(&old_mark.inherited);
        }
        inherited.sort_unstable();
        inherited.dedup();
        let templates: BTreeMap<_, _> = (self.links.iter())
            .filter_map(|link| {
                let slot = Link::slot(&link.path);
                let is_pending = unwritten().any(|item| item.change.path == link.path);
                Some((slot, if is_pending { *old_mark.templates.get(&slot)? } else { link.content }))
            })
            .collect();

        // Several clusters may share a template; it stays with the first.
        let owner = old.filter(|_| self.role() == Role::Template).map_or_else(|| unit.clone(), Base::owner);
        let mut base = Base::new(&self.key, &owner, fields);
        base.line = (self.role() == Role::Template).then(|| self.desired.key.name.clone());
        base.mark = Mark {
            inputs: if has_asked_pending { old_mark.inputs } else { self.desired.inputs },
            inherited,
            templates,
            joined: old_mark.joined,
        };
        base.copy = match (&self.live, old) {
            (Some(live), Some(_)) if !live["metadata"]["managedFields"].is_null() && !Owners::of(live).wrote_base() => {
                live["metadata"]["uid"].as_str().map(str::to_owned)
            }
            _ => old.and_then(|base| base.copy.clone()),
        };
        base
    }
}

pub(super) fn is_count(change: &Change) -> bool {
    change.path.last_field() == "replicas"
}

pub(super) fn read_base(key: &ObjectKey, live: &Value) -> Result<Option<Base>, Stall> {
    Base::read(key, live).map_err(|error| Stall::Failed(format!("{key}: {error}")))
}

/// Sets a field, making maps on the way. Git may hold anything where a map belongs.
pub(super) fn set(object: &mut Value, path: &[&str], value: Value) {
    let place = path.iter().fold(object, |parent, name| {
        if !parent.is_object() {
            *parent = Value::Object(serde_json::Map::new());
        }
        &mut parent[name]
    });
    *place = value;
}
