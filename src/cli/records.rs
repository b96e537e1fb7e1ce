//! The records as people read and write them: with their own credentials, so that RBAC decides who may.

use anyhow::{Context as _, anyhow, bail};
use futures::{Stream, StreamExt as _, stream};
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::{
    Api, Client,
    api::{GetParams, ListParams, Patch, PatchParams, PostParams, WatchEvent, WatchParams},
    core::Request,
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{
    live::KubeArgs,
    model::{
        API_VERSION, CLUSTER_SYNC, ClusterSyncSpec, ClusterSyncStatus, FIELD_MANAGER, FLEET_SYNC, FleetSyncSpec,
        FleetSyncStatus, INSTANCE_LABEL, Labels, UnitId,
    },
    report::{records::plural, style},
};

const PAGE: u32 = 1000;
const CONCURRENT_WRITES: usize = 32;

#[derive(Clone, Deserialize)]
pub struct Record<Spec, Status> {
    pub metadata: Metadata,
    #[serde(default)]
    pub spec: Spec,
    #[serde(default)]
    pub status: Status,
}

pub type ClusterRecord = Record<ClusterSyncSpec, ClusterSyncStatus>;
pub type FleetRecord = Record<FleetSyncSpec, FleetSyncStatus>;

/// Of an object or a list. It leaves out `managedFields`, which is most of a record.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub labels: Labels,
    pub resource_version: String,
    r#continue: String,
}

#[derive(Deserialize)]
pub struct List<T> {
    pub metadata: Metadata,
    pub items: Vec<T>,
}

impl ClusterRecord {
    pub fn unit(&self) -> UnitId {
        self.spec.cluster.unit()
    }
}

pub struct Records {
    client: Client,
    pub namespace: String,
    pub instance: String,
}

impl Records {
    pub async fn connect(kube: &KubeArgs) -> anyhow::Result<Self> {
        Ok(Self { client: kube.client().await?, namespace: kube.namespace.clone(), instance: kube.instance.clone() })
    }

    /// The name that the API server knows the caller by.
    pub async fn user(&self) -> anyhow::Result<String> {
        let reviews = Api::<SelfSubjectReview>::all(self.client.clone());
        let review = reviews.create(&PostParams::default(), &SelfSubjectReview::default()).await.map_err(explain);
        let status = review.context("cannot ask the API server who you are")?.status;
        status.and_then(|status| status.user_info?.username).context("the API server does not say who you are")
    }

    /// This instance's ClusterSyncs: clusters by namespace and name, then shared manifests.
    pub async fn list(&self) -> anyhow::Result<List<ClusterRecord>> {
        let ours = ListParams::default().labels(&self.ours());
        let mut list = list(&self.client, &self.request(CLUSTER_SYNC), ours).await.map_err(explain_records)?;
        list.items.sort_by_cached_key(ClusterRecord::unit);
        Ok(list)
    }

    /// By `NAME` or `NAMESPACE/NAME`, whichever instance has it; from then on, that instance is the one meant.
    pub async fn find(&mut self, wanted: &str) -> anyhow::Result<ClusterRecord> {
        let (namespace, name) = split_name(wanted);
        let mut found = match (namespace, name.split_once(':')) {
            (Some(namespace), None) => {
                Vec::from_iter(self.cluster(&UnitId::cluster(namespace, name).record_name()).await?)
            }
            (_, shared) => self.named(shared.map_or(name, |(_, name)| name)).await?,
        };
        found.retain(|record| {
            let unit = record.unit();
            unit.name() == name && namespace.is_none_or(|namespace| namespace == unit.namespace())
        });
        let record = only(found, wanted, |record| record.unit().to_string())?;
        let record =
            record.with_context(|| format!("no cluster {wanted} has a record in namespace {}", self.namespace))?;
        if let Some(instance) = record.metadata.labels.get(INSTANCE_LABEL) {
            self.instance.clone_from(instance);
        }
        Ok(record)
    }

    async fn named(&self, name: &str) -> anyhow::Result<Vec<ClusterRecord>> {
        let request = self.request(CLUSTER_SYNC);
        let found = match list(&self.client, &request, field_is("spec.cluster.name", name)).await {
            // Before Kubernetes 1.31, a CRD has no selectable fields.
            Err(error) if has_code(&error, 400) => list(&self.client, &request, ListParams::default()).await,
            found => found,
        };
        Ok(found.map_err(explain_records)?.items)
    }

    pub async fn cluster(&self, record_name: &str) -> anyhow::Result<Option<ClusterRecord>> {
        get(&self.client, &self.request(CLUSTER_SYNC), record_name).await
    }

    /// `None` until the instance has run.
    pub async fn fleet(&self) -> anyhow::Result<Option<FleetRecord>> {
        get(&self.client, &self.request(FLEET_SYNC), &self.instance).await
    }

    /// A JSON merge patch.
    pub async fn merge(&self, kind: &str, name: &str, patch: Value) -> kube::Result<()> {
        let options = PatchParams { field_manager: Some(format!("{FIELD_MANAGER}-cli")), ..PatchParams::default() };
        let request = self.request(kind).patch(name, &options, &Patch::Merge(patch));
        self.client.request_text(request.map_err(kube::Error::BuildRequest)?).await.map(drop)
    }

