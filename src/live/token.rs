//! A token that is kept in a file, as a pod's is.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context as _;
use http::{HeaderValue, Request, header};
use kube::client::Body;
use kube::config::AuthInfo;
use parking_lot::Mutex;

use crate::source::read_secret;

/// Takes over the login's token file, if that is all it has, and reads it for every request. kube goes on sending a
/// replaced token for most of a minute, even when that is refused, which is longer than a Lease lasts.
pub fn from_file(login: &mut AuthInfo) -> anyhow::Result<impl Fn(Request<Body>) -> Request<Body> + Clone + use<>> {
    let has_other =
        login.token.is_some() || login.username.is_some() || login.auth_provider.is_some() || login.exec.is_some();
    let file = login.token_file.take_if(|_| !has_other).map(PathBuf::from);
    let last = Arc::new(Mutex::new(file.as_deref().map(bearer).transpose()?));
    Ok(move |mut request: Request<Body>| {
        let mut last = last.lock();
        // A file that is being rewritten is empty for a moment.
        *last = file.as_deref().and_then(|file| bearer(file).ok()).or(last.take());
        request.headers_mut().extend(last.clone().map(|value| (header::AUTHORIZATION, value)));
        request
    })
}

fn bearer(file: &Path) -> anyhow::Result<HeaderValue> {
    let token = read_secret(file)?.with_context(|| format!("the token file {} is missing or empty", file.display()))?;
    let value = HeaderValue::try_from(format!("Bearer {}", token.trim()));
    let mut value = value.with_context(|| format!("{} does not hold a token", file.display()))?;
    value.set_sensitive(true);
    Ok(value)
}
