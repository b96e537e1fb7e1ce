//! How a machine reaches the outside: through a proxy and a registry mirror.

use std::cell::OnceCell;
use std::collections::BTreeMap;

use base64::{Engine as _, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use super::KNOWN_AT_SYNC;
use super::credentials::Credentials;
use super::node::file;
use crate::model::Problem;
use crate::render::data::{block, data, toml};
use crate::spec::eksa::{Provider, Proxy, REGISTRY_CREDENTIALS, RegistryMirror, Spec};

/// The registry of EKS Anywhere's own images.
pub const CORE_REGISTRY: &str = "public.ecr.aws";
const HOSTS_FOLDER: &str = "/etc/containerd/certs.d";

pub struct Egress<'a> {
    pub proxy: Option<&'a Proxy>,
    pub no_proxy: Vec<&'a str>,
    pub mirror: Option<Mirror<'a>>,
}

pub struct Mirror<'a> {
    config: &'a RegistryMirror,
    /// `host:port`.
    address: String,
    /// For each registry, where the mirror serves its API.
    pub endpoints: BTreeMap<&'a str, String>,
    basic_auth: Option<String>,
    /// The same on every machine.
    files: OnceCell<Vec<Value>>,
}

impl<'a> Egress<'a> {
    pub fn new<P: Provider>(spec: &'a Spec<P>, credentials: &mut Credentials) -> Result<Self, Problem> {
        let (cluster, network) = (&spec.cluster, &spec.cluster.cluster_network);
        let proxy = cluster.proxy_configuration.as_ref();
        let no_proxy = proxy.map(|proxy| {
            let given = [&network.pods.cidr_blocks, &network.services.cidr_blocks, &proxy.no_proxy];
            let local = ["localhost", "127.0.0.1", ".svc", P::api_host(&spec.datacenter), cluster.endpoint()];
            given.into_iter().flatten().map(String::as_str).chain(local).collect()
        });
        // Bottlerocket's bootstrap provider reads the credentials itself.
        let has_cloud_init = spec.workers.iter().chain([&spec.control_plane]).any(|m| !P::host(m).is_bottlerocket());
        let mut mirror = cluster.registry_mirror_configuration.as_ref().map(Mirror::new);
        if let Some(mirror) = mirror.as_mut().filter(|mirror| mirror.config.authenticate && has_cloud_init) {
            mirror.basic_auth = Some(basic_auth(credentials)?);
        }
        Ok(Self { proxy, no_proxy: no_proxy.unwrap_or_default(), mirror })
    }

    pub fn proxy_file(&self) -> Option<Value> {
        let proxy = self.proxy?;
        let variables = [
            ("HTTP_PROXY", &proxy.http_proxy),
            ("HTTPS_PROXY", &proxy.https_proxy),
            ("NO_PROXY", &self.no_proxy.join(",")),
        ];
        let lines = variables.map(|(name, value)| format!("Environment=\"{name}={}\"\n", systemd_escaped(value)));
        Some(file("/etc/systemd/system/containerd.service.d/http-proxy.conf", format!("[Service]\n{}", lines.concat())))
    }

    /// The boot commands that make containerd take up the files above.
    pub fn commands(&self) -> Vec<&'static str> {
        let append =
            self.mirror.as_ref().map(|_| "cat /etc/containerd/config_append.toml >> /etc/containerd/config.toml");
        let restart = ["sudo systemctl daemon-reload", "sudo systemctl restart containerd"];
        let restart = (self.proxy.is_some() || self.mirror.is_some()).then_some(restart);
        append.into_iter().chain(restart.into_iter().flatten()).collect()
    }
}

/// Inside double quotes in a unit file. Validation has refused line breaks.
fn systemd_escaped(text: &str) -> String {
    text.replace('\\', "\\\\").replace('"', "\\\"").replace('%', "%%")
}

fn basic_auth(credentials: &mut Credentials) -> Result<String, Problem> {
    let source = credentials.source(REGISTRY_CREDENTIALS, "/spec/registryMirrorConfiguration/authenticate");
    if source.is_offline() {
        return Ok(KNOWN_AT_SYNC.into());
    }
    let password = source.required("password")?;
    let login = format!("{}:{password}", source.required("username")?);
    credentials.hide(&password);
    credentials.hide(&login);
    Ok(STANDARD.encode(login))
}

impl<'a> Mirror<'a> {
    fn new(config: &'a RegistryMirror) -> Self {
        let address = match config.endpoint.contains(':') {
            true => format!("[{}]:{}", config.endpoint, config.port()),
            false => format!("{}:{}", config.endpoint, config.port()),
        };
        let endpoint = |namespace: &str| {
            let path = namespace.split('/').filter(|part| !matches!(*part, "" | "."));
            [address.as_str(), "v2"].into_iter().chain(path).collect::<Vec<_>>().join("/")
        };
        let endpoints = match config.oci_namespaces.as_slice() {
            [] => BTreeMap::from([(CORE_REGISTRY, endpoint(""))]),
            given => given.iter().map(|entry| (entry.registry.as_str(), endpoint(&entry.namespace))).collect(),
        };
        Self { config, address, endpoints, basic_auth: None, files: OnceCell::new() }
    }

    pub fn authority(&self) -> String {
        block(&self.config.ca_cert_content)
    }

    fn authority_path(&self) -> Option<String> {
        (!self.config.ca_cert_content.is_empty()).then(|| format!("{HOSTS_FOLDER}/{}/ca.crt", self.address))
    }

    pub fn authority_file(&self) -> Option<Value> {
        Some(file(&self.authority_path()?, self.authority()))
    }

    pub fn files(&self) -> &[Value] {
        self.files.get_or_init(|| {
            // This one is appended to containerd's own file, so it must be nothing but a table.
            let append =
                data! { "plugins": { "io.containerd.grpc.v1.cri": { "registry": { "config_path": HOSTS_FOLDER } } } };
            let mut files = vec![file("/etc/containerd/config_append.toml", toml(&append))];
            if !self.endpoints.contains_key(self.address.as_str()) {
                files.push(self.hosts_file(&self.address, &format!("{}/v2", self.address)));
            }
            files.extend(self.endpoints.iter().map(|(registry, endpoint)| self.hosts_file(registry, endpoint)));
            files
        })
    }

    fn hosts_file(&self, registry: &str, endpoint: &str) -> Value {
        let host = data! {
            "capabilities": ["pull", "resolve"],
            "override_path": true,
            "ca": self.authority_path(),
            "skip_verify": self.config.insecure_skip_verify.then_some(true),
            "header": { "authorization": self.basic_auth.as_ref().map(|token| format!("Basic {token}")) },
        };
        let hosts = json!({ "server": format!("https://{registry}"), "host": { format!("https://{endpoint}"): host } });
        file(&format!("{HOSTS_FOLDER}/{registry}/hosts.toml"), toml(&hosts))
    }
}
