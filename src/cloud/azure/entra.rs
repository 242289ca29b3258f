//! Gets access tokens from Microsoft Entra, in exchange for a client secret or for a Kubernetes
//! token that is sent as a client assertion.
//!
//! <https://learn.microsoft.com/entra/workload-id/workload-identity-federation>

use std::{sync::Arc, time::Duration};

use azure_core::{
    cloud::CustomConfiguration,
    credentials::TokenCredential,
    http::{
        AsyncRawResponse, ClientMethodOptions, ClientOptions, Context, HttpClient, Request,
        RetryOptions, Transport,
        policies::{Policy, PolicyResult},
    },
    time::OffsetDateTime,
};
use azure_identity::{
    ClientAssertion, ClientAssertionCredential, ClientAssertionCredentialOptions,
    ClientSecretCredential, ClientSecretCredentialOptions,
};
use secrecy::{ExposeSecret, SecretString};
use tokio::time::{Instant, timeout};

use super::{ClientProof, EntraIdentity};
use crate::{
    base::{Environment, Error, ErrorKind, Fingerprint, Pool, Result, root_cause},
    cloud::{
        Http,
        token::{TOKEN_TIMEOUT, Token, TokenCache, own_error},
    },
    trigger::Owner,
};

const AUDIENCE: &str = "api://AzureADTokenExchange";
const TOKEN_FILE_VARIABLE: &str = "AZURE_FEDERATED_TOKEN_FILE";
/// Set in a pod that uses an AKS identity binding, whose token is good only at that proxy.
/// <https://learn.microsoft.com/azure/aks/identity-bindings-concepts>
const PROXY_VARIABLE: &str = "AZURE_KUBERNETES_TOKEN_PROXY";

/// The tokens of all identities.
pub(crate) struct Entra {
    http: Http,
    token_file: Option<String>,
    has_identity_binding: bool,
    /// Keyed by identity and by scope, so that a token for one service never goes to another.
    tokens: Pool<(Fingerprint, &'static str), EntraTokens>,
}

impl Entra {
    pub(crate) fn new(http: Http, environment: &Environment) -> Self {
        let token_file = environment.get(TOKEN_FILE_VARIABLE).map(Into::into);
        let has_identity_binding = environment.setting(PROXY_VARIABLE).is_some();
        Self { http, token_file, has_identity_binding, tokens: Pool::default() }
    }

    pub(crate) fn tokens(&self, identity: EntraIdentity, scope: &'static str) -> Arc<EntraTokens> {
        self.tokens.share((identity.fingerprint(), scope), || EntraTokens {
            identity,
            scope,
            http: self.http.clone(),
            token_file: self.token_file.clone(),
            has_identity_binding: self.has_identity_binding,
            cache: TokenCache::default(),
        })
    }
}

/// One identity's tokens for one scope.
pub(crate) struct EntraTokens {
    pub(crate) identity: EntraIdentity,
    scope: &'static str,
    http: Http,
    token_file: Option<String>,
    has_identity_binding: bool,
    cache: TokenCache,
}

impl EntraTokens {
    pub(crate) async fn get(self: &Arc<Self>) -> Result<SecretString> {
        self.cache.get(|| self.clone().exchange()).await
    }

    /// Has the token replaced, after a 401.
    pub(crate) fn invalidate(&self) {
        self.cache.invalidate();
    }

