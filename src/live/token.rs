//! A token that is kept in a file, as a pod's is.

use std::path::Path;
use std::sync::Arc;

use anyhow::Context as _;
use http::{HeaderValue, Request, header};
use kube::client::{Body, ClientBuilder};
use parking_lot::Mutex;
use tower::util::MapRequestLayer;

use crate::source::read_secret;

/// A client that reads its token file for every request. kube's own goes on sending a replaced token for most of a
/// minute, even when that is refused, which is longer than a Lease lasts.
pub fn client(mut config: kube::Config) -> anyhow::Result<kube::Client> {
    let login = &mut config.auth_info;
    let has_other =
        login.token.is_some() || login.username.is_some() || login.auth_provider.is_some() || login.exec.is_some();
    let Some(file) = login.token_file.take_if(|_| !has_other) else { return Ok(config.try_into()?) };
    let last = Arc::new(Mutex::new(bearer(Path::new(&file))?));
    let authorize = move |mut request: Request<Body>| {
        // A file that is being rewritten is empty for a moment.
        let value = match bearer(Path::new(&file)) {
            Ok(fresh) => {
                last.lock().clone_from(&fresh);
                fresh
            }
            Err(_) => last.lock().clone(),
        };
        request.headers_mut().insert(header::AUTHORIZATION, value);
        request
    };
    Ok(ClientBuilder::try_from(config)?.with_layer(&MapRequestLayer::new(authorize)).build())
}

fn bearer(file: &Path) -> anyhow::Result<HeaderValue> {
    let token = read_secret(file)?.with_context(|| format!("the token file {} is missing or empty", file.display()))?;
    let value = HeaderValue::try_from(format!("Bearer {}", token.trim()));
    let mut value = value.with_context(|| format!("{} does not hold a token", file.display()))?;
    value.set_sensitive(true);
    Ok(value)
}
