//! A ServiceAccount's token in a file, as a pod has it.

use std::path::PathBuf;

use anyhow::Result;
use plumbline_lab::{ApiError, Lab, RECORDS_NAMESPACE, Scratch, wait_until};
use serde_json::json;

const ACCOUNT: &str = "soak";

pub struct Token(Scratch);

impl Token {
    pub fn issue(lab: &Lab) -> Result<Self> {
        lab.api.apply(&json!({
            "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRoleBinding", "metadata": {"name": ACCOUNT},
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"},
            "subjects": [{"kind": "ServiceAccount", "name": ACCOUNT, "namespace": RECORDS_NAMESPACE}],
        }))?;
        let token = Self(Scratch::new()?);
        token.replace(lab)?;
        Ok(token)
    }

    pub fn kubeconfig(&self, server: &str) -> Result<PathBuf> {
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "soak",
            "clusters": [{"name": "soak", "cluster": {"server": server}}],
            "users": [{"name": "soak", "user": {"tokenFile": self.0.join("token")}}],
            "contexts": [{"name": "soak", "context": {"cluster": "soak", "user": "soak"}}],
        });
        self.0.write("kubeconfig", config.to_string())
    }

    /// No token lasts less than ten minutes, so its account is deleted instead. Returns once the server refuses it.
    pub fn expire(&self, lab: &Lab) -> Result<()> {
        lab.api.delete("ServiceAccount", &format!("{RECORDS_NAMESPACE}/{ACCOUNT}"))?;
        let holder = lab.api.with_token(&std::fs::read_to_string(self.0.join("token"))?);
        wait_until("the token is refused", || {
            holder.list("Namespace").is_err_and(|error| ApiError::code_of(&error) == Some(401))
        })
    }

    pub fn replace(&self, lab: &Lab) -> Result<()> {
        let metadata = json!({"name": ACCOUNT, "namespace": RECORDS_NAMESPACE});
        lab.api.apply(&json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}))?;
        let next = self.0.write("token.next", lab.service_account_token(&format!("{RECORDS_NAMESPACE}/{ACCOUNT}"))?)?;
        Ok(std::fs::rename(next, self.0.join("token"))?)
    }
}
