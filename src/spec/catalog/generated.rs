//! What an EKS Anywhere cluster is generated from: its configs, Releases or Bundles, and patches.

use std::cmp::Reverse;

use super::assemble::Assembly;
use super::claims::Claim;
use super::entry::{Entry, Role};
use super::index::Topic;
use crate::kinds::EKS_ANYWHERE;
use crate::model::{ObjectKey, Problem};
use crate::spec::eksa;

impl Assembly<'_> {
    pub(super) fn add_eks_anywhere(&mut self, root: &Entry, hidden: Option<&Problem>) {
        self.rely_on(root);
        self.stop_for(hidden);
        self.add_configs(root);
        let minors = eksa::minors(&root.document);
        minors.iter().for_each(|minor| self.add_release(minor));
        let pinned =
            ["/spec/eksaVersion", "/spec/bundlesRef/name"].iter().any(|at| root.document.text_at(at).is_some());
        if pinned || self.unit.releases.len() < minors.len() {
            self.add_bundles();
        }
        self.add_patches(root);

        let reference = |field| root.document.root().at("/spec/datacenterRef")?.get(field)?.text();
        let datacenter = reference("kind").zip(reference("name")).and_then(|(kind, name)| self.unit.input(kind, name));
        let outline = eksa::outline(&root.document, datacenter, self.view.fleet_namespace);
        self.claims.extend(Claim::endpoint(&root.document, eksa::ENDPOINT_POINTER, None));
        self.wanted.extend(outline.credentials.iter().map(|secret| Topic::Object(secret).tag()));
        for key in outline.objects {
            self.will_write(&key);
            self.claims.push(Claim::object(key, &root.document));
        }
    }

    fn add_configs(&mut self, root: &Entry) {
        for link in eksa::links(&root.document) {
            let key = ObjectKey::new(EKS_ANYWHERE, link.kind, &root.key.namespace, link.name);
            match self.view.get(Topic::Object(&key).tag()) {
                Some(_) if self.unit.input(link.kind, link.name).is_some() => {}
                Some(entry) => {
                    self.rely_on(entry);
                    self.unit.inputs.push(entry.document.clone());
                }
                None => {
                    let likely = self.likely(&root.document, &key, |_| true).unwrap_or_default();
                    self.unit
                        .problems
                        .push(root.document.problem_on(link.node, format!("{key} is not in git{likely}")));
                }
            }
        }
    }

    fn add_release(&mut self, minor: &str) {
        let releases = self.view.list(&Topic::Releases(minor)).into_iter().filter_map(|entry| match &entry.role {
            Role::Release(selector, release) if selector.matches(&self.unit.labels) => {
                Some((selector.specificity(), entry, release))
            }
            _ => None,
        });
        let mut releases: Vec<_> = releases.collect();
        releases.sort_by_key(|(specificity, ..)| Reverse(*specificity));
        // An invalid one may have been meant to be the most specific.
        releases.iter().skip(1).filter(|(.., release)| release.is_err()).for_each(|(_, entry, _)| self.rely_on(entry));
        let Some(((specificity, best, release), others)) = releases.split_first() else { return };
        self.rely_on(best);
        self.unit.releases.extend(release.as_ref().ok().cloned());
        if let Some((_, rival, _)) = others.first().filter(|(other, ..)| other == specificity) {
            let message = format!(
                "the Releases {:?} ({}) and {:?} ({}) both give this cluster {minor}; make one selector more specific",
                best.key.name,
                best.place(),
                rival.key.name,
                rival.place()
            );
            self.unit.problems.push(self.unit.root.problem_at("/spec/kubernetesVersion", message));
        }
    }

    fn add_bundles(&mut self) {
        let entries = self.view.list(&Topic::Bundles);
        entries.iter().for_each(|entry| self.rely_on(entry));
        let bundle = |entry: &&Entry| if let Role::Bundle(bundle) = &entry.role { Some(bundle.clone()) } else { None };
        self.unit.bundles = entries.iter().filter_map(bundle).collect();
    }

    fn add_patches(&mut self, root: &Entry) {
        let mut entries = self.view.list(&Topic::NamedPatches(&root.key.name));
        let labels = self.unit.labels.iter().map(Some).chain([None]);
        entries.extend(labels.flat_map(|label| self.view.list(&Topic::Patches(label))));
        entries.sort_by_key(|entry| &entry.key);
        entries.dedup_by_key(|entry| entry.tag);
        for entry in entries {
            // A patch that is given twice may select the cluster in only one of its forms.
            let selects =
                |each: &Entry| matches!(&each.role, Role::Patch(selector, _) if selector.matches(&self.unit.labels));
            if self.view.index.all(entry.tag).iter().any(|each| selects(each)) {
                self.rely_on(entry);
                if let Role::Patch(_, Ok(patch)) = &entry.role {
                    self.unit.patches.push(patch.clone());
                }
            }
        }
    }
}
