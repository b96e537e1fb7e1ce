//! Follows the `Infrastructure` of each HyperShift guest, through the guest's kubeconfig Secret. A guest comes after
//! the management cluster's own objects, so one that is unreachable fails its cluster's status and stops no change.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use base64::{Engine as _, engine::general_purpose::STANDARD};
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::Value;
use tokio::sync::mpsc;
use tokio::task::AbortHandle;
use tokio::time::{Instant, timeout};

use super::pass::{Decided, Next, Work};
use super::queue::Priority;
use super::{Engine, Event, Purpose};
use crate::diff::guarded_patch;
use crate::kinds::{self, HYPERSHIFT};
use crate::live::{Api, ApiError, Update};
use crate::model::{ClusterSyncStatus, Digest, Input, ObjectKey, ObjectType, Step, UnitId};
use crate::plan::{self, GuestState, Standing, Topic, View, with_derived};
use crate::render::infrastructure::{self, INFRASTRUCTURE_API_VERSION, INFRASTRUCTURE_KIND, INFRASTRUCTURE_NAME};

const COLLECTION: &str = "/apis/config.openshift.io/v1/infrastructures";
const OPERATORS_POLICY: &str = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies/infra";
/// A cluster's status waits this long for its guest's first answer.
const PATIENCE: Duration = Duration::from_secs(10);

const RETRY_PAUSE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Guests(HashMap<Arc<UnitId>, Guest>);

struct Guest {
    /// Of the Secret that it is reached with.
    access: Digest,
    watch: AbortHandle,
    api: Option<Api>,
    /// `None` until the first answer.
    seen: Option<Result<GuestState, String>>,
    /// Of the derived object that it was last equal to.
    in_sync_with: Option<Digest>,
    is_writing: bool,
    /// The version that the last write left, until the watch has caught up with it.
    written: Option<u64>,
    /// Why this derived object could not be written, and when to try again.
    refused: Option<(Digest, String, Instant)>,
}

impl Drop for Guest {
    fn drop(&mut self) {
        self.watch.abort();
    }
}

impl Guests {
    pub fn is_idle(&self) -> bool {
        self.0.values().all(|guest| guest.seen.is_some() && !guest.is_writing)
    }
}

pub(super) struct GuestNews {
    unit: Arc<UnitId>,
    access: Digest,
    report: Report,
}

enum Report {
    Seen(Option<Api>, Result<GuestState, String>),
    /// With the state afterwards, and whether it was this write that led to it.
    Written(Box<(Decided, Step)>, Digest, Result<(GuestState, bool), ApiError>),
}

/// Where a cluster's guest stands in a pass.
enum Sight {
    /// It has no guest yet, or no more.
    None,
    Pending,
    Failed(String),
    Seen {
        derived: Value,
        state: GuestState,
    },
}