    /// Changes to this instance's ClusterSyncs after `version`, or to the one that is named.
    pub async fn watch_clusters(&self, name: Option<&str>, version: &str) -> anyhow::Result<Watch<ClusterRecord>> {
        let mut options = WatchParams::default().labels(&self.ours());
        options.field_selector = name.map(|name| format!("metadata.name={name}"));
        self.watch(CLUSTER_SYNC, options, version).await
    }

    pub async fn watch_fleet(&self) -> anyhow::Result<Watch<FleetRecord>> {
        self.watch(FLEET_SYNC, WatchParams::default().fields(&format!("metadata.name={}", self.instance)), "").await
    }

    async fn watch<T>(&self, kind: &str, options: WatchParams, version: &str) -> anyhow::Result<Watch<T>>
    where
        T: Clone + DeserializeOwned + 'static,
    {
        let events = self.client.request_events(self.request(kind).watch(&options, version)?).await.map_err(explain)?;
        Ok(Box::pin(events.map(|event| event.map_err(explain))))
    }

    fn ours(&self) -> String {
        format!("{INSTANCE_LABEL}={}", self.instance)
    }

    fn request(&self, kind: &str) -> Request {
        Request::new(format!("/apis/{API_VERSION}/namespaces/{}/{}", self.namespace, plural(kind)))
    }
}

pub type Watch<T> = std::pin::Pin<Box<dyn Stream<Item = anyhow::Result<WatchEvent<T>>>>>;

/// Writes to many records at once, and gives each one's result in order: one refusal stops no other.
pub async fn for_each<'a, Write: Future<Output = anyhow::Result<()>>>(
    records: &'a [ClusterRecord],
    write: impl FnMut(&'a ClusterRecord) -> Write,
) -> Vec<(&'a ClusterRecord, anyhow::Result<()>)> {
    let results: Vec<_> = stream::iter(records).map(write).buffered(CONCURRENT_WRITES).collect().await;
    records.iter().zip(results).collect()
}

/// Fails if any write did, naming the first few.
pub fn all_succeeded(results: &[(&ClusterRecord, anyhow::Result<()>)]) -> anyhow::Result<()> {
    const SHOWN: usize = 10;
    let failed = results.iter().filter_map(|(record, result)| Some((record.unit(), result.as_ref().err()?)));
    match failed.map(|(unit, error)| format!("{unit}: {error:#}")).collect::<Vec<_>>().as_slice() {
        [] => Ok(()),
        [only] => bail!("{only}"),
        many => {
            bail!("{} failed:\n{}", style::count(many.len(), "write"), many.get(..SHOWN).unwrap_or(many).join("\n"))
        }
    }
}

async fn list<T: DeserializeOwned>(client: &Client, of: &Request, options: ListParams) -> kube::Result<List<T>> {
    let mut options = options.limit(PAGE);
    let mut items = Vec::new();
    loop {
        let page: List<T> = client.request(of.list(&options).map_err(kube::Error::BuildRequest)?).await?;
        items.extend(page.items);
        if page.metadata.r#continue.is_empty() {
            return Ok(List { metadata: page.metadata, items });
        }
        options.continue_token = Some(page.metadata.r#continue);
    }
}

/// `None` too for a name that no custom resource can have.
pub async fn get<T: DeserializeOwned>(client: &Client, of: &Request, name: &str) -> anyhow::Result<Option<T>> {
    if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte)) {
        return Ok(None);
    }
    match client.request(of.get(name, &GetParams::default())?).await {
        Err(error) if has_code(&error, 404) => Ok(None),
        found => found.map(Some).map_err(explain),
    }
}

pub fn field_is(field: &str, value: &str) -> ListParams {
    let value = value.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
    ListParams::default().fields(&format!("{field}={value}"))
}

/// `NAME` or `NAMESPACE/NAME`.
pub fn split_name(name: &str) -> (Option<&str>, &str) {
    name.split_once('/').map_or((None, name), |(namespace, name)| (Some(namespace), name))
}

/// What a name means, unless it could mean several.
pub fn only<T>(mut found: Vec<T>, name: &str, full_name: impl Fn(&T) -> String) -> anyhow::Result<Option<T>> {
    if found.len() > 1 {
        bail!("{name} is ambiguous: give one of {}", found.iter().map(full_name).collect::<Vec<_>>().join(", "));
    }
    Ok(found.pop())
}

pub fn has_code(error: &kube::Error, code: u16) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == code)
}

/// The server's own sentence, without the dump of its answer that kube adds.
pub fn explain(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) => anyhow!("{}", status.message),
        kube::Error::Service(cause) => {
            anyhow!("cannot reach the API server: {}", anyhow::Error::from_boxed(cause).root_cause())
        }
        other => anyhow!("{other}"),
    }
}

fn explain_records(error: kube::Error) -> anyhow::Error {
    if has_code(&error, 404) {
        return anyhow!("this cluster lacks plumbline's CRDs: `plumbline crds | kubectl apply -f -` installs them");
    }
    explain(error)
}
