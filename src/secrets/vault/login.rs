//! Vault's tokens: the Kubernetes login that gets one, and its revocation or renewal after a read.

use std::time::Duration;

use reqwest::Method;
use secrecy::{ExposeSecret, SecretString};
use serde_json::json;
use tokio::time::{Instant, timeout};

use super::{STORE, Vault, send};
use crate::{
    base::{ErrorKind, Result, quote, text::trim},
    secrets::{StoreContext, reply},
    trigger::Owner,
};

/// If a login that used to work gets a 403 with no reason, that counts as an outage for this long,
/// and then as a refusal.
const UNEXPLAINED_GRACE: Duration = Duration::from_mins(10);
/// The time-out for revoking or renewing a token. It is long, because at a cold start the request
/// queues behind many logins.
const UPKEEP_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a read waits for the revocation or renewal before it returns its value. The wait lets a
/// command such as `check` exit without leaving a lease behind.
const UPKEEP_WAIT: Duration = Duration::from_secs(1);

pub(super) struct VaultToken {
    pub(super) secret: SecretString,
    /// `None` for a batch token, which has no lease and cannot be revoked.
    pub(super) upkeep: Option<Upkeep>,
}

/// What is done with a token after a read.
#[derive(Clone, Copy)]
pub(super) enum Upkeep {
    /// The token is from the scaler's own login. Its lease would otherwise stay, for 32 days by
    /// default.
    Revoke,
    /// The token was given in the authentication, and must stay valid until the next read.
    Renew,
}

impl Upkeep {
    pub(super) const fn label(self) -> &'static str {
        match self {
            Self::Revoke => "revoke",
            Self::Renew => "renew",
        }
    }
}

/// Whether this login has worked before. Vault gives the same bare 403 when a login is wrong and
/// when it cannot reach the API server, so only earlier logins can tell which is likelier.
#[derive(Clone, Copy, Default)]
pub(super) enum LoginHistory {
    #[default]
    NeverWorked,
    Worked,
    RefusedSince(Instant),
}

impl LoginHistory {
    /// Records a bare 403, and says whether it may still be an outage.
    fn record_refusal(&mut self) -> bool {
        match *self {
            Self::NeverWorked => false,
            Self::Worked => {
                *self = Self::RefusedSince(Instant::now());
                true
            }
            Self::RefusedSince(first) => first.elapsed() < UNEXPLAINED_GRACE,
        }
    }
}

impl Vault {
    /// <https://developer.hashicorp.com/vault/api-docs/auth/kubernetes#login>
    pub(super) async fn log_in(&self, owner: &Owner, context: &StoreContext) -> Result<VaultToken> {
        let audience = &context.options.vault_audience;
        let jwt = match owner {
            Owner::Workload(account) => (account.mint)(audience.clone()).await?,
            Owner::Scaler => own_token(context).await?,
        };
        let path = format!("auth/{}/login", self.mount);
        let body = json!({ "role": self.role, "jwt": jwt.expose_secret() });
        let reply = send(self.request(Method::PUT, &path, context).json(&body)).await?;
        let role = quote(&self.role);
        let who = owner.principal();
        let said = reply.text("/errors/0");
        // Vault has no error codes, so its words tell the causes apart.
        let advice = match (reply.status, reply.text("/auth/client_token")) {
            (200, "") => return Err(reply.malformed()),
            (200, token) => {
                *self.logins.lock() = LoginHistory::Worked;
                let has_lease = reply.text("/auth/token_type") != "batch";
                let upkeep = has_lease.then_some(Upkeep::Revoke);
                return Ok(VaultToken { secret: token.into(), upkeep });
            }
            _ if said.contains("invalid role name") => {
                format!("there is no role {role}; create it or correct the name")
            }
            _ if said.contains("not authorized") => format!(
                "the role {role} does not admit {who}; add it to the role's bound_service_account_names and bound_service_account_namespaces"
            ),
            _ if said.contains("audience") => format!(
                "the role {role} wants another audience than {}; change the role, or the scaler's --vault-audience",
                quote(audience)
            ),
            (403, _) if self.logins.lock().record_refusal() => {
                return Err(ErrorKind::Unavailable.error(format!(
                    "Vault answers HTTP 403 to the login of {who}, which worked before; check that Vault can reach the API server"
                )));
            }
            _ => format!(
                "the login of {who} is refused; check mount and that Vault can reach the API server, and give its Kubernetes auth a token_reviewer_jwt of its own, since the API server does not take a token for the audience {}",
                quote(audience)
            ),
        };
        Err(reply.refusal(&advice))
    }

    /// Revokes or renews the token, and counts the outcome. A failure does not fail the read.
    pub(super) async fn finish_with(&self, token: &VaultToken, context: &StoreContext) {
        let Some(upkeep) = token.upkeep else { return };
        let path = format!("auth/token/{}-self", upkeep.label());
        // Vault needs no body, but some proxies refuse a PUT that has no `Content-Length`.
        let request = self.request_with(token, Method::PUT, &path, context).json(&json!({}));
        let outcomes = context.vault_upkeep.clone();
        let task = tokio::spawn(async move {
            let reply = timeout(UPKEEP_TIMEOUT, send(request)).await;
            let reply = reply.unwrap_or_else(|_| Err(reply::unavailable(STORE, "it is slow")));
            let outcome = reply.and_then(|reply| match (reply.status, upkeep) {
                (200..300, _) => Ok(()),
                // A token with a limited number of uses is already gone if the read was its last.
                (403, Upkeep::Revoke) if reply.text("/errors/0").contains("invalid token") => {
                    Ok(())
                }
                _ => Err(reply.refusal("give the token Vault's default policy")),
            });
            outcomes.count(upkeep.label(), &outcome);
        });
        timeout(UPKEEP_WAIT, task).await.ok();
    }
}

/// The file is read at each login, because the kubelet rotates it.
async fn own_token(context: &StoreContext) -> Result<SecretString> {
    let path = context.options.vault_token_file.as_ref().ok_or_else(|| {
        ErrorKind::Unresolved.error("the scaler has no token of its own for Vault; set --vault-token-file (the chart's vault.projectToken), or give credential.serviceAccountName")
    })?;
    let token = tokio::fs::read_to_string(path).await.map_err(|error| {
        ErrorKind::Unresolved
            .error(format!("the scaler's --vault-token-file cannot be read ({error}); mount it"))
    })?;
    Ok(trim(&token).into())
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_bare_refusal_is_an_outage_for_ten_minutes_and_only_after_a_login_has_worked() {
        assert!(!LoginHistory::default().record_refusal());
        let mut history = LoginHistory::Worked;
        // The time counts from the first refusal, however long Vault was down before it.
        advance(Duration::from_hours(1)).await;
        for minute in 0..12 {
            assert_eq!(history.record_refusal(), minute < 10, "minute {minute}");
            advance(Duration::from_mins(1)).await;
        }
    }
}
