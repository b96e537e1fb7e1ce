//! `OIDCConfig` and `AWSIamConfig`.

use super::check::At;

pub const OIDC_CONFIG: &str = "OIDCConfig";
pub const AWS_IAM_CONFIG: &str = "AWSIamConfig";

spec_structs! {
    pub struct Oidc {
        pub client_id: String,
        /// An https URL.
        pub issuer_url: String,
        pub groups_claim: String,
        pub groups_prefix: String,
        pub username_claim: String,
        pub username_prefix: String,
        /// At most one.
        pub required_claims: Vec<RequiredClaim>,
    }

    pub struct RequiredClaim {
        pub claim: String,
        pub value: String,
    }

    /// Only its presence shapes the control plane. The values are for an authenticator that runs in the cluster.
    pub struct AwsIam {
        pub aws_region: String,
        pub backend_mode: Vec<String>,
        pub partition: String,
        pub map_roles: Vec<MappedRole>,
        pub map_users: Vec<MappedUser>,
    }

    pub struct MappedRole {
        #[serde(rename = "roleARN")]
        pub role_arn: String,
        pub username: String,
        pub groups: Vec<String>,
    }

    pub struct MappedUser {
        #[serde(rename = "userARN")]
        pub user_arn: String,
        pub username: String,
        pub groups: Vec<String>,
    }
}

impl Oidc {
    /// Every API server flag that this config decides, with the field behind it. An empty value means no flag.
    pub fn flags(&self) -> [(&'static str, &'static str, String); 7] {
        let claim = self.required_claims.first().filter(|required| !required.claim.is_empty());
        let claim = claim.map(|required| format!("{}={}", required.claim, required.value));
        [
            ("oidc-client-id", "clientId", self.client_id.clone()),
            ("oidc-groups-claim", "groupsClaim", self.groups_claim.clone()),
            ("oidc-groups-prefix", "groupsPrefix", self.groups_prefix.clone()),
            ("oidc-issuer-url", "issuerUrl", self.issuer_url.clone()),
            ("oidc-required-claim", "requiredClaims", claim.unwrap_or_default()),
            ("oidc-username-claim", "usernameClaim", self.username_claim.clone()),
            ("oidc-username-prefix", "usernamePrefix", self.username_prefix.clone()),
        ]
    }

    pub(super) fn check(&self, at: At) {
        at.field("clientId").required(&self.client_id);
        let is_https = url::Url::parse(&self.issuer_url).is_ok_and(|url| url.scheme() == "https");
        at.field("issuerUrl").must(is_https, "must be an https URL");
        at.field("requiredClaims").must(self.required_claims.len() <= 1, "may have only one entry");
        for (_, field, value) in self.flags() {
            at.field(field).boot_text(&value);
        }
    }
}

impl AwsIam {
    pub(super) fn check(&self, at: At) {
        at.field("awsRegion").required(&self.aws_region);
        at.field("backendMode").must(!self.backend_mode.is_empty(), "is required");
        at.each("backendMode", &self.backend_mode, |mode, at| {
            at.must(mode != "MountedFile", "cannot be MountedFile");
        });
        at.each("mapRoles", &self.map_roles, |role, at| {
            at.field("roleARN").required(&role.role_arn);
            at.field("username").required(&role.username);
        });
        at.each("mapUsers", &self.map_users, |user, at| {
            at.field("userARN").required(&user.user_arn);
            at.field("username").required(&user.username);
        });
        at.warn(
            "has no effect beyond pointing the API server at aws-iam-authenticator: install that, with its region \
             and mappings, as an add-on",
        );
    }
}