    async fn exchange(self: Arc<Self>) -> Result<Token> {
        let EntraIdentity { proof, client_id, tenant_id, authority } = &self.identity;
        let mut cloud = CustomConfiguration::default();
        cloud.authority_host = authority.url().to_string();
        let client_options = ClientOptions {
            cloud: Some(Arc::new(cloud.into())),
            per_call_policies: vec![Arc::new(ExplainRefusal {
                proof: proof.clone(),
                has_identity_binding: self.has_identity_binding,
            })],
            retry: RetryOptions::none(),
            transport: Some(Transport::new(Arc::new(self.http.clone()))),
            ..ClientOptions::default()
        };
        let exchange = async {
            let credential: Arc<dyn TokenCredential> = match proof {
                ClientProof::Federated(owner) => ClientAssertionCredential::new(
                    tenant_id.clone(),
                    client_id.clone(),
                    Assertion { owner: owner.clone(), token_file: self.token_file.clone() },
                    Some(ClientAssertionCredentialOptions { client_options }),
                )?,
                ClientProof::Secret(secret) => ClientSecretCredential::new(
                    tenant_id,
                    client_id.clone(),
                    secret.expose_secret().to_owned().into(),
                    Some(ClientSecretCredentialOptions { client_options }),
                )?,
            };
            credential.get_token(&[self.scope], None).await
        };
        let explain = |error| {
            own_error(&error).unwrap_or_else(|| {
                unreachable_authority(&root_cause(&error).replace(authority.host(), "…"))
            })
        };
        let token = timeout(TOKEN_TIMEOUT, exchange)
            .await
            .map_err(|_| unreachable_authority("it did not answer in time"))?
            .map_err(explain)?;
        // The SDK reads a reply of `{}` as an empty token.
        if token.token.secret().is_empty() {
            return Err(unreachable_authority("its reply held no token"));
        }
        let lifetime = Duration::try_from(token.expires_on - OffsetDateTime::now_utc());
        Ok(Token {
            secret: token.token.secret().into(),
            expires: Instant::now() + lifetime.unwrap_or_default(),
        })
    }
}

#[async_trait::async_trait]
impl HttpClient for Http {
    async fn execute_request(&self, request: &Request) -> azure_core::Result<AsyncRawResponse> {
        let _permit = self.permit(request.url()).await;
        let pool = self.pool(request.url());
        let pool = pool.map_err(|error| wrap(unreachable_authority(&root_cause(&error))))?;
        let response = pool.execute_request(request).await?;
        self.note_status(request.url(), *response.status());
        Ok(response)
    }
}

/// Turns Entra's error replies into the scaler's errors before the SDK sees them. The SDK fails to
/// parse a description that holds a JSON escape, as real ones do, and the status and code are then
/// lost. That is because it borrows the description as a `&str`:
/// <https://github.com/Azure/azure-sdk-for-rust/pull/3479>
#[derive(Debug)]
struct ExplainRefusal {
    proof: ClientProof,
    has_identity_binding: bool,
}

#[async_trait::async_trait]
impl Policy for ExplainRefusal {
    async fn send(
        &self,
        context: &Context,
        request: &mut Request,
        next: &[Arc<dyn Policy>],
    ) -> PolicyResult {
        let response = next[0].send(context, request, &next[1..]).await?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let body: serde_json::Value =
            serde_json::from_slice(&response.into_body().collect().await?).unwrap_or_default();
        Err(wrap(self.explain(*status, body["error_codes"][0].as_u64())))
    }
}

impl ExplainRefusal {
    /// <https://learn.microsoft.com/entra/identity-platform/reference-error-codes>
    fn explain(&self, status: u16, code: Option<u64>) -> Error {
        if status >= 500 || matches!(status, 408 | 429) {
            return unreachable_authority(&format!("HTTP {status}"));
        }
        if let Some(code @ (50_166 | 90_061)) = code {
            return ErrorKind::Unavailable.error(format!(
                "Microsoft Entra could not reach the cluster's OIDC issuer (HTTP {status}, AADSTS{code}); \
                 if it lasts, check that the issuer's URL is public"
            ));
        }
        if (300..400).contains(&status) {
            return ErrorKind::Denied.error(format!(
                "the authority redirects (HTTP {status}), and redirects are never followed; name Microsoft Entra's own host"
            ));
        }
        let fix = match code {
            Some(700_016) => {
                "the tenant has no such client; check the client and tenant IDs".into()
            }
            Some(90_002 | 900_023) => {
                "there is no such tenant; check the tenant ID and the authority".into()
            }
            _ if matches!(self.proof, ClientProof::Secret(_)) => {
                "its secret may be wrong or expired; store a current secret's value, not its ID"
                    .into()
            }
            _ if self.has_identity_binding
                && matches!(self.proof, ClientProof::Federated(Owner::Scaler)) =>
            {
                format!(
                    "the pod uses an AKS identity binding ({PROXY_VARIABLE} is set), which the scaler does not support; \
                 remove the pod's annotation azure.workload.identity/use-identity-binding and give the identity a \
                 federated credential for this cluster's issuer, or use identityOwner: workload"
                )
            }
            _ => format!(
                "give the identity a federated credential with that subject, this cluster's issuer \
                 and the audience {AUDIENCE}"
            ),
        };
        let what = if matches!(self.proof, ClientProof::Secret(_)) { "" } else { "the token of " };
        let code = code.map(|code| format!(", AADSTS{code}")).unwrap_or_default();
        ErrorKind::Denied.error(format!(
            "Microsoft Entra refused {what}{} (HTTP {status}{code}): {fix}",
            self.proof.principal()
        ))
    }
}

/// Carries the scaler's own error through the SDK, for [`own_error`] to find.
fn wrap(error: Error) -> azure_core::Error {
    azure_core::Error::new(azure_core::error::ErrorKind::Credential, error)
}

fn unreachable_authority(cause: &str) -> Error {
    ErrorKind::Unavailable.error(format!(
        "Microsoft Entra gave no token ({cause}); check the authority host and the scaler's egress"
    ))
}

#[derive(Debug)]
struct Assertion {
    owner: Owner,
    token_file: Option<String>,
}

#[async_trait::async_trait]
impl ClientAssertion for Assertion {
    async fn secret(&self, _: Option<ClientMethodOptions<'_>>) -> azure_core::Result<String> {
        let token = match &self.owner {
            Owner::Scaler => projected_token(self.token_file.as_deref()).await,
            Owner::Workload(account) => (account.mint)(AUDIENCE.into()).await,
        };
        token.map(|token| token.expose_secret().into()).map_err(wrap)
    }
}

/// Reads the scaler's own token. This is done at each exchange, because the kubelet rotates the
/// file.
async fn projected_token(path: Option<&str>) -> Result<SecretString> {
    let unresolved = |problem: String| {
        ErrorKind::Unresolved.error(format!(
            "{problem}; label the scaler's pod azure.workload.identity/use: \"true\" and restart it"
        ))
    };
    let path =
        path.ok_or_else(|| unresolved(format!("the scaler has no {TOKEN_FILE_VARIABLE}")))?;
    let token = tokio::fs::read_to_string(path).await.map_err(|error| {
        unresolved(format!("the file in {TOKEN_FILE_VARIABLE} cannot be read ({error})"))
    })?;
    Ok(crate::base::text::trim(&token).into())
}
