//! Access tokens for a credential, as the headers of a request.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use futures::FutureExt;
use google_cloud_auth::{
    credentials::{
        self, CacheableResource, Credentials,
        service_account::{self, AccessSpecifier},
    },
    errors::CredentialsError,
};
use http::{Extensions, HeaderMap, HeaderValue, header::AUTHORIZATION};
use secrecy::ExposeSecret;
use tokio::time::{Instant, timeout};

use super::{
    credential::{GoogleCredential, SCOPE},
    federation,
    shared::Google,
};
use crate::{
    base::{Cached, Error, ErrorKind, Result, chain, root_cause},
    cloud::token::{REPLACE_INTERVAL, TOKEN_TIMEOUT, TokenCache, is_too_soon, own_error},
    trigger::Owner,
};

#[derive(Clone)]
pub(crate) struct GoogleTokens(Arc<TokenSource>);

struct TokenSource {
    credential: GoogleCredential,
    google: Arc<Google>,
    signed_in: Cached<Arc<SdkCredentials>>,
    impersonated: TokenCache,
}

/// The SDK's credentials, once they have given a first token. They renew it in the background by
/// themselves.
struct SdkCredentials {
    credentials: Credentials,
    first: HeaderMap,
    at: Instant,
    rejected: AtomicBool,
}

impl SdkCredentials {
    /// The present token, or `None` if these credentials must be replaced. The SDK answers at once
    /// while it holds a valid token, so this never waits. Without one it may never recover: it
    /// keeps a permanent error for ever, and waits for a stalled renewal with no time-out.
    ///
    /// <https://github.com/googleapis/google-cloud-rust/issues/5864>
    fn valid_token(&self) -> Option<HeaderMap> {
        if self.rejected.load(Ordering::Relaxed) && self.at.elapsed() >= REPLACE_INTERVAL {
            return None;
        }
        match self.credentials.headers(Extensions::new()).now_or_never()? {
            Ok(CacheableResource::New { data, .. }) => Some(data),
            _ => None,
        }
    }
}

impl GoogleTokens {
    pub(crate) fn new(credential: GoogleCredential, google: Arc<Google>) -> Self {
        let signed_in = Cached::default();
        let impersonated = TokenCache::default();
        Self(Arc::new(TokenSource { credential, google, signed_in, impersonated }))
    }

    pub(crate) fn grantee(&self) -> String {
        self.0.credential.grantee()
    }

    /// Has every token replaced soon, after a 401. That also reads a rotated key file again.
    pub(crate) fn invalidate(&self) {
        self.0.impersonated.invalidate();
        if let Some(current) = self.0.signed_in.last_good() {
            current.rejected.store(true, Ordering::Relaxed);
        }
    }

    pub(crate) async fn authorization(&self) -> Result<HeaderMap> {
        let credential = &self.0.credential;
        let (GoogleCredential::Identity(owner), Some(email)) =
            (credential, credential.impersonated())
        else {
            return self.direct().await;
        };
        let exchange = || {
            let tokens = self.clone();
            let owner = owner.clone();
            let email = email.to_owned();
            async move {
                let Google { options, http, .. } = &*tokens.0.google;
                federation::impersonate(http, options, tokens.direct(), &email, owner.principal())
                    .await
            }
        };
        let token = self.0.impersonated.get(exchange).await?;
        let mut value = HeaderValue::try_from(format!("Bearer {}", token.expose_secret()))
            .map_err(|_| no_token("it is not fit for a header"))?;
        value.set_sensitive(true);
        Ok(HeaderMap::from_iter([(AUTHORIZATION, value)]))
    }

    async fn direct(&self) -> Result<HeaderMap> {
        let signed_in = &self.0.signed_in;
        if let Some(headers) = signed_in.last_good().and_then(|current| current.valid_token()) {
            return Ok(headers);
        }
        let new =
            signed_in.get(|last| !is_too_soon(last, false), || self.clone().sign_in()).await?;
        Ok(new.first.clone())
    }

