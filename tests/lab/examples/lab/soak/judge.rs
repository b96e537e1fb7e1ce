//! Replays the audit log against what the commits asked for. It believes nothing that plumbline reports.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use plumbline_lab::fleet::{CONTROL_PLANE, ETCD};
use plumbline_lab::{Request, Spec, items, text};
use serde_json::{Value, json};

use super::live::{group_of, image_of, references};

/// Whether it is a bootstrap template, and its name.
pub type TemplateId = (bool, String);

#[derive(Default)]
struct Group {
    /// The images that commits have given it, in order; `None` while it is out of git.
    asked: Vec<Option<String>>,
    /// How many of those have been applied or passed over. Each pays for one rollout at most.
    spent: usize,
    counts: BTreeSet<u64>,
    /// The image that its holder has; `None` when it has no holder.
    image: Option<String>,
    /// Its holder's templates.
    templates: BTreeMap<bool, String>,
    has_rolled: bool,
}

pub struct Judge {
    /// By `cluster/group`.
    groups: BTreeMap<String, Group>,
    /// The specs of the templates that plumbline has made and not deleted.
    templates: BTreeMap<TemplateId, Value>,
    /// Edited or deleted by hand, so no longer what the log says.
    touched: BTreeSet<TemplateId>,
    trace: File,
}

impl Judge {
    /// Each write that it hears becomes a line of `trace`.
    pub fn new(trace: &Path) -> Result<Self> {
        let (groups, templates, touched) = Default::default();
        Ok(Self { groups, templates, touched, trace: File::create(trace)? })
    }

    /// To be called before the commit is pushed.
    pub fn ask(&mut self, spec: &Spec) {
        let prefix = format!("{}/", spec.name);
        let known = self.groups.keys().filter_map(|id| id.strip_prefix(&prefix)).map(str::to_owned);
        let machines = spec.machines();
        for name in known.chain(machines.keys().cloned()).collect::<BTreeSet<_>>() {
            let (group, wanted) = (self.groups.entry(format!("{prefix}{name}")).or_default(), machines.get(&name));
            let image = wanted.map(|(_, image)| image.clone());
            if group.asked.last() != Some(&image) {
                group.asked.push(image);
            }
            group.counts.extend(wanted.and_then(|(count, _)| count.map(u64::from)));
        }
    }

    pub fn touch(&mut self, template: TemplateId) {
        self.touched.insert(template);
    }

    /// Fails on a write that nothing asked for, and otherwise says what kind it is. `None` if no cluster changed.
    pub fn hear(&mut self, request: &Request) -> Result<Option<&'static str>> {
        if !request.is_write() || request.code >= 300 || request.is_background() || request.resource == "events" {
            return Ok(None);
        }
        writeln!(self.trace, "{}", json!({"request": request.to_string(), "body": request.body}))?;
        if request.is_bookkeeping() {
            return Ok(None);
        }
        let kind = match (group_of(&request.resource, &request.name), request.verb.as_str()) {
            (Some(group), _) => self.holder(&group, request)?,
            _ if request.resource.ends_with("templates") => self.template(request)?,
            (None, "delete") if request.resource != "machinehealthchecks" => bail!("no commit removed it"),
            _ => "other",
        };
        Ok(Some(kind))
    }

    /// For a converged fleet: the log must explain it, and every machine that the simulator has replaced.
    pub fn confirm(&self, replaced: &[(String, usize)]) -> Result<()> {
        for (id, group) in &self.groups {
            ensure!(group.asked.last() == Some(&group.image), "the audit log leaves {id} at {:?}", group.image);
        }
        let has_rolled = |id: &str| self.groups.get(id).is_some_and(|group| group.has_rolled);
        for (id, machines) in replaced {
            let follows_etcd = id.strip_suffix(CONTROL_PLANE).is_some_and(|stem| has_rolled(&format!("{stem}{ETCD}")));
            ensure!(has_rolled(id) || follows_etcd, "{machines} machines of {id} were replaced without a rollout");
        }
        Ok(())
    }

    fn template(&mut self, request: &Request) -> Result<&'static str> {
        let id = (request.resource == "kubeadmconfigtemplates", request.name.clone());
        match request.verb.as_str() {
            "create" => {
                let spec = &request.body["spec"];
                let mut intact = self.templates.iter().filter(|(other, _)| !self.touched.contains(other));
                let twin = intact.find(|((_, name), other)| is_same_line(name, &id.1) && *other == spec);
                ensure!(twin.is_none(), "it duplicates {:?}", twin.map(|((_, name), _)| name));
                self.templates.insert(id, spec.clone());
                Ok("template created")
            }
            "delete" => {
                let holder = self.groups.iter().find(|(_, group)| group.templates.get(&id.0) == Some(&id.1));
                ensure!(holder.is_none(), "{:?} still names it", holder.map(|(holder, _)| holder));
                self.templates.remove(&id);
                Ok("template deleted")
            }
            _ if changes_to_spec(request).next().is_none() => Ok("other"),
            _ if self.touched.contains(&id) => Ok("template repaired"),
            _ => bail!("a template was changed in place"),
        }
    }

    fn holder(&mut self, id: &str, request: &Request) -> Result<&'static str> {
        let group = self.groups.get_mut(id).context("no commit has this group")?;
        let kind = match request.verb.as_str() {
            "create" => {
                group.templates = references(&request.body).collect();
                "group created"
            }
            "delete" => {
                group.templates.clear();
                "pool deleted"
            }
            _ => {
                let mut kind = "other";
                for (path, value) in changes_to_spec(request) {
                    if path == "/spec/replicas" {
                        let is_asked = value.as_u64().is_some_and(|count| group.counts.contains(&count));
                        ensure!(is_asked, "no commit asked for {value} machines");
                        kind = if kind == "other" { "scaling" } else { kind };
                        continue;
                    }
                    kind = "rollout";
                    if path.ends_with("Ref/name") || path.ends_with("Template/name") {
                        group.templates.insert(path.contains("/bootstrap/"), text(value).to_owned());
                    }
                }
                if kind != "rollout" {
                    return Ok(kind);
                }
                group.has_rolled = true;
                kind
            }
        };
        let mut image = None;
        for (is_bootstrap, name) in group.templates.clone() {
            let spec = self.templates.get(&(is_bootstrap, name.clone())).with_context(|| format!("{name} is lost"))?;
            image = image.or(image_of(spec).map(str::to_owned));
        }
        // Every commit that replaces machines changes their image, whose name has the version in it.
        ensure!(image != group.image, "an unplanned rollout: {id} has {image:?} already");
        let open = &group.asked[group.spent..];
        let position = open.iter().position(|asked| *asked == image);
        group.spent += 1 + position.with_context(|| format!("unplanned: {id} gets {image:?}, not one of {open:?}"))?;
        group.image = image;
        Ok(kind)
    }
}

