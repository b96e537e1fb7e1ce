//! Chooses the name under which each holder finds its template.
//!
//! Cluster API compares templates by name: an edit in place rolls nothing, and a rename with equal content rolls
//! everything. So a name is kept for as long as its content is the wanted one, and no longer.

use serde_json::Value;

use super::edit::{Edit, Link, read_base};
use super::{Context, Observed, Stall, Topic};
use crate::diff::Base;
use crate::kinds::{self, Effect, TemplateRef};
use crate::model::{Cause, Change, Desired, Digest, ObjectKey, Rendered};

/// Larger endings are timestamps that EKS Anywhere made, not steps of a count.
const HIGHEST_NUMBER: u64 = 999_999;

pub(super) struct Namer<'a, 'c> {
    context: &'c Context<'a>,
    rendered: &'a Rendered,
    /// Every template that some holder is to name.
    pub edits: Vec<Edit<'a>>,
}

/// A live template, held against a line's wanted content.
struct Candidate<'a> {
    edit: Edit<'a>,
    is_of_line: bool,
}

impl Candidate<'_> {
    /// Where it is not the wanted template. A hand edit of one of ours is drift instead, and is repaired in place.
    fn differences(&self) -> Vec<Change> {
        let items =
            self.edit.items.iter().filter(|item| item.effect != Effect::None && item.change.cause == Cause::Git);
        items.map(|item| item.change.clone()).collect()
    }
}

impl<'a, 'c> Namer<'a, 'c> {
    pub fn new(context: &'c Context<'a>, rendered: &'a Rendered) -> Self {
        Self { context, rendered, edits: Vec::new() }
    }

    pub fn links(&mut self, holder: &Desired, live: Option<&Value>) -> Result<Vec<Link>, Stall> {
        let base = live.map(|live| read_base(&holder.key, live)).transpose()?.flatten();
        let live_refs = live.map(|live| kinds::template_refs(&holder.key, live)).unwrap_or_default();
        let mut links = Vec::new();
        for TemplateRef { path, target } in kinds::template_refs(&holder.key, &holder.body) {
            let Some(line) = self.rendered.object(&target) else { continue };
            let content = Digest::of(&(&line.key.name, &line.body["spec"]));
            let current =
                live_refs.iter().find(|live| live.path == path && live.target.is(&target.group, &target.kind));
            let mut link = Link { path, target, content, differences: Vec::new() };
            let is_kept = match current {
                Some(current) => self.keep(line, &current.target, base.as_ref(), &mut link)?,
                None => false,
            };
            if !is_kept {
                link.target = self.another(line, current.map(|current| &current.target), &link.differences)?;
            }
            links.push(link);
        }
        Ok(links)
    }

    /// Whether the template that the live holder names will do. If not, `link` learns how it differs.
    fn keep(
        &mut self,
        line: &'a Desired,
        current: &ObjectKey,
        holder: Option<&Base>,
        link: &mut Link,
    ) -> Result<bool, Stall> {
        let recorded = holder.and_then(|base| base.mark.templates.get(&Link::slot(&link.path)));
        let has_git_moved = recorded.is_some_and(|recorded| *recorded != link.content);
        let Some(candidate) = self.candidate(line, current)? else {
            // Under its old name, new content would roll nothing; and a name that was set by hand must not come true.
            let is_repointed = holder.is_some_and(|base| !base.has(&link.path, &current.name.as_str().into()));
            if has_git_moved || is_repointed {
                return Ok(false);
            }
            link.target = current.clone();
            self.create(line, current.clone(), None)?.creation.cause =
                if holder.is_some() { Cause::Drift } else { Cause::Git };
            return Ok(true);
        };
        link.differences = candidate.differences();
        let has_other_line = !candidate.is_of_line && self.is_claimed(line, &candidate);
        let is_renamed_in_git = has_other_line && has_git_moved && line.template_stem.is_none();
        if !link.differences.is_empty() || is_renamed_in_git {
            return Ok(false);
        }
        link.target = current.clone();
        if !has_other_line {
            self.add(candidate.edit);
        }
        Ok(true)
    }