    async fn sign_in(self) -> Result<Arc<SdkCredentials>> {
        let credentials = self.build()?;
        let first = match timeout(TOKEN_TIMEOUT, credentials.headers(Extensions::new())).await {
            Ok(Ok(CacheableResource::New { data, .. })) => data,
            Ok(Ok(CacheableResource::NotModified)) => return Err(no_token("the reply held none")),
            Ok(Err(error)) => return Err(self.explain(&error)),
            Err(_) => return Err(no_token("it did not answer in time")),
        };
        let at = Instant::now();
        let rejected = AtomicBool::default();
        Ok(Arc::new(SdkCredentials { credentials, first, at, rejected }))
    }

    fn build(&self) -> Result<Credentials> {
        match &self.0.credential {
            GoogleCredential::Key(key) => service_account::Builder::new(key.to_json())
                .with_access_specifier(AccessSpecifier::from_scopes([SCOPE]))
                .build()
                .map_err(|_| ErrorKind::Invalid.error("the key cannot be used; store the key file as it was downloaded")),
            // The SDK's message may quote the file.
            GoogleCredential::Identity(Owner::Scaler) => credentials::Builder::default().with_scopes([SCOPE]).build().map_err(|error| {
                let problem = if error.is_loading() { "cannot be read" } else { "is not a credential file" };
                ErrorKind::Unresolved.error(format!(
                    "the file in the scaler's GOOGLE_APPLICATION_CREDENTIALS {problem}; mount it, or unset the variable"
                ))
            }),
            GoogleCredential::Identity(Owner::Workload(account)) => federation::credentials(account, &self.0.google.options),
        }
    }

    fn explain(&self, error: &CredentialsError) -> Error {
        if let Some(own) = own_error(error) {
            return own;
        }
        let status = chain(error).find_map(|error| {
            let sdk = error
                .downcast_ref::<google_cloud_gax::error::Error>()
                .and_then(google_cloud_gax::error::Error::http_status_code);
            sdk.or_else(|| Some(error.downcast_ref::<reqwest::Error>()?.status()?.as_u16()))
        });
        // The SDK takes a reply that is cut short or garbled for a refusal, and may quote it:
        // https://github.com/googleapis/google-cloud-rust/issues/5864
        let is_garbled = |error: &(dyn std::error::Error + 'static)| {
            let http = error.downcast_ref::<reqwest::Error>();
            http.is_some_and(|http| http.is_decode() || http.is_body())
        };
        if status.is_none() && chain(error).any(is_garbled) {
            return no_token("its reply could not be read");
        }
        let cause = status.map_or_else(|| root_cause(error), |status| format!("HTTP {status}"));
        let has_file = self.0.google.environment.get("GOOGLE_APPLICATION_CREDENTIALS").is_some();
        let fix = match &self.0.credential {
            GoogleCredential::Key(_) => return ErrorKind::Invalid.error("the key cannot sign; create a new one"),
            GoogleCredential::Identity(Owner::Scaler) if has_file => {
                "check the file in GOOGLE_APPLICATION_CREDENTIALS, and that its pool trusts this cluster".into()
            }
            GoogleCredential::Identity(Owner::Scaler) => {
                "on GKE turn on Workload Identity for the node pool and grant the scaler's ServiceAccount \
                 roles/iam.workloadIdentityUser if it is annotated; elsewhere set GOOGLE_APPLICATION_CREDENTIALS".into()
            }
            GoogleCredential::Identity(Owner::Workload(account)) => format!(
                "the pool in --gke-cluster or --gcp-identity-provider must trust this cluster's issuer and admit {}",
                account.subject
            ),
        };
        let kind = match status {
            _ if error.is_transient() => ErrorKind::Unavailable,
            Some(_) => ErrorKind::Denied,
            // No request was made, as when a file that the credentials name is missing.
            None => ErrorKind::Unresolved,
        };
        kind.error(format!("Google gave no token for {} ({cause}): {fix}", self.grantee()))
    }
}

fn no_token(cause: &str) -> Error {
    ErrorKind::Unavailable.error(format!(
        "Google's token endpoint or metadata server gave no token ({cause}); check the scaler's egress"
    ))
}