/// The paths and values of a patch's operations under `/spec`.
fn changes_to_spec(request: &Request) -> impl Iterator<Item = (&str, &Value)> {
    let changes = items(&request.body).iter().map(|operation| (text(&operation["path"]), &operation["value"]));
    changes.filter(|(path, _)| path.starts_with("/spec"))
}

/// A line's templates are `<stem>-1`, `<stem>-2`, or in a plain manifest `<stem>`, `<stem>-2`.
fn is_same_line(one: &str, other: &str) -> bool {
    fn stems(name: &str) -> [&str; 2] {
        let numbered = name.rsplit_once('-').filter(|(_, number)| number.parse::<u32>().is_ok());
        // The number in `md-0` is the pool's.
        [name, numbered.map(|(stem, _)| stem).filter(|stem| !stem.ends_with("-md")).unwrap_or(name)]
    }
    stems(one).iter().any(|stem| stems(other).contains(stem))
}

#[cfg(test)]
mod tests {
    use plumbline_lab::Scratch;

    use super::*;

    const TEMPLATES: &str = "nutanixmachinetemplates";
    const POOLS: &str = "machinedeployments";

    fn write(verb: &str, resource: &str, name: &str, body: Value) -> Request {
        Request { verb: verb.into(), resource: resource.into(), name: name.into(), body, ..Request::default() }
    }

    fn template(name: &str, image: &str) -> Request {
        let machine = json!({"image": {"name": format!("{image}-kube-1-33")}});
        write("create", TEMPLATES, name, json!({"spec": {"template": {"spec": machine}}}))
    }

    fn set(path: &str, value: impl Into<Value>) -> Request {
        write("patch", POOLS, "aa-md-0", json!([{"op": "replace", "path": path, "value": value.into()}]))
    }

    fn repoint(name: &str) -> Request {
        set("/spec/template/spec/infrastructureRef/name", name)
    }

    /// A pool was made with `ubuntu`, a commit has asked for `new`, and that template is there.
    fn verdict(writes: &[Request]) -> Result<()> {
        let (folder, spec) = (Scratch::new()?, Spec::plain("aa"));
        let mut judge = Judge::new(&folder.join("trace"))?;
        judge.ask(&spec);
        judge.ask(&spec.image("md-0", "new"));
        let pool = json!({"spec": {"template": {"spec": {"infrastructureRef": {"name": "aa-md-0"}}}}});
        let past =
            [template("aa-md-0", "ubuntu"), write("create", POOLS, "aa-md-0", pool), template("aa-md-0-2", "new")];
        past.iter().chain(writes).try_for_each(|request| judge.hear(request).map(drop))
    }

    #[test]
    fn only_what_a_commit_asked_for_passes() {
        let delete = |resource, name| write("delete", resource, name, Value::Null);
        verdict(&[repoint("aa-md-0-2"), set("/spec/replicas", 3), delete(TEMPLATES, "aa-md-0")]).unwrap();
        let cases = [
            (vec![template("aa-md-0-3", "new")], "duplicates"),
            (vec![delete(TEMPLATES, "aa-md-0")], "still names it"),
            (vec![repoint("aa-md-0-3")], "is lost"),
            (vec![repoint("aa-md-0-2"), repoint("aa-md-0")], "unplanned"),
            (vec![template("aa-md-0-3", "other"), repoint("aa-md-0-3")], "unplanned"),
            (vec![set("/spec/template/spec/version", "v1.34.1")], "unplanned"),
            (vec![delete(POOLS, "aa-md-0")], "unplanned"),
            (vec![set("/spec/replicas", 0)], "no commit asked"),
            (vec![delete("clusters", "aa")], "no commit removed"),
            (vec![Request { resource: TEMPLATES.into(), ..set("/spec/template/spec/bootType", "uefi") }], "in place"),
        ];
        for (writes, complaint) in cases {
            let error = verdict(&writes).expect_err(complaint).to_string();
            assert!(error.contains(complaint), "{error}");
        }
    }
}
