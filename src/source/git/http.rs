//! Git over HTTP(S): one GET and one POST, on a connection that is kept.

use std::{
    io::{self, BufReader, Read},
    path::PathBuf,
    sync::Arc,
    time::Instant,
};

use anyhow::{Context as _, bail, ensure};
use base64::{Engine as _, engine::general_purpose::STANDARD};
use ureq::{
    Agent, Body, BodyReader, Proxy, RequestBuilder, ResponseExt as _,
    http::{Response, StatusCode},
    tls::{PemItem, RootCerts, TlsConfig},
};
use url::{Host, Url};

use super::{
    address::Login,
    credential,
    wire::{Session, Transport},
};
use crate::source::SourceArgs;

const LISTING: &str = "/info/refs?service=git-upload-pack";
/// Some hosts serve git only to a client that calls itself so.
const USER_AGENT: &str = concat!("git/2.0 (plumbline ", env!("CARGO_PKG_VERSION"), ")");

/// The way to a git host: its proxy, its CA and the credentials for it.
pub struct Web {
    credentials: Option<PathBuf>,
    /// From the URL. Files take precedence.
    login: Option<Login>,
    proxy: Option<Proxy>,
    /// With the `ca.crt` that it was made for.
    agent: Option<(Option<String>, Agent)>,
}

impl Web {
    pub fn new(url: &Url, login: Option<Login>, args: &SourceArgs) -> anyhow::Result<Self> {
        let proxy = match &args.git_proxy {
            Some(proxy) => Some(Proxy::new(proxy).ok().context("--git-proxy is no valid URL")?),
            None => Proxy::try_from_env().filter(|_| !is_loopback(url)),
        };
        Ok(Self { credentials: args.git_credentials_dir.clone(), login, proxy, agent: None })
    }

    fn file(&self, name: &str) -> anyhow::Result<Option<String>> {
        credential(self.credentials.as_deref(), name)
    }

    pub fn agent(&mut self) -> anyhow::Result<Agent> {
        let authority = self.file("ca.crt")?;
        if let Some((_, agent)) = self.agent.as_ref().filter(|(known, _)| *known == authority) {
            return Ok(agent.clone());
        }
        let roots = authority.as_deref().map_or(Ok(RootCerts::PlatformVerifier), certificates)?;
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is the provider that kube uses too")]
        let crypto = Arc::new(rustls::crypto::ring::default_provider());
        let tls = TlsConfig::builder().root_certs(roots).unversioned_rustls_crypto_provider(crypto).build();
        let config = Agent::config_builder().tls_config(tls).proxy(self.proxy.clone()).user_agent(USER_AGENT);
        let agent = config.http_status_as_error(false).build().new_agent();
        self.agent = Some((authority, agent.clone()));
        Ok(agent)
    }

    fn login(&self) -> anyhow::Result<Option<Login>> {
        let (username, password) = (self.file("username")?, self.file("password")?);
        let Some(password) = password else { return Ok(self.login.clone()) };
        // With a token for a password, hosts take any name.
        let username = username.or_else(|| Some(self.login.clone()?.username)).unwrap_or_else(|| "git".into());
        Ok(Some(Login { username, password }))
    }

    /// The secret by itself, for the host's API.
    pub fn token(&self) -> anyhow::Result<Option<String>> {
        let password = self.login()?.map(|login| login.password).filter(|password| !password.is_empty());
        Ok(self.file("bearerToken")?.or(password))
    }

    fn authorization(&self) -> anyhow::Result<Option<String>> {
        let basic =
            |login: Login| format!("Basic {}", STANDARD.encode(format!("{}:{}", login.username, login.password)));
        Ok(self.file("bearerToken")?.map(|token| format!("Bearer {}", token.trim())).or(self.login()?.map(basic)))
    }
}

fn certificates(pem: &str) -> anyhow::Result<RootCerts> {
    let mut found = Vec::new();
    for item in ureq::tls::parse_pem(pem.as_bytes()) {
        if let PemItem::Certificate(certificate) = item.context("ca.crt")? {
            found.push(certificate);
        }
    }
    ensure!(!found.is_empty(), "ca.crt holds no PEM certificate");
    Ok(RootCerts::new_with_certs(&found))
}

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    }
}

