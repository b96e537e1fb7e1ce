//! One cluster's work folder, and the commands that run in it.

use std::{
    ffi::OsString,
    fs::{DirBuilder, File},
    io::{Read as _, Write as _},
    os::unix::fs::DirBuilderExt as _,
    path::PathBuf,
    sync::atomic::Ordering,
    time::Duration,
};

use anyhow::{Context as _, bail};
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api, ResourceExt as _,
    api::{Patch, PatchParams},
};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use tokio::{fs, time::sleep};

use super::{Tofu, lock::StateLock, process::Run, read_plan};
use crate::model::{BASE_ANNOTATION, Digest, Secrets, VmBase, VmCluster, VmPlan, state_secret_name};

/// No cluster's folder has a dot in its name.
pub const PLUGINS: &str = ".plugins";
const CONFIGURATION: &str = "main.tf.json";
const PLAN: &str = "saved.tfplan";
/// Where OpenTofu leaves a state that it could not store.
const UNSTORED: &str = "errored.tfstate";
/// Holds the digest of what `init` last succeeded for.
const INITIALIZED: &str = "initialized";
const VCENTER_CA: &str = "vcenter-ca.crt";
/// For every command but `apply`.
const READ_TIMEOUT: Duration = Duration::from_secs(15 * 60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Goal {
    Converge,
    Destroy,
}

/// What the state's Secret says, without the state.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stored {
    /// Empty when there is no such Secret.
    pub uid: String,
    pub base: VmBase,
}

pub struct Planned {
    pub plan: VmPlan,
    /// The saved plan itself. `None` for a preview, which has no backend, and for a plan that does nothing.
    file: Option<Vec<u8>>,
}

impl Planned {
    pub fn is_appliable(&self) -> bool {
        self.file.is_some()
    }
}

/// While this lives, no other run uses the folder.
pub struct Folder<'a> {
    tofu: &'a Tofu,
    name: &'a str,
    cluster: &'a VmCluster,
    path: PathBuf,
    lock: File,
    /// Random, and as lasting as the folder.
    id: String,
    secrets: Secrets,
}

impl Tofu {
    /// `name` is the `secret_suffix` of the cluster's backend.
    pub async fn open<'a>(&'a self, name: &'a str, cluster: &'a VmCluster) -> anyhow::Result<Folder<'a>> {
        let path = self.root.join(name);
        for folder in [&path, &self.root.join(PLUGINS)] {
            let made = DirBuilder::new().recursive(true).mode(0o700).create(folder);
            made.with_context(|| format!("cannot create {}", folder.display()))?;
        }
        let mut lock = File::options().read(true).append(true).create(true).open(path.join("lock"))?;
        // A process that another thread is just starting holds a copy of the last lock for a moment.
        for patience in (0..20).rev() {
            match lock.try_lock() {
                Ok(()) => break,
                Err(_) if patience > 0 => sleep(Duration::from_millis(50)).await,
                Err(_) => bail!("an earlier OpenTofu run is still at work in {}", path.display()),
            }
        }
        let mut id = String::new();
        if lock.read_to_string(&mut id)? == 0 {
            id = format!("{:032x}", fastrand::u128(..));
            lock.write_all(id.as_bytes())?;
        }
        let mut secrets = Secrets::default();
        for value in cluster.login.iter().flat_map(|login| [&login.username, &login.password]) {
            secrets.add(value);
            secrets.add(&utf8_percent_encode(value, NON_ALPHANUMERIC).to_string());
        }
        Ok(Folder { tofu: self, name, cluster, path, lock, id, secrets })
    }

    fn secrets(&self) -> Api<Secret> {
        Api::namespaced(self.client.clone(), &self.kube.namespace)
    }

    pub async fn stored(&self, name: &str) -> anyhow::Result<Stored> {
        let secret = state_secret_name(name);
        let found = self.secrets().get_metadata_opt(&secret).await;
        let Some(found) = found.with_context(|| format!("cannot read the Secret {secret}"))? else {
            return Ok(Stored::default());
        };
        // Without a readable base the cluster is adopted again, which releases nothing.
        let base = found.annotations().get(BASE_ANNOTATION).and_then(|base| serde_json::from_str(base).ok());
        Ok(Stored { uid: found.uid().unwrap_or_default(), base: base.unwrap_or_default() })
    }

    /// The base lives on the state's Secret, so the two are backed up, restored and lost together.
    pub async fn store_base(&self, name: &str, base: &VmBase) -> anyhow::Result<()> {
        let patch = json!({"metadata": {"annotations": {BASE_ANNOTATION: serde_json::to_string(base)?}}});
        let written = self.secrets();
        let written =
            written.patch_metadata(&state_secret_name(name), &PatchParams::default(), &Patch::Merge(patch)).await;
        written.map(drop).context("cannot annotate the state's Secret")
    }
}

