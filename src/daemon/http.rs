//! The daemon's listeners. Anyone may connect, so no client can hold more than a little, or for long.

use std::{collections::VecDeque, convert::Infallible, sync::Arc, time::Duration};

use axum::{Router, http::StatusCode, http::header::CONTENT_TYPE, routing::get};
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    net::TcpListener,
    task::{AbortHandle, JoinSet},
};

const MAX_CONNECTIONS: usize = 128;
const MAX_BUFFER: usize = 32 << 10;
const HEADER_TIMEOUT: Duration = Duration::from_secs(5);
/// A connection carries one request, so this covers both slow senders and slow readers.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(30);

/// `/metrics`, `/healthz` and `/readyz`. A probe's error is shown as the reason for its 503.
pub fn probes(
    metrics: impl Fn() -> Vec<u8> + Send + Sync + 'static,
    healthy: impl Fn() -> Result<(), String> + Clone + Send + Sync + 'static,
    ready: impl Fn() -> Result<(), String> + Clone + Send + Sync + 'static,
) -> Router {
    let answer = |probe: Result<(), String>| match probe {
        Ok(()) => (StatusCode::OK, "ok\n".to_owned()),
        Err(reason) => (StatusCode::SERVICE_UNAVAILABLE, reason + "\n"),
    };
    // A large fleet's metrics take a while to write out: one scrape at a time, and not on a worker thread.
    let metrics = Arc::new(tokio::sync::Mutex::new(metrics));
    let scrape = move || async move {
        let metrics = metrics.lock_owned().await;
        let page = tokio::task::spawn_blocking(move || (*metrics)()).await;
        let page = page.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR);
        ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], page)
    };
    Router::new()
        .route("/metrics", get(scrape))
        .route("/healthz", get(move || async move { answer(healthy()) }))
        .route("/readyz", get(move || async move { answer(ready()) }))
}

/// Serves until it is dropped.
pub async fn serve(listener: TcpListener, router: Router) -> Infallible {
    let (mut connections, mut by_age) = (JoinSet::new(), VecDeque::<AbortHandle>::new());
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT).max_buf_size(MAX_BUFFER).keep_alive(false);
    loop {
        let stream = match listener.accept().await {
            Ok((stream, _)) => stream,
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        while connections.try_join_next().is_some() {}
        by_age.retain(|connection| !connection.is_finished());
        // The oldest gives way, or idle connections could lock out the git host and the kubelet.
        if by_age.len() >= MAX_CONNECTIONS {
            by_age.pop_front().inspect(|oldest| oldest.abort());
        }
        let _ = stream.set_nodelay(true);
        let connection = http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router.clone()));
        by_age.push_back(connections.spawn(tokio::time::timeout(CONNECTION_TIMEOUT, connection)));
    }
}
