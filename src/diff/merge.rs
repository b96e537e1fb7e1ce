//! One walk over base, desired and live that yields the changes, and the base that follows from them.

use std::collections::{BTreeSet, HashMap};

use serde_json::{Map, Value};

use super::base::{KEPT, ORDER, accepted_hash, declared_hash, declares, hash, member_name, same_declaration};
use super::spelling::{covers, is_empty, same};
use super::{Owners, Rules, Schema, Treatment};
use crate::model::{Cause, Change, FieldPath, Segment};

pub struct Merge<'a> {
    /// The base's tree; `None` at adoption.
    pub base: Option<&'a Value>,
    pub desired: &'a Value,
    pub live: &'a Value,
    pub schema: Option<&'a Schema>,
    pub rules: &'a dyn Rules,
}

pub struct Merged {
    /// Causes are `Git` or `Drift`.
    pub changes: Vec<Change>,
    /// The tree of the next base. It advances only for the changes that are written.
    pub fields: Value,
}

impl Merge<'_> {
    /// `is_written` is asked about each change by its index, which is the same in every run.
    pub fn run(&self, is_written: &dyn Fn(usize) -> bool) -> Merged {
        let owners = Owners::of(self.live);
        let keeps_extras = self.base.is_none() || !owners.wrote_base();
        let mut walk =
            Walk { merge: self, owners, keeps_extras, is_written, path: FieldPath::default(), changes: vec![] };
        let at = At {
            base: self.base,
            desired: Some(self.desired),
            live: Some(self.live),
            schema: self.schema,
            blind: false,
        };
        let fields = walk.visit(at).unwrap_or_default();
        Merged { changes: walk.changes, fields }
    }

    /// The base's tree for an object that is created as `desired`.
    pub fn declaration(desired: &Value, schema: Option<&Schema>, rules: &dyn Rules) -> Value {
        Merge { base: None, desired, live: desired, schema, rules }.run(&|_| true).fields
    }
}

/// The three values at one place.
#[derive(Clone, Copy)]
struct At<'a> {
    base: Option<&'a Value>,
    desired: Option<&'a Value>,
    live: Option<&'a Value>,
    schema: Option<&'a Schema>,
    /// The base has only one hash for this part, and it is outdated: ownership tells what git has dropped.
    blind: bool,
}

struct Walk<'a> {
    merge: &'a Merge<'a>,
    owners: Owners<'a>,
    keeps_extras: bool,
    is_written: &'a dyn Fn(usize) -> bool,
    path: FieldPath,
    changes: Vec<Change>,
}

/// A keyed list's entries in order, each with its segment and its name in the base.
type Entries<'a> = Vec<(Segment, String, &'a Value)>;