impl Engine<'_> {
    /// Adds the guest to a pass that has nothing to send to the management cluster.
    pub(super) fn with_guest(&mut self, unit: &Arc<UnitId>, next: Next, topics: &mut Vec<Topic>) -> Next {
        let (mut decided, status) = match next {
            Next::Planned(decided, Work::Record(status)) if status.provider == "hypershift" => (decided, status),
            other => return other,
        };
        match self.sight(unit, &decided.situation.standing, &status, topics) {
            Sight::None => {
                self.guests.0.remove(unit);
                return Next::Planned(decided, Work::Record(status));
            }
            Sight::Pending => return Next::Wait,
            Sight::Failed(why) => decided.plan.errors.push(format!("cannot read the guest's Infrastructure: {why}")),
            Sight::Seen { derived, state } => {
                if self.compare_guest(unit, derived, &state, &mut decided) {
                    return Next::Wait;
                }
            }
        }
        let setback = self.units.get(unit).and_then(|state| state.pause()).filter(|setback| !setback.is_rehearsal);
        let failure = setback.map(|setback| setback.message.as_str());
        let Decided { situation, admission, plan, commit } = &*decided;
        let assessed = self.with_circumstances(unit, &self.policy(unit), |given| {
            plan::assess(situation, admission, plan, given, commit, failure)
        });
        let status = ClusterSyncStatus { provider: status.provider, labels: status.labels, ..assessed };
        Next::Planned(decided, Work::Record(Box::new(status)))
    }

    fn sight(
        &mut self,
        unit: &Arc<UnitId>,
        standing: &Standing,
        status: &ClusterSyncStatus,
        topics: &mut Vec<Topic>,
    ) -> Sight {
        let view = View::new(&self.cache.world);
        let live = |kind| view.find(&ObjectKey::new(HYPERSHIFT, kind, unit.namespace(), &unit.name()));
        let hosted = ["HostedCluster", "HostedControlPlane"].into_iter().find_map(live).map(|object| object.value());
        let Some(hosted) = hosted.filter(|_| matches!(standing, Standing::Existing | Standing::Paused(_))) else {
            return Sight::None;
        };
        // A new guest has its kubeconfig some minutes before it answers.
        let is_starting =
            status.settling && kinds::condition(&hosted, "Available").is_some_and(|c| c["status"] == "False");
        let Some(derived) = infrastructure::derive(&hosted).filter(|_| !is_starting) else { return Sight::None };

        let (secret_type, access) = (ObjectType::new("v1", "Secret"), kinds::GuestAccess::of(&hosted));
        let key = secret_type.key(unit.namespace(), &access.secret);
        topics.push(Topic::input(&key));
        topics.sort_unstable();
        self.cache.want_input(&secret_type, &key);
        let kubeconfig = match self.cache.input(&key) {
            Some(Ok(Input::Present(secret))) => secret["data"][&access.key].as_str().unwrap_or_default().to_owned(),
            Some(Ok(Input::Absent)) if access.is_published => return Sight::Failed(format!("{key} does not exist")),
            Some(Ok(Input::Absent)) => return Sight::None,
            Some(Err(error)) => return Sight::Failed(error.clone()),
            _ => return Sight::Pending,
        };
        if self.guests.0.get(unit).is_none_or(|guest| guest.access != Digest::of(&kubeconfig)) {
            self.follow_guest(unit, kubeconfig);
        }
        match self.guests.0.get(unit).filter(|guest| !guest.is_writing).and_then(|guest| guest.seen.clone()) {
            None => Sight::Pending,
            Some(Err(why)) => Sight::Failed(why),
            Some(Ok(state)) => Sight::Seen { derived, state },
        }
    }

    /// Returns whether a write has started.
    fn compare_guest(&mut self, unit: &Arc<UnitId>, derived: Value, state: &GuestState, decided: &mut Decided) -> bool {
        let (may_write, retries) = (self.purpose != Purpose::Plan, self.is_daemon());
        let Some(guest) = self.guests.0.get_mut(unit) else { return false };
        let digest = Digest::of(&derived);
        let changes = state.changes(&derived, guest.in_sync_with == Some(digest));
        if changes.is_empty() {
            guest.in_sync_with = Some(digest);
        }
        let step = state.propose(&derived, changes, &decided.admission, &mut decided.situation, &mut decided.plan);
        let Some((step, api)) = step.zip(guest.api.clone()).filter(|_| may_write) else { return false };
        if let Some((refused, why, retry_at)) = &guest.refused
            && *refused == digest
            && (!retries || Instant::now() < *retry_at)
        {
            decided.plan.errors.push(format!("cannot write the guest's Infrastructure: {why}"));
            self.units.entry(unit.clone()).or_default().recheck_at = retries.then_some(*retry_at);
            return false;
        }
        guest.is_writing = true;
        let (unit, access, live) = (unit.clone(), guest.access, state.live.clone());
        self.count_drift(&unit, &decided.situation);
        let what = Box::new((decided.clone(), step));
        self.spawn(async move {
            let report = Report::Written(what, digest, write(&api, live, &derived).await);
            Event::Guest(Box::new(GuestNews { unit, access, report }))
        });
        true
    }

    fn follow_guest(&mut self, unit: &Arc<UnitId>, kubeconfig: String) {
        let object_type = ObjectType::new(INFRASTRUCTURE_API_VERSION, INFRASTRUCTURE_KIND);
        let mut follower = self.cache.follower(&object_type, COLLECTION.into(), Some);
        follower.selector = format!("fieldSelector=metadata.name%3D{INFRASTRUCTURE_NAME}");
        let (access, sender, about) = (Digest::of(&kubeconfig), self.sender.clone(), unit.clone());
        let tell = move |api, seen| {
            let news = GuestNews { unit: about.clone(), access, report: Report::Seen(api, seen) };
            _ = sender.send(Event::Guest(Box::new(news)));
        };
        let watch = self.tasks.spawn(async move {
            let api = match connect(&follower.api, &kubeconfig).await {
                Ok(api) => api,
                Err(why) => return tell(None, Err(format!("its kubeconfig {why}"))),
            };
            follower.api = api.clone();
            let (updates, mut heard) = mpsc::unbounded_channel();
            let listen = async {
                let mut patience = PATIENCE;
                loop {
                    let seen = match timeout(patience, next_state(&api, &mut heard)).await {
                        Ok(Some(seen)) => seen.map_err(|error| error.message),
                        Ok(None) => return,
                        Err(_) => Err(format!("no answer within {}s", PATIENCE.as_secs())),
                    };
                    tell(Some(api.clone()), seen);
                    patience = Duration::MAX;
                }
            };
            tokio::join!(follower.run(move |update| _ = updates.send(update)), listen);
        });
        self.guests.0.insert(
            unit.clone(),
            Guest {
                access,
                watch,
                api: None,
                seen: None,
                in_sync_with: None,
                is_writing: false,
                written: None,
                refused: None,
            },
        );
    }

    pub(super) fn guest_news(&mut self, GuestNews { unit, access, report }: GuestNews) {
        let Some(guest) = self.guests.0.get_mut(&unit).filter(|guest| guest.access == access) else { return };
        match report {
            Report::Seen(_, Ok(state)) if version(&state).is_some() && version(&state) < guest.written => return,
            Report::Seen(api, seen) => {
                (guest.api, guest.written) = (api, None);
                if guest.seen.replace(seen.clone()) == Some(seen) {
                    return;
                }
            }
            Report::Written(_, digest, Err(error)) => {
                (guest.is_writing, guest.refused) =
                    (false, Some((digest, error.message, Instant::now() + RETRY_PAUSE)));
            }
            Report::Written(what, _, Ok((state, was_written))) => {
                guest.is_writing = false;
                // The watch may have told of a later edit already.
                if guest.seen.iter().flatten().all(|seen| version(seen) <= version(&state)) || state.live.is_none() {
                    (guest.written, guest.seen) = (version(&state), Some(Ok(state)));
                }
                if was_written {
                    self.wrote(&unit, &what.0, std::slice::from_ref(&what.1));
                }
            }
        }
        self.wake(&unit, Priority::Normal);
    }
}