    /// A template with the wanted content: one that is planned already, an earlier one of ours, or a new one.
    fn another(
        &mut self,
        line: &'a Desired,
        current: Option<&ObjectKey>,
        differences: &[Change],
    ) -> Result<ObjectKey, Stall> {
        if let Some(planned) = self.edits.iter().find(|edit| edit.desired.key == line.key) {
            return Ok(planned.key.clone());
        }
        let stem = line.template_stem.as_deref().unwrap_or(&line.key.name);
        let number =
            |name: &str| name.strip_prefix(stem)?.strip_prefix('-')?.parse().ok().filter(|n| *n <= HIGHEST_NUMBER);
        let view = self.context.view;
        let ours = view.all(Topic::owned(&self.rendered.id)).into_iter().map(|object| object.key.clone());
        let mut highest: Option<u64> = current.and_then(|key| number(&key.name).or((key == &line.key).then_some(1)));
        for key in ours.filter(|key| key.is(&line.key.group, &line.key.kind) && key.namespace == line.key.namespace) {
            if let Some(candidate) = self.candidate(line, &key)?.filter(|candidate| candidate.is_of_line) {
                if self.reuse(candidate) {
                    return Ok(key);
                }
                highest = highest.max(Some(number(&key.name).unwrap_or(1)));
            }
        }
        let first = highest.is_none().then(|| line.key.name.clone());
        let later = (highest.unwrap_or(1) + 1..).map(|number| format!("{stem}-{number}"));
        for key in first.into_iter().chain(later).map(|name| line.key.renamed(&name)) {
            match self.candidate(line, &key)? {
                // Another cluster of this line may have made it. A plain manifest also adopts what has its own name.
                Some(found) => {
                    let is_adoptable = key == line.key && line.template_stem.is_none() && found.edit.base.is_none();
                    if (found.is_of_line || is_adoptable) && self.reuse(found) {
                        return Ok(key);
                    }
                }
                None if self.is_free(line, &key, current.is_some()) => {
                    self.create(line, key.clone(), current.map(|key| (key.name.clone(), differences.to_vec())))?;
                    return Ok(key);
                }
                None => {}
            }
        }
        Err(Stall::Failed(format!("{}: no free name", line.key)))
    }

    /// Machines may be made from it at once, so it must not even have been edited by hand.
    fn reuse(&mut self, candidate: Candidate<'a>) -> bool {
        let is_intact = candidate.edit.items.iter().all(|item| item.effect == Effect::None)
            && !candidate.edit.live.as_ref().is_some_and(kinds::is_terminating);
        if is_intact {
            self.add(candidate.edit);
        }
        is_intact
    }

    fn is_free(&self, line: &Desired, key: &ObjectKey, is_rename: bool) -> bool {
        let is_own_first_name = key == &line.key;
        // A MachineSet may still name a template that is gone, and would pass for the new one.
        let is_named = (is_rename || !is_own_first_name) && !self.context.view.all(Topic::referrers(key)).is_empty();
        let is_declared = !is_own_first_name && (self.rendered.object(key).is_some() || (self.context.declares)(key));
        !is_named && !is_declared && self.edits.iter().all(|edit| &edit.key != key)
    }

    /// Whether a template that is not of this line belongs to another, or to another unit.
    fn is_claimed(&self, line: &Desired, candidate: &Candidate<'_>) -> bool {
        let key = &candidate.edit.key;
        candidate.edit.live.as_ref().is_some_and(|live| Base::read_owner(key, live).is_some())
            || key != &line.key && (self.context.declares)(key)
            || self.edits.iter().any(|edit| &edit.key == key && edit.desired.key != line.key)
    }

    fn candidate(&self, line: &'a Desired, key: &ObjectKey) -> Result<Option<Candidate<'a>>, Stall> {
        let Observed::Present(object) = self.context.view.get(&line.object_type(), key) else { return Ok(None) };
        let mut edit = Edit::new(self.context, line, key.clone(), Some(object.value()), Vec::new())?;
        let is_of_line = edit.base.as_ref().is_some_and(|base| base.line.as_ref() == Some(&line.key.name));
        if !is_of_line {
            // Against another line's base, or none, every difference counts.
            edit.items.iter_mut().for_each(|item| item.change.cause = Cause::Git);
        }
        Ok(Some(Candidate { edit, is_of_line }))
    }

    fn create(
        &mut self,
        line: &'a Desired,
        key: ObjectKey,
        replaces: Option<(String, Vec<Change>)>,
    ) -> Result<&mut Edit<'a>, Stall> {
        let mut edit = Edit::new(self.context, line, key, None, Vec::new())?;
        edit.replaces = replaces;
        Ok(self.add(edit))
    }

    fn add(&mut self, edit: Edit<'a>) -> &mut Edit<'a> {
        let at = self.edits.iter().position(|known| known.key == edit.key).unwrap_or_else(|| {
            self.edits.push(edit);
            self.edits.len() - 1
        });
        &mut self.edits[at]
    }
}