impl Folder<'_> {
    /// Plans the VMs at `targets`, or all of them. Creates the state's Secret if there is none.
    pub async fn plan(&self, goal: Goal, targets: &[String]) -> anyhow::Result<Planned> {
        let plan = self.plan_with(self.configuration(goal), goal, targets).await?;
        let is_empty = plan.changes.is_empty() && !plan.changes_outputs;
        Ok(Planned { plan, file: if is_empty { None } else { Some(fs::read(self.path.join(PLAN)).await?) } })
    }

    /// Plans a cluster that has no state, and leaves it so.
    pub async fn preview(&self, goal: Goal) -> anyhow::Result<Planned> {
        let mut configuration = self.configuration(goal);
        configuration["terraform"]["backend"] = json!({"local": {}});
        Ok(Planned { plan: self.plan_with(configuration, goal, &[]).await?, file: None })
    }

    pub async fn apply(&self, planned: Planned) -> anyhow::Result<()> {
        fs::write(self.path.join(PLAN), planned.file.context("there is no saved plan to apply")?).await?;
        let lock = self.lock_state().await?;
        self.tofu.unstored.fetch_add(1, Ordering::Relaxed);
        let limit = self.tofu.args.tofu_timeout;
        let applied = self.run(&["apply", "-no-color", "-lock=false", PLAN], limit, Some(&lock)).await;
        let stored = self.push_unstored(&lock).await;
        lock.release().await;
        stored?;
        self.tofu.unstored.fetch_sub(1, Ordering::Relaxed);
        applied.map(drop)
    }

    pub fn has_unstored_state(&self) -> bool {
        self.path.join(UNSTORED).exists()
    }

    /// Stores the state that an earlier apply could not. Nothing may be planned while one is left.
    pub async fn recover_state(&self) -> anyhow::Result<()> {
        if !self.has_unstored_state() {
            return Ok(());
        }
        self.prepare(&self.configuration(Goal::Converge)).await?;
        let lock = self.lock_state().await?;
        let stored = self.push_unstored(&lock).await;
        lock.release().await;
        stored
    }

    async fn lock_state(&self) -> anyhow::Result<StateLock> {
        StateLock::take(Api::namespaced(self.tofu.client.clone(), &self.tofu.kube.namespace), self.name, &self.id).await
    }

    /// OpenTofu refuses the push if the stored state has moved on since.
    async fn push_unstored(&self, lock: &StateLock) -> anyhow::Result<()> {
        let file = self.path.join(UNSTORED);
        if file.exists() {
            let pushed = self.run(&["state", "push", "-no-color", "-lock=false", UNSTORED], READ_TIMEOUT, Some(lock));
            pushed.await.with_context(|| format!("the newest state is not stored yet; keep {}", file.display()))?;
            fs::remove_file(file).await?;
        }
        Ok(())
    }

    fn configuration(&self, goal: Goal) -> Value {
        let whole = &self.cluster.configuration;
        match goal {
            Goal::Converge => whole.clone(),
            // Without the data sources, so that a template that is gone by now does not stand in the way.
            Goal::Destroy => json!({"terraform": whole["terraform"], "provider": whole["provider"]}),
        }
    }

    async fn plan_with(&self, configuration: Value, goal: Goal, targets: &[String]) -> anyhow::Result<VmPlan> {
        self.prepare(&configuration).await?;
        let targets: Vec<_> = targets.iter().map(|address| format!("-target={address}")).collect();
        let mut arguments = vec!["plan", "-no-color", "-lock=false", "-out", PLAN];
        arguments.extend((goal == Goal::Destroy).then_some("-destroy"));
        arguments.extend(targets.iter().map(String::as_str));
        if let Err(error) = self.run(&arguments, READ_TIMEOUT, None).await {
            // The providers may be what is wrong.
            fs::write(self.path.join(INITIALIZED), "").await?;
            return Err(error);
        }
        read_plan(&self.run(&["show", "-no-color", "-json", PLAN], READ_TIMEOUT, None).await?)
    }

    /// Writes the files, and runs `init` if the backend or the providers differ from last time.
    async fn prepare(&self, configuration: &Value) -> anyhow::Result<()> {
        fs::write(self.path.join(CONFIGURATION), serde_json::to_vec_pretty(configuration)?).await?;
        if let Some(ca) = self.cluster.login.as_ref().and_then(|login| login.ca.as_ref()) {
            fs::write(self.path.join(VCENTER_CA), ca).await?;
        }
        let plugins = self.tofu.args.tofu_plugin_dir.as_ref().map(|dir| format!("-plugin-dir={}", dir.display()));
        let wanted = Digest::of(&(&configuration["terraform"], &plugins, self.tofu.environment()?));
        let marker = self.path.join(INITIALIZED);
        if fs::read_to_string(&marker).await.is_ok_and(|done| done == wanted.to_string()) {
            return Ok(());
        }
        fs::write(&marker, "").await?;
        let mut arguments = vec!["init", "-no-color", "-reconfigure", "-upgrade"];
        arguments.extend(plugins.as_deref());
        self.run(&arguments, READ_TIMEOUT, None).await.map_err(|error| {
            match error.to_string().contains("provider") {
                true => error.context("cannot get the provider vmware/vsphere from its registry or --tofu-plugin-dir"),
                false => error,
            }
        })?;
        Ok(fs::write(marker, wanted.to_string()).await?)
    }

    async fn run(&self, arguments: &[&str], limit: Duration, lock: Option<&StateLock>) -> anyhow::Result<Vec<u8>> {
        anyhow::ensure!(!self.tofu.stop.is_cancelled(), "plumbline is stopping");
        let mut environment = self.tofu.environment()?;
        if let (Some(login), ["plan" | "apply", ..]) = (&self.cluster.login, arguments) {
            let mut set = |name: &str, value: OsString| environment.push((name.into(), value));
            set("VSPHERE_SERVER", (&login.server).into());
            set("VSPHERE_USER", (&login.username).into());
            set("VSPHERE_PASSWORD", (&login.password).into());
            set("VSPHERE_ALLOW_UNVERIFIED_SSL", login.insecure.to_string().into());
            if login.ca.is_some() {
                set("SSL_CERT_FILE", self.path.join(VCENTER_CA).into());
            }
        }
        let stop = async {
            tokio::select! {
                () = self.tofu.stop.cancelled() => "plumbline is stopping".to_owned(),
                () = sleep(limit) => format!("it took more than {}s", limit.as_secs()),
                Some(reason) = async { Some(lock?.keep().await) } => reason,
            }
        };
        let (program, folder) = (&self.tofu.args.tofu, &self.path);
        Run { program, folder, environment, folder_lock: &self.lock, secrets: &self.secrets }
            .output(arguments, stop)
            .await
    }
}
