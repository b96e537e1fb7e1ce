//! `POST /hooks/git`. A verified request means "fetch now" and nothing else: its body is hashed and never read.

use std::{
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Context as _;
use axum::{
    Router,
    body::{Body, HttpBody as _},
    extract::State,
    http::{HeaderMap, StatusCode},
    routing::post,
};
use base64::{Engine as _, engine::general_purpose::STANDARD};
use hmac::{Hmac, KeyInit as _, Mac as _};
use http_body_util::BodyExt as _;
use parking_lot::Mutex;
use sha2::Sha256;

use crate::source::read_secret;

/// The most that GitHub sends.
const MAX_BODY: u64 = 25 << 20;
const BURST: u32 = 100;
/// After a burst, one request in this time.
const PACE: Duration = Duration::from_millis(50);

type Answer = (StatusCode, &'static str);
const TOO_LARGE: Answer = (StatusCode::PAYLOAD_TOO_LARGE, "the body is larger than 25 MiB\n");
const UNVERIFIED: Answer = (StatusCode::UNAUTHORIZED, "the signature or token is missing or wrong\n");
const TOO_MANY: Answer = (StatusCode::TOO_MANY_REQUESTS, "too many requests\n");

struct Hooks {
    secret_file: PathBuf,
    wake: Box<dyn Fn() + Send + Sync>,
    /// Two budgets, so that nobody without the secret can use up that of the git host.
    verified: Mutex<Budget>,
    refused: Mutex<Budget>,
    /// Held while a wake is owed for verified requests that came too fast.
    owed: Arc<tokio::sync::Mutex<()>>,
    warned: Mutex<Option<Instant>>,
}

/// Fails if the file holds no secret. It is read again for every request. `wake` must not block.
pub fn router(secret_file: PathBuf, wake: impl Fn() + Send + Sync + 'static) -> anyhow::Result<Router> {
    let (verified, refused) = (Mutex::new(Budget::new()), Mutex::new(Budget::new()));
    let (owed, warned) = Default::default();
    let hooks = Hooks { secret_file, wake: Box::new(wake), verified, refused, owed, warned };
    hooks.secret()?;
    Ok(Router::new().route("/hooks/git", post(receive)).with_state(Arc::new(hooks)))
}

async fn receive(State(hooks): State<Arc<Hooks>>, headers: HeaderMap, body: Body) -> Answer {
    if let Err(refusal) = hooks.verify(&headers, body).await {
        hooks.warn(format_args!("refused a push hook: {}", refusal.1.trim_end()));
        return if hooks.refused.lock().take(Instant::now()) { refusal } else { TOO_MANY };
    }
    if hooks.verified.lock().take(Instant::now()) {
        (hooks.wake)();
        return (StatusCode::ACCEPTED, "fetching\n");
    }
    // The last push of a flood must not have to wait for the next poll.
    if let Ok(owed) = hooks.owed.clone().try_lock_owned() {
        tokio::spawn(async move {
            tokio::time::sleep(PACE).await;
            drop(owed);
            (hooks.wake)();
        });
    }
    TOO_MANY
}

impl Hooks {
    fn secret(&self) -> anyhow::Result<String> {
        let secret = read_secret(&self.secret_file).context("--webhook-secret-file")?;
        secret.with_context(|| format!("--webhook-secret-file: {} is missing or empty", self.secret_file.display()))
    }

    async fn verify(&self, headers: &HeaderMap, mut body: Body) -> Result<(), Answer> {
        if body.size_hint().lower() > MAX_BODY {
            return Err(TOO_LARGE);
        }
        let secret = self.secret().map_err(|error| {
            self.warn(format_args!("{error:#}"));
            (StatusCode::SERVICE_UNAVAILABLE, "the secret cannot be read\n")
        })?;
        let (mut proof, mut size) = (Proof::of(headers, &secret), 0);
        // Read to the end in any case: a client that is still sending would see a reset instead of the answer.
        while let Some(frame) = body.frame().await {
            let frame = frame.map_err(|_| (StatusCode::BAD_REQUEST, "the body is cut short\n"))?;
            let Some(data) = frame.data_ref() else { continue };
            size += data.len() as u64;
            if size > MAX_BODY {
                return Err(TOO_LARGE);
            }
            proof.iter_mut().filter(|proof| proof.covers_body).for_each(|proof| proof.mac.update(data));
        }
        proof.filter(Proof::holds).map(drop).ok_or(UNVERIFIED)
    }

    /// At most once a minute, since strangers can cause it.
    fn warn(&self, message: std::fmt::Arguments) {
        let mut warned = self.warned.lock();
        if warned.is_none_or(|at| at.elapsed() >= Duration::from_secs(60)) {
            *warned = Some(Instant::now());
            tracing::warn!("{message}");
        }
    }
}

/// Every scheme as an HMAC-SHA256 and the values that it should come to, so that all compare in constant time.
struct Proof {
    mac: Hmac<Sha256>,
    covers_body: bool,
    claims: Vec<Vec<u8>>,
}

impl Proof {
    fn of(headers: &HeaderMap, secret: &str) -> Option<Self> {
        let keyed = |key: &[u8]| Hmac::<Sha256>::new_from_slice(key).ok();
        let text = |name| headers.get(name)?.to_str().ok();

        // GitHub and Gitea; Bitbucket; older Gitea.
        let prefixed = ["x-hub-signature-256", "x-hub-signature"].map(|name| text(name)?.strip_prefix("sha256="));
        if let Some(claim) = prefixed.into_iter().chain([text("x-gitea-signature")]).flatten().next() {
            return Some(Self {
                mac: keyed(secret.as_bytes())?,
                covers_body: true,
                claims: vec![hex::decode(claim).ok()?],
            });
        }
        // GitLab's signing token, in the Standard Webhooks form.
        if let Some((claims, key)) = text("webhook-signature").zip(secret.strip_prefix("whsec_")) {
            let preamble = format!("{}.{}.", text("webhook-id")?, text("webhook-timestamp")?);
            let mac = keyed(&STANDARD.decode(key).ok()?)?.chain_update(preamble);
            let claims = claims.split(' ').filter_map(|claim| STANDARD.decode(claim.strip_prefix("v1,")?).ok());
            return Some(Self { mac, covers_body: true, claims: claims.take(4).collect() });
        }
        // GitLab's secret token is the secret itself.
        let mac_of = |token: &[u8]| Some(keyed(secret.as_bytes())?.chain_update(token));
        let claim = mac_of(headers.get("x-gitlab-token")?.as_bytes())?.finalize().into_bytes().to_vec();
        Some(Self { mac: mac_of(secret.as_bytes())?, covers_body: false, claims: vec![claim] })
    }

    fn holds(&self) -> bool {
        self.claims.iter().any(|claim| self.mac.clone().verify_slice(claim).is_ok())
    }
}

/// A token bucket, kept as the time at which it will be full again.
struct Budget(Instant);

impl Budget {
    fn new() -> Self {
        Self(Instant::now())
    }

    fn take(&mut self, now: Instant) -> bool {
        let full_at = self.0.max(now) + PACE;
        let has_room = full_at <= now + PACE * BURST;
        if has_room {
            self.0 = full_at;
        }
        has_room
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn accepts(secret: &str, headers: &[(&'static str, &str)], body: &str) -> bool {
        let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        Proof::of(&headers, secret).is_some_and(|mut proof| {
            proof.mac.update(if proof.covers_body { body.as_bytes() } else { b"" });
            proof.holds()
        })
    }

    /// The values of the example in GitHub's documentation.
    #[test]
    fn signatures_of_the_body_in_each_hosts_header() {
        let (secret, body) = ("It's a Secret to Everybody", "Hello, World!");
        let bare = "757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17";
        let signature = format!("sha256={bare}");
        for headers in [
            &[("x-hub-signature", "sha1=00"), ("x-hub-signature-256", &signature)][..],
            &[("x-hub-signature", &signature)],
            &[("x-gitea-signature", bare)],
        ] {
            assert!(accepts(secret, headers, body));
            assert!(!accepts(secret, headers, "Hello, World"));
            assert!(!accepts("another", headers, body));
        }
        for wrong in ["", "sha256=", &signature[..20], bare] {
            assert!(!accepts(secret, &[("x-hub-signature-256", wrong)], body));
        }
        assert!(!accepts(secret, &[], body));
    }

    #[test]
    fn gitlabs_secret_token() {
        assert!(accepts("sesame", &[("x-gitlab-token", "sesame")], "{}"));
        for wrong in ["", "sesam", "sesames"] {
            assert!(!accepts("sesame", &[("x-gitlab-token", wrong)], "{}"));
        }
    }

    /// The signature is from `printf 'a.1.{}' | openssl dgst -sha256 -hmac key -binary | base64`.
    #[test]
    fn gitlabs_signing_token() {
        let claims = "v1,AAAA v1,bL1jQXV9xdvhtjVTxMVmcec+7wicDeM5+UJZVhyrJw0=";
        let headers = |time| [("webhook-id", "a"), ("webhook-timestamp", time), ("webhook-signature", claims)];
        assert!(accepts("whsec_a2V5", &headers("1"), "{}"));
        assert!(!accepts("whsec_a2V5", &headers("2"), "{}"));
        assert!(!accepts("whsec_a2V5", &headers("1"), "[]"));
    }

    #[test]
    fn a_budget_allows_a_burst_and_then_a_pace() {
        let mut budget = Budget::new();
        let start = Instant::now();
        let mut taken = |now| (0..1000).filter(|_| budget.take(now)).count();
        assert_eq!([taken(start), taken(start + PACE * 3), taken(start + PACE * 9000)], [100, 3, 100]);
    }
}
