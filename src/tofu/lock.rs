//! The lock on a cluster's state.
//!
//! OpenTofu's own lock never expires, and does not tell whether its holder lives. So plumbline takes the same Lease
//! itself, keeps renewing it, and runs `tofu -lock=false`. To a person's `tofu` it is an ordinary lock, and theirs is
//! never broken.

use std::time::Duration;

use anyhow::{Context as _, bail};
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
    jiff::{SignedDuration, Timestamp},
};
use kube::{Api, ResourceExt as _, api::PostParams};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

use crate::model::state_secret_name;

const LOCK_INFO: &str = "app.terraform.io/lock-info";
const HOLDER_PREFIX: &str = "plumbline-";
const RENEW_EVERY: Duration = Duration::from_secs(10);
/// A holder that cannot renew for this long interrupts its run, and kills it `process::GRACE` later.
const GIVE_UP_AFTER: Duration = Duration::from_secs(60);
/// Longer than both together, with a minute for clocks that differ.
const EXPIRES_AFTER: SignedDuration = SignedDuration::from_secs(210);

pub struct StateLock {
    leases: Api<Lease>,
    name: String,
    holder: String,
}

impl StateLock {
    /// `folder_id` names a work folder that the caller has locked, so an earlier run under that id has ended.
    pub async fn take(leases: Api<Lease>, cluster: &str, folder_id: &str) -> anyhow::Result<Self> {
        let name = format!("lock-{}", state_secret_name(cluster));
        let holder = format!("{HOLDER_PREFIX}{folder_id}");
        let now = Timestamp::now();
        let mut lease = leases.get_opt(&name).await.context("cannot read the state's lock")?.unwrap_or_default();
        if let Some(dead) = dead_holder(&lease, &holder, now)? {
            tracing::warn!(cluster, holder = dead, "taking over the state lock of a run that was killed");
        }
        let info =
            json!({"ID": holder, "Operation": "OperationTypeApply", "Who": "plumbline", "Created": MicroTime(now)});
        lease.metadata.name = Some(name.clone());
        lease.labels_mut().insert("tfstate".into(), "true".into());
        lease.annotations_mut().insert(LOCK_INFO.into(), info.to_string());
        let (holder_identity, renew_time) = (Some(holder.clone()), Some(MicroTime(now)));
        lease.spec = Some(LeaseSpec { holder_identity, renew_time, ..LeaseSpec::default() });
        let written = match lease.metadata.resource_version {
            Some(_) => leases.replace(&name, &PostParams::default(), &lease).await,
            None => leases.create(&PostParams::default(), &lease).await,
        };
        written.context("cannot lock the state")?;
        Ok(Self { leases, name, holder })
    }

    /// Renews the lock, and returns, with the reason, only when it can no longer be relied on.
    pub async fn keep(&self) -> String {
        let mut renewed = Instant::now();
        while renewed.elapsed() < GIVE_UP_AFTER {
            sleep(RENEW_EVERY).await;
            let attempt = Instant::now();
            let renewal =
                |lease: &mut Lease| lease.spec.get_or_insert_default().renew_time = Some(MicroTime(Timestamp::now()));
            match timeout(RENEW_EVERY, self.change(renewal)).await {
                Ok(Ok(true)) => renewed = attempt,
                Ok(Ok(false)) => return "someone took away the state's lock".into(),
                Ok(Err(_)) | Err(_) => {}
            }
        }
        "the state's lock could not be renewed".into()
    }

    pub async fn release(self) {
        let free = self.change(|lease| {
            lease.annotations_mut().remove(LOCK_INFO);
            lease.spec = None;
        });
        if !matches!(timeout(RENEW_EVERY, free).await, Ok(Ok(_))) {
            tracing::warn!(lease = self.name, "cannot release the state lock; it will expire");
        }
    }

    /// Returns false, and changes nothing, if the Lease is no longer ours.
    async fn change(&self, edit: impl FnOnce(&mut Lease)) -> kube::Result<bool> {
        let mut lease = self.leases.get_opt(&self.name).await?.unwrap_or_default();
        if holder_of(&lease) != Some(&self.holder) {
            return Ok(false);
        }
        edit(&mut lease);
        self.leases.replace(&self.name, &PostParams::default(), &lease).await?;
        Ok(true)
    }
}

fn holder_of(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref()
}

/// `None` when the lock is free, and an error when its holder may be alive.
fn dead_holder<'a>(lease: &'a Lease, us: &str, now: Timestamp) -> anyhow::Result<Option<&'a str>> {
    let Some(holder) = holder_of(lease) else { return Ok(None) };
    if !holder.starts_with(HOLDER_PREFIX) {
        let info: Option<Value> = lease.annotations().get(LOCK_INFO).and_then(|info| serde_json::from_str(info).ok());
        let who = info.as_ref().and_then(|info| info["Who"].as_str()).unwrap_or("someone else");
        bail!("the state is locked by {who}; if that run has ended, free it with `tofu force-unlock {holder}`");
    }
    let renewed = lease.spec.as_ref().and_then(|spec| spec.renew_time.as_ref());
    if holder != us && renewed.is_some_and(|time| now.duration_since(time.0) < EXPIRES_AFTER) {
        bail!("the state is locked by another plumbline, until {EXPIRES_AFTER:#} after its last sign of life");
    }
    Ok(Some(holder))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_lock_whose_holder_is_known_to_be_dead_is_taken() {
        let now = Timestamp::now();
        let judge = |holder: Option<&str>, age: i64| {
            let renewed = MicroTime(now - SignedDuration::from_secs(age));
            let lease = json!({"metadata": {}, "spec": {"holderIdentity": holder, "renewTime": renewed}});
            dead_holder(&serde_json::from_value(lease).unwrap(), "plumbline-us", now).map(|dead| dead.is_some()).ok()
        };
        assert_eq!(judge(None, 0), Some(false));
        assert_eq!(judge(Some("plumbline-us"), 0), Some(true));
        assert_eq!(judge(Some("plumbline-other"), 200), None);
        assert_eq!(judge(Some("plumbline-other"), 220), Some(true));
        assert_eq!(judge(Some("a-person"), 1_000_000), None);
    }

    #[test]
    fn a_holder_has_stopped_before_its_lock_expires() {
        assert!(GIVE_UP_AFTER + 2 * RENEW_EVERY + crate::tofu::process::GRACE < EXPIRES_AFTER.unsigned_abs());
    }
}