impl Walk<'_> {
    /// Returns the next base's node for this place.
    fn visit(&mut self, at: At<'_>) -> Option<Value> {
        let at = At { desired: at.desired.filter(|v| !v.is_null()), live: at.live.filter(|v| !v.is_null()), ..at };
        let treatment = self.merge.rules.treatment(&self.path);
        match (treatment, at.desired) {
            (Treatment::Ignored, _) => None,
            (Treatment::CreateOnly, desired) => {
                if desired.is_some_and(|desired| !is_empty(desired)) && at.live.is_none() {
                    self.change(at, Cause::Git);
                }
                None
            }
            (Treatment::Sticky, None) => None,
            (_, None) => self.undeclared(at, treatment),
            (_, Some(desired)) => self.declared(at, desired, treatment),
        }
    }

    fn declared(&mut self, at: At<'_>, desired: &Value, treatment: Treatment) -> Option<Value> {
        let is_new_entry = at.live.is_none() && matches!(self.path.0.last(), Some(Segment::Entry(_)));
        let has_parts = match desired {
            Value::Object(fields) => at.live.map_or(!fields.is_empty() && !is_new_entry, Value::is_object),
            Value::Array(entries) => {
                at.live.is_none_or(Value::is_array)
                    && !entries.is_empty()
                    && [at.desired, at.live].iter().all(|list| self.entries(*list, at.schema).is_some())
            }
            _ => false,
        };
        if !has_parts {
            return self.whole(at, desired, treatment);
        }
        match at.base.and_then(Value::as_str).filter(|leaf| *leaf != KEPT) {
            Some(leaf) if declared_hash(leaf) == hash(desired) => {
                let base = self.declaration(desired, at.schema);
                let keeps_extras = std::mem::replace(&mut self.keeps_extras, true);
                let node = self.parts(At { base: Some(&base), ..at });
                self.keeps_extras = keeps_extras;
                node
            }
            Some(_) => self.parts(At { base: None, blind: true, ..at }),
            None => self.parts(at),
        }
    }

    /// A value that is compared and written as one.
    fn whole(&mut self, at: At<'_>, desired: &Value, treatment: Treatment) -> Option<Value> {
        let declared = self.declaration(desired, at.schema);
        let field = self.field_name();
        let is_adoption = self.merge.base.is_none();
        let is_unchanged = at.base.is_some_and(|base| same_declaration(base, &declared) || *base == hash(desired));
        let accepted = at.base.and_then(Value::as_str).and_then(accepted_hash).filter(|_| is_unchanged);
        let rules = self.merge.rules;
        let is_met = match at.live {
            Some(live) if same(field, desired, live) => true,
            Some(live) if accepted.is_some_and(|accepted| accepted == hash(live)) => return at.base.cloned(),
            Some(live) if is_adoption || is_unchanged => {
                let is_covered = covers(field, desired, live);
                let is_equal_enough = || {
                    matches!(treatment, Treatment::BuiltIn | Treatment::Lever)
                        || rules.means_the_same(&self.path, desired, live)
                };
                if is_covered && self.keeps_extras || is_adoption && is_equal_enough() {
                    return Some(format!("{}~{}", hash(desired), hash(live)).into());
                }
                is_covered && !self.is_intrusion()
            }
            Some(_) => false,
            None => (is_adoption || is_unchanged) && is_empty(desired) && !rules.emptiness_matters(&self.path),
        };
        if is_met || is_unchanged && (treatment == Treatment::Lever || self.is_our_write(at)) {
            return Some(declared);
        }
        let cause = if is_unchanged { Cause::Drift } else { Cause::Git };
        if self.change(at, cause) { Some(declared) } else { at.base.cloned() }
    }

    /// Only for a place that the server tracks as one: it may track a list's entries where plumbline cannot.
    fn is_our_write(&self, at: At<'_>) -> bool {
        let is_tracked_in_parts = at.schema.is_some_and(|schema| !schema.keys.is_empty());
        !is_tracked_in_parts && self.owners.is_ours_alone(&self.path)
    }

    /// A place where git declares nothing.
    fn undeclared(&mut self, at: At<'_>, treatment: Treatment) -> Option<Value> {
        let live = at.live?;
        let is_entry = matches!(self.path.0.last(), Some(Segment::Entry(_)));
        let is_keyed_list = live.is_array() && self.entries(at.live, at.schema).is_some();
        if at.base.is_some_and(declares) || at.blind && self.owners.is_ours_alone(&self.path) {
            let is_shared = is_keyed_list || live.is_object() && self.merge.rules.is_shared_map(&self.path);
            if is_shared {
                let blind = at.blind || at.base.is_some_and(Value::is_string);
                return self.parts(At { blind, ..at });
            }
            return if self.change(at, Cause::Git) { None } else { at.base.cloned() };
        }
        if treatment == Treatment::Lever || at.base.is_some_and(|base| base == KEPT) {
            return at.base.cloned();
        }
        if is_keyed_list || live.is_object() && !is_entry {
            return self.parts(at);
        }
        if !self.is_intrusion()
            || is_empty(live) && !self.merge.rules.emptiness_matters(&self.path) && !live.is_boolean()
        {
            return None;
        }
        if self.keeps_extras {
            return Some(KEPT.into());
        }
        self.change(at, Cause::Drift);
        None
    }

    fn parts(&mut self, at: At<'_>) -> Option<Value> {
        let is_list = at.desired.or(at.live).is_some_and(Value::is_array);
        let members = if is_list { self.list(at) } else { self.map(at) };
        // An empty node would claim that git declared the place.
        let is_declared = at.desired.is_some_and(is_empty) || at.desired.is_some() && at.live.is_some();
        (!members.is_empty() || is_declared).then_some(Value::Object(members))
    }

    fn map(&mut self, at: At<'_>) -> Map<String, Value> {
        let sides = [at.desired, at.live].into_iter().flatten().filter_map(Value::as_object);
        let names: BTreeSet<&String> = sides.flat_map(Map::keys).collect();
        let mut members = Map::new();
        for name in names {
            let child = At {
                base: at.base.and_then(|base| base.get(name)),
                desired: at.desired.and_then(|desired| desired.get(name)),
                live: at.live.and_then(|live| live.get(name)),
                schema: at.schema.and_then(|schema| schema.field(name)),
                blind: at.blind,
            };
            if let Some(node) = self.within(Segment::Field(name.clone()), |walk| walk.visit(child)) {
                members.insert(name.clone(), node);
            }
        }
        members
    }

    fn list(&mut self, at: At<'_>) -> Map<String, Value> {
        let desired = self.entries(at.desired, at.schema).unwrap_or_default();
        let live = self.entries(at.live, at.schema).unwrap_or_default();
        let (desired_by_name, live_by_name) = (by_name(&desired), by_name(&live));
        let mut members = Map::new();
        if let Some(order) = self.order(&desired) {
            let recorded = at.base.and_then(|base| base.get(ORDER));
            let wanted = desired.iter().map(|entry| &entry.1).filter(|name| live_by_name.contains_key(name.as_str()));
            let found = live.iter().map(|entry| &entry.1).filter(|name| desired_by_name.contains_key(name.as_str()));
            if recorded.is_some_and(|recorded| *recorded != order) && !wanted.eq(found) {
                let node = match at.desired {
                    Some(desired) if self.change(at, Cause::Git) => Some(self.declaration(desired, at.schema)),
                    _ => at.base.cloned(),
                };
                return node.and_then(|node| node.as_object().cloned()).unwrap_or_default();
            }
            members.insert(ORDER.into(), order);
        }
        let extras = live.iter().filter(|entry| !desired_by_name.contains_key(entry.1.as_str()));
        for (segment, name, _) in desired.iter().chain(extras) {
            let child = At {
                base: at.base.and_then(|base| base.get(name)),
                desired: desired_by_name.get(name.as_str()).copied(),
                live: live_by_name.get(name.as_str()).copied(),
                schema: at.schema.and_then(|schema| schema.items.as_deref()),
                blind: at.blind,
            };
            if let Some(node) = self.within(segment.clone(), |walk| walk.visit(child)) {
                members.insert(name.clone(), node);
            }
        }
        members
    }

    /// The order of a list in which order may mean something.
    fn order(&self, entries: &Entries<'_>) -> Option<Value> {
        let is_ordered = !entries.is_empty() && self.merge.rules.list_key(&self.path).is_none();
        is_ordered.then(|| hash(&entries.iter().map(|entry| &entry.1).collect::<Vec<_>>()).into())
    }

    /// `None` unless the list has keys, and each entry has one of its own.
    fn entries<'v>(&self, list: Option<&'v Value>, schema: Option<&Schema>) -> Option<Entries<'v>> {
        let own_key = self.merge.rules.list_key(&self.path).map(|field| [(field.to_owned(), None)]);
        let keys = own_key.as_ref().map(|key| &key[..]).or(schema.map(|schema| &schema.keys[..]));
        let keys = keys.filter(|keys| !keys.is_empty())?;
        let entries = list.and_then(Value::as_array).into_iter().flatten().map(|entry| {
            let value = |(field, default): &(String, Option<Value>)| {
                Some((field.clone(), entry.get(field).or(default.as_ref())?.clone()))
            };
            let segment = Segment::Entry(keys.iter().map(value).collect::<Option<_>>()?);
            let name = member_name(&segment).into_owned();
            Some((segment, name, entry))
        });
        let entries: Entries<'v> = entries.collect::<Option<_>>()?;
        (by_name(&entries).len() == entries.len()).then_some(entries)
    }

    /// The node of a value that is written as git has it.
    fn declaration(&mut self, desired: &Value, schema: Option<&Schema>) -> Value {
        let has_parts = match desired {
            Value::Array(entries) => !entries.is_empty() && self.entries(Some(desired), schema).is_some(),
            other => other.is_object(),
        };
        if !has_parts {
            return hash(desired).into();
        }
        let at = At { base: None, desired: Some(desired), live: Some(desired), schema, blind: false };
        self.parts(at).unwrap_or_default()
    }

    fn within<T>(&mut self, segment: Segment, visit: impl FnOnce(&mut Self) -> T) -> T {
        self.path.0.push(segment);
        let result = visit(self);
        self.path.0.pop();
        result
    }

    /// Empty in a map of free-form text, where a name says nothing of the value's type.
    fn field_name(&self) -> &str {
        if self.merge.rules.emptiness_matters(&self.path) { "" } else { self.path.last_field() }
    }

    fn is_intrusion(&self) -> bool {
        self.owners.other(&self.path).is_some_and(|owner| self.merge.rules.is_intrusion(&self.path, owner.manager))
    }

    /// Notes a change of this place to its desired value, and tells whether it is written.
    fn change(&mut self, at: At<'_>, cause: Cause) -> bool {
        let owner = match (cause, at.live) {
            (Cause::Drift, Some(_)) => self.owners.other(&self.path).or_else(|| self.owners.latest_other()),
            (Cause::Drift, None) => self.owners.latest_other(),
            _ => None,
        };
        self.changes.push(Change {
            path: self.path.clone(),
            from: at.live.cloned(),
            to: at.desired.cloned(),
            cause,
            manager: owner.map(|owner| owner.manager.to_owned()),
            time: owner.and_then(|owner| owner.time).map(str::to_owned),
        });
        (self.is_written)(self.changes.len() - 1)
    }
}

fn by_name<'e, 'v>(entries: &'e Entries<'v>) -> HashMap<&'e str, &'v Value> {
    entries.iter().map(|(_, name, entry)| (name.as_str(), *entry)).collect()
}
