//! A workload's Kubernetes token, exchanged for a Google one.
//!
//! <https://cloud.google.com/iam/docs/workload-identity-federation-with-kubernetes>

use std::{sync::Arc, time::SystemTime};

use google_cloud_auth::{
    credentials::{
        Credentials,
        external_account::ProgrammaticBuilder,
        subject_token::{self, SubjectToken, SubjectTokenProvider},
    },
    errors::SubjectTokenProviderError,
};
use http::HeaderMap;
use secrecy::ExposeSecret;
use tokio::time::Instant;

use super::{credential::SCOPE, options::GoogleOptions};
use crate::{
    base::{Error, ErrorKind, Result, root_cause},
    cloud::{
        Http,
        token::{TOKEN_TIMEOUT, Token},
    },
    trigger::Account,
};

/// The SDK's credentials for the ServiceAccount's own federated principal, with no impersonation.
pub(super) fn credentials(account: &Account, options: &GoogleOptions) -> Result<Credentials> {
    let (token_audience, exchange_audience) = match (
        &options.gke_cluster,
        &options.gcp_identity_provider,
    ) {
        (Some(cluster), _) => {
            // The pool of a domain-scoped project `example.com:shop` is `shop.example.com.…`.
            let pool = match cluster.project.split_once(':') {
                Some((domain, project)) => format!("{project}.{domain}.svc.id.goog"),
                None => format!("{}.svc.id.goog", cluster.project),
            };
            let issuer = format!("https://container.googleapis.com/v1/{}", cluster.name);
            (pool.clone(), format!("identitynamespace:{pool}:{issuer}"))
        }
        (None, Some(provider)) => {
            let audience = format!("//iam.googleapis.com/{provider}");
            (audience.clone(), audience)
        }
        (None, None) => {
            return Err(ErrorKind::Unresolved.error(
                "identityOwner: workload needs the scaler to run with --gke-cluster or --gcp-identity-provider",
            ));
        }
    };
    let subject = SubjectTokens { account: account.clone(), audience: token_audience };
    ProgrammaticBuilder::new(Arc::new(subject))
        .with_audience(exchange_audience)
        .with_subject_token_type("urn:ietf:params:oauth:token-type:jwt")
        .with_token_url(format!("{}/v1/token", options.sts_endpoint))
        .with_scopes([SCOPE])
        .build()
        .map_err(|error| {
            ErrorKind::Unresolved.error(format!("the token exchange cannot be set up: {error}"))
        })
}

#[derive(Debug)]
struct SubjectTokens {
    account: Account,
    audience: String,
}

impl SubjectTokenProvider for SubjectTokens {
    type Error = Error;

    async fn subject_token(&self) -> Result<SubjectToken> {
        let token = (self.account.mint)(self.audience.clone()).await?;
        Ok(subject_token::Builder::new(token.expose_secret()).build())
    }
}

impl SubjectTokenProviderError for Error {
    fn is_transient(&self) -> bool {
        self.is_transient()
    }
}

/// Acts as the Google service account `email`. The SDK's own impersonation cannot be given
/// another endpoint, so this makes the one request itself.
///
/// <https://cloud.google.com/iam/docs/reference/credentials/rest/v1/projects.serviceAccounts/generateAccessToken>
pub(super) async fn impersonate(
    http: &Http,
    options: &GoogleOptions,
    federated: impl Future<Output = Result<HeaderMap>>,
    email: &str,
    principal: &str,
) -> Result<Token> {
    #[derive(serde::Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct ImpersonationReply {
        access_token: String,
        expire_time: google_cloud_wkt::Timestamp,
    }
    let plain = |b: u8| b.is_ascii_alphanumeric() || b"-_.@".contains(&b);
    if !email.contains('@') || !email.bytes().all(plain) {
        return Err(ErrorKind::Invalid.error(format!(
            "the annotation iam.gke.io/gcp-service-account of {principal} is not an email address; correct it"
        )));
    }
    let url = format!(
        "{}/v1/projects/-/serviceAccounts/{email}:generateAccessToken",
        options.iam_credentials_endpoint
    );
    let request = http.post(url).headers(federated.await?).timeout(TOKEN_TIMEOUT);
    let reply = async {
        let response = request.json(&serde_json::json!({ "scope": [SCOPE] })).send().await?;
        response.error_for_status()?.json::<ImpersonationReply>().await
    };
    let reply = reply.await.map_err(|error| match error.status().map(|status| status.as_u16()) {
        Some(status @ (400 | 401 | 403 | 404)) => ErrorKind::Denied.error(format!(
            "{principal} may not act as its annotated Google service account (HTTP {status}); grant it \
             roles/iam.workloadIdentityUser on that account, and enable iamcredentials.googleapis.com"
        )),
        _ => ErrorKind::Unavailable.error(format!(
            "Google's IAM gave no token ({}); check the scaler's egress",
            root_cause(&error.without_url())
        )),
    })?;
    let expires = SystemTime::try_from(reply.expire_time).ok();
    let lifetime = expires.and_then(|expires| expires.duration_since(SystemTime::now()).ok());
    let expires = Instant::now() + lifetime.unwrap_or_default();
    Ok(Token { secret: reply.access_token.into(), expires })
}