fn version(state: &GuestState) -> Option<u64> {
    state.live.as_ref()?["metadata"]["resourceVersion"].as_str()?.parse().ok()
}

/// Whoever can write the Secret must not get to run a command, or to send a file, from plumbline's machine.
async fn connect(management: &Api, encoded: &str) -> Result<Api, String> {
    let text = STANDARD.decode(encoded).ok().and_then(|bytes| String::from_utf8(bytes).ok());
    // The parser's own message would quote keys.
    let kubeconfig = text.and_then(|text| Kubeconfig::from_yaml(&text).ok()).ok_or("cannot be parsed")?;
    let users = kubeconfig.auth_infos.iter().filter_map(|named| named.auth_info.as_ref()).flat_map(|user| {
        [
            ("exec", user.exec.is_some()),
            ("auth-provider", user.auth_provider.is_some()),
            ("tokenFile", user.token_file.is_some()),
            ("client-certificate", user.client_certificate.is_some()),
            ("client-key", user.client_key.is_some()),
        ]
    });
    let clusters = kubeconfig.clusters.iter().filter_map(|named| named.cluster.as_ref());
    let mut fields =
        users.chain(clusters.map(|cluster| ("certificate-authority", cluster.certificate_authority.is_some())));
    if let Some((field, _)) = fields.find(|(_, is_set)| *is_set) {
        return Err(format!("has {field}, and may name neither a command nor a file"));
    }
    let config = kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await;
    let config = config.map_err(|error| format!("is incomplete: {error}"))?;
    management.elsewhere(config).map_err(|error| format!("is unusable: {error}"))
}

/// `None` when the follower has ended.
async fn next_state(
    api: &Api,
    heard: &mut mpsc::UnboundedReceiver<Update<Value>>,
) -> Option<Result<GuestState, ApiError>> {
    let live = loop {
        match heard.recv().await? {
            Update::Listing { .. } => {}
            Update::Listed { mut objects, .. } => break objects.pop(),
            Update::Changed(object) => break Some(object),
            Update::Gone(_) => break None,
            Update::Failed(error) => return Some(Err(error)),
        }
    };
    Some(is_guarded(api).await.map(|is_guarded| GuestState { live, is_guarded }))
}

async fn is_guarded(api: &Api) -> Result<bool, ApiError> {
    Ok(api.get::<Value>(OPERATORS_POLICY).await?.is_some())
}

async fn write(api: &Api, live: Option<Value>, derived: &Value) -> Result<(GuestState, bool), ApiError> {
    if is_guarded(api).await? {
        return Ok((GuestState { live, is_guarded: true }, false));
    }
    match write_parts(api, live, derived).await {
        // Someone else was first.
        Err(error) if error.code == 409 => {
            let live = api.get(&format!("{COLLECTION}/{INFRASTRUCTURE_NAME}")).await?;
            Ok((GuestState { live, is_guarded: false }, false))
        }
        written => Ok((written?, true)),
    }
}

/// The spec and then the status, which is a subresource. Each write is guarded by the version before it.
async fn write_parts(api: &Api, live: Option<Value>, derived: &Value) -> Result<GuestState, ApiError> {
    let mut live = match live {
        Some(live) => live,
        None => api.create(COLLECTION, derived, false).await?,
    };
    for (part, subresource) in [("spec", ""), ("status", "/status")] {
        let patch = guarded_patch(&live, &with_derived(&live, derived, part));
        if !patch.is_empty() {
            live = api.patch(&format!("{COLLECTION}/{INFRASTRUCTURE_NAME}{subresource}"), &patch.into(), false).await?;
        }
    }
    let state = GuestState { live: Some(live), is_guarded: false };
    match state.changes(derived, false).first() {
        Some(change) => Err(ApiError { code: 0, message: format!("the guest does not keep {}", change.path) }),
        None => Ok(state),
    }
}
