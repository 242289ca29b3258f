//! Google's ways to a token: the metadata server, the Security Token Service and impersonation.

use axum::response::Response;
use google_cloud_wkt::Timestamp;
use serde_json::{Value, json};

use super::{
    Google,
    google::error,
    server::{Call, Issued, form, json_reply, reply},
};
use crate::support::pki::{CLUSTER_KEY, GOOGLE_KEY, unix_now};

const SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";

#[derive(Default)]
pub(super) struct TokenService {
    pub issued: Issued,
    /// A federated subject, and a service account that it may act as.
    pub impersonations: Vec<(String, String)>,
}

impl TokenService {
    /// Whose token a request carries: one issued here, or one that a key signed itself.
    pub(super) fn principal(&self, call: &Call) -> Option<String> {
        let token = call.header("authorization").strip_prefix("Bearer ")?;
        self.issued.principal(token).or_else(|| {
            let claims = GOOGLE_KEY.verify(token).filter(|claims| claims["scope"] == SCOPE)?;
            claims["iss"].as_str().map(str::to_owned)
        })
    }

    /// `None` if the request is for another service.
    pub(super) fn answer(&mut self, call: &Call) -> Option<Response> {
        if let Some(item) = call.path.strip_prefix("/computeMetadata/v1/") {
            return Some(self.metadata(call, item));
        }
        if call.path == "/v1/token" {
            let refusal = || json_reply(400, &json!({ "error": "invalid_grant" }));
            return Some(self.exchange(call).unwrap_or_else(refusal));
        }
        let email = call
            .path
            .strip_prefix("/v1/projects/-/serviceAccounts/")?
            .strip_suffix(":generateAccessToken")?;
        Some(self.impersonate(call, email))
    }

    fn metadata(&mut self, call: &Call, item: &str) -> Response {
        match item {
            _ if call.header("metadata-flavor") != "Google" => {
                reply(403, "text/plain", "Missing Metadata-Flavor header".into())
            }
            "project/project-id" => reply(200, "text/plain", Google::PROJECT.into()),
            "instance/service-accounts/default/token" => self.token(Google::NODE_ACCOUNT),
            _ => reply(404, "text/plain", "Not Found".into()),
        }
    }

    fn exchange(&mut self, call: &Call) -> Option<Response> {
        let form = form(&call.body);
        let well_formed = form.get("grant_type")?
            == "urn:ietf:params:oauth:grant-type:token-exchange"
            && form.get("subject_token_type")? == "urn:ietf:params:oauth:token-type:jwt"
            && form.get("requested_token_type")? == "urn:ietf:params:oauth:token-type:access_token"
            && form.contains_key("scope");
        let pool = format!("{}.svc.id.goog", Google::PROJECT);
        let gke = format!(
            "identitynamespace:{pool}:https://container.googleapis.com/v1/{}",
            Google::CLUSTER
        );
        let provider = format!("//iam.googleapis.com/{}", Google::PROVIDER);
        let asked = form.get("audience").filter(|_| well_formed)?;
        let token = form.get("subject_token")?.trim();
        // A provider's default audience is its name, with or without the scheme.
        let with_scheme = format!("https:{provider}");
        let subject = [(&gke, &pool), (&provider, &provider), (&provider, &with_scheme)]
            .into_iter()
            .filter(|(known, _)| *known == asked)
            .find_map(|(_, audience)| CLUSTER_KEY.subject(token, audience))?;
        Some(self.token(&subject))
    }

    fn impersonate(&mut self, call: &Call, email: &str) -> Response {
        let body: Value = serde_json::from_slice(&call.body).unwrap_or_default();
        let allowed = self
            .principal(call)
            .is_some_and(|subject| self.impersonations.contains(&(subject, email.into())));
        if !allowed || body["scope"] != json!([SCOPE]) {
            return error(
                403,
                "PERMISSION_DENIED",
                "Permission 'iam.serviceAccounts.getAccessToken' denied.",
            );
        }
        let (token, lifetime) = self.issued.issue(email);
        json_reply(
            200,
            &json!({ "accessToken": token, "expireTime": Timestamp::clamp((unix_now() + lifetime).cast_signed(), 0) }),
        )
    }

    fn token(&mut self, principal: &str) -> Response {
        let (token, lifetime) = self.issued.issue(principal);
        let kind = "urn:ietf:params:oauth:token-type:access_token";
        json_reply(
            200,
            &json!({ "access_token": token, "expires_in": lifetime, "token_type": "Bearer", "issued_token_type": kind }),
        )
    }
}
