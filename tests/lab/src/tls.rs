//! A throw-away certificate authority, and HTTP clients.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use ureq::Agent;
use ureq::config::ConfigBuilder;
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::typestate::AgentScope;

use crate::wait::PATIENCE;

/// A new authority and a server certificate for `127.0.0.1` and `localhost`, as PEM.
#[derive(Clone)]
pub struct Certificates {
    pub authority: String,
    pub certificate: String,
    pub key: String,
}

impl Certificates {
    pub fn new() -> Result<Self> {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "plumbline lab authority");
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
        let key = KeyPair::generate()?;
        let server = CertificateParams::new(["127.0.0.1".to_owned(), "localhost".to_owned()])?;
        let certificate = server.signed_by(&key, &authority)?.pem();
        Ok(Self { authority: authority.pem(), certificate, key: key.serialize_pem() })
    }

    /// A client that trusts this authority alone.
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, which loopback does not need")]
    pub fn agent(&self) -> Result<Agent> {
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::new_with_certs(&[Certificate::from_pem(self.authority.as_bytes())?]))
            .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()))
            .build();
        Ok(settings().tls_config(tls).build().new_agent())
    }
}

fn settings() -> ConfigBuilder<AgentScope> {
    Agent::config_builder()
        .proxy(None)
        .http_status_as_error(false)
        .max_idle_connections(32)
        .max_idle_connections_per_host(32)
        .timeout_connect(Some(Duration::from_secs(30)))
}

/// A client for plain HTTP on loopback.
pub(crate) fn plain_agent() -> Agent {
    settings().timeout_global(Some(PATIENCE)).build().new_agent()
}