pub struct Http {
    url: Url,
    web: Web,
}

impl Http {
    pub fn new(url: Url, login: Option<Login>, args: &SourceArgs) -> anyhow::Result<Self> {
        if url.scheme() == "http" && !is_loopback(&url) {
            tracing::warn!("{url} is not encrypted: anyone on the way can read its credentials and forge commits");
        }
        Ok(Self { web: Web::new(&url, login, args)?, url })
    }
}

impl Transport for Http {
    fn connect(&mut self, deadline: Instant) -> anyhow::Result<Box<dyn Session>> {
        let (agent, authorization) = (self.web.agent()?, self.web.authorization()?);
        let mut base = self.url.as_str().trim_end_matches('/').to_owned();
        // Redirects are followed here, since the POST must go where the GET ended, and credentials only to their host.
        for _ in 0..5 {
            let authorization = authorization.clone().filter(|_| Url::parse(&base).is_ok_and(|to| self.is_own(&to)));
            let response = prepare(agent.get(format!("{base}{LISTING}")), authorization.as_deref(), deadline).call()?;
            let location = response.headers().get("location").and_then(|value| value.to_str().ok());
            let Some(location) = location.filter(|_| response.status().is_redirection()) else {
                let body = body_of(response, "advertisement")?;
                return Ok(Box::new(Exchange { agent, base, authorization, body }));
            };
            let to = Url::parse(&response.get_uri().to_string())?.join(location).context("bad redirect")?;
            ensure!(to.scheme() == "https" || self.url.scheme() == "http", "the server redirects away from HTTPS");
            let moved = to.as_str().strip_suffix(LISTING);
            base = moved.context("the server redirects to no repository: does it need credentials?")?.into();
        }
        bail!("the server redirects too often")
    }
}

impl Http {
    fn is_own(&self, to: &Url) -> bool {
        let is_upgrade = to.scheme() == "https" && to.host() == self.url.host() && to.port() == self.url.port();
        is_upgrade || to.origin() == self.url.origin()
    }
}

fn prepare<B>(mut request: RequestBuilder<B>, authorization: Option<&str>, deadline: Instant) -> RequestBuilder<B> {
    if let Some(authorization) = authorization {
        request = request.header("Authorization", authorization);
    }
    let left = deadline.saturating_duration_since(Instant::now());
    request.header("Pragma", "no-cache").config().timeout_global(Some(left)).max_redirects(0).build()
}

fn body_of(response: Response<Body>, kind: &str) -> anyhow::Result<BufReader<BodyReader<'static>>> {
    match response.status() {
        StatusCode::OK => {}
        status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN | StatusCode::NOT_FOUND) => {
            bail!("the server answered {status}: check --repo and --git-credentials-dir")
        }
        status => bail!("the server answered {status}"),
    }
    let is_git = response.body().mime_type() == Some(&format!("application/x-git-upload-pack-{kind}"));
    ensure!(is_git, "the server's answer is not git's smart HTTP protocol");
    Ok(BufReader::new(response.into_body().into_reader()))
}

struct Exchange {
    agent: Agent,
    base: String,
    authorization: Option<String>,
    body: BufReader<BodyReader<'static>>,
}

impl Exchange {
    /// A connection is used again only once its body has been read to the end.
    fn drain(&mut self) {
        let _ = self.body.read(&mut [0]);
    }
}

impl Read for Exchange {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.body.read(buffer)
    }
}

impl Session for Exchange {
    fn send(&mut self, request: &[u8], deadline: Instant) -> anyhow::Result<()> {
        self.drain();
        let post = self.agent.post(format!("{}/git-upload-pack", self.base));
        let post = post.content_type("application/x-git-upload-pack-request");
        let post = post.header("Accept", "application/x-git-upload-pack-result");
        self.body = body_of(prepare(post, self.authorization.as_deref(), deadline).send(request)?, "result")?;
        Ok(())
    }

    fn close(mut self: Box<Self>, succeeded: bool) -> Option<String> {
        if succeeded {
            self.drain();
        }
        None
    }
}
