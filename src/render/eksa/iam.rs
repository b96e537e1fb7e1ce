//! The control plane's side of aws-iam-authenticator: a webhook on each machine's loopback, and its certificate.

use std::sync::LazyLock;

use rcgen::{BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair, KeyUsagePurpose};
use serde_json::Value;

use super::api_server::volume;
use super::credentials::Credentials;
use super::node::file;
use super::object::{movable_secret, secret_data};
use crate::model::{Desired, FieldPath, Input, Problem};
use crate::render::data::{data, joined, yaml};
use crate::spec::eksa::{AWS_IAM_CONFIG, Names, Provider, Spec};

pub const WEBHOOK_CONFIG: &str = "/etc/kubernetes/aws-iam-authenticator/kubeconfig.yaml";
const FOLDER: &str = "/var/lib/kubeadm/aws-iam-authenticator/";
const NAME: &str = "aws-iam-authenticator";
const KEYS: [&str; 2] = ["cert.pem", "key.pem"];

static KUBECONFIG: LazyLock<String> = LazyLock::new(|| {
    let webhook = data! {
        "certificate-authority": "/var/aws-iam-authenticator/cert.pem",
        "server": "https://localhost:21362/authenticate",
    };
    yaml(&data! {
        "clusters": [data! { "name": NAME, "cluster": webhook }],
        "users": [data! { "name": "apiserver" }],
        "contexts": [data! { "name": "webhook", "context": { "cluster": NAME, "user": "apiserver" } }],
        "current-context": "webhook",
    })
});

pub fn volumes() -> [Value; 2] {
    [
        volume("authconfig", FOLDER, "/etc/kubernetes/aws-iam-authenticator/", "", false),
        volume("awsiamcert", &format!("{FOLDER}pki/"), "/var/aws-iam-authenticator/", "", false),
    ]
}

pub fn files(names: Names) -> Vec<Value> {
    let secret = names.iam_authority().name;
    let keys = KEYS.map(|key| {
        let source = data! { "contentFrom": { "secret": { "name": &secret, "key": key } } };
        joined(file(&format!("{FOLDER}pki/{key}"), String::new()), source)
    });
    let files = [file(&format!("{FOLDER}kubeconfig.yaml"), KUBECONFIG.clone())].into_iter().chain(keys);
    files.map(|file| joined(file, data! { "permissions": "0640" })).collect()
}

/// The Secret with the webhook's certificate. A key is made only while the cluster has none.
pub fn authority<P: Provider>(spec: &Spec<P>, credentials: &mut Credentials) -> Result<Option<Desired>, Problem> {
    if spec.cluster.identity_provider(AWS_IAM_CONFIG).is_none() {
        return Ok(None);
    }
    let key = spec.names.iam_authority();
    let existing = credentials.source(&key.name, "/spec/identityProviderRefs");
    let [certificate, private_key] = match existing.input {
        Input::Absent => generate().map_err(|error| existing.problem(&format!("cannot be generated: {error}")))?,
        _ => [existing.required(KEYS[0])?, existing.required(KEYS[1])?],
    };
    credentials.hide(&private_key);
    let secret = movable_secret(key, secret_data(KEYS.into_iter().zip([&*certificate, &*private_key])));
    let create_only = KEYS.map(|key| FieldPath::fields(&["data", key])).into();
    Ok(Some(Desired { create_only, ..secret }))
}

/// Self-signed, and its own authority. It does not expire, since replacing it would replace the control plane.
fn generate() -> Result<[String; 2], rcgen::Error> {
    let mut certificate = CertificateParams::new(["localhost".to_owned(), "127.0.0.1".to_owned()])?;
    certificate.distinguished_name.push(DnType::CommonName, NAME);
    certificate.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    certificate.key_usages = vec![KeyUsagePurpose::DigitalSignature, KeyUsagePurpose::KeyCertSign];
    certificate.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    let key = KeyPair::generate()?;
    Ok([certificate.self_signed(&key)?.pem(), key.serialize_pem()])
}
