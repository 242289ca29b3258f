//! Google credentials: a service-account key, or an identity. No message here repeats any part of a
//! key.

use aws_lc_rs::signature::RsaKeyPair;
use rustls::pki_types::{PrivatePkcs8KeyDer, pem::PemObject};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};

use crate::{
    base::{Fingerprint, credentials},
    trigger::Owner,
};

/// The OAuth scope of every token. The account's roles decide what the token can do.
pub(super) const SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";

#[derive(Clone)]
pub(crate) struct ServiceAccountKey {
    email: String,
    key_id: String,
    private_key: SecretString,
    pub(crate) project: Option<String>,
}

impl ServiceAccountKey {
    /// Parses a key file. An error's text completes a sentence that begins with the trigger key's
    /// name.
    pub(crate) fn parse(text: &str) -> Result<Self, &'static str> {
        let Ok(Value::Object(json)) = serde_json::from_str(text) else {
            return Err(not_json(text));
        };
        let field =
            |name: &str| json.get(name).and_then(Value::as_str).filter(|value| !value.is_empty());
        // Every other type names a file or a URL, which would let a trigger send the scaler's
        // own token anywhere.
        if field("type") != Some("service_account") {
            return Err(
                "is not of type service_account; for federation or any other type, set podIdentity: gcp",
            );
        }
        if field("universe_domain").is_some_and(|domain| domain != "googleapis.com") {
            return Err("is for a universe other than googleapis.com, which is not supported");
        }
        let (Some(email), Some(key_id), Some(pem)) =
            (field("client_email"), field("private_key_id"), field("private_key"))
        else {
            return Err(
                "lacks client_email, private_key_id or private_key; store the whole key file",
            );
        };
        let der = PrivatePkcs8KeyDer::from_pem_slice(pem.as_bytes()).ok();
        if der.is_none_or(|der| RsaKeyPair::from_pkcs8(der.secret_pkcs8_der()).is_err()) {
            return Err(match pem.contains("\\n") {
                true => {
                    "has a private_key whose line breaks were escaped twice; store the key file as it was downloaded"
                }
                false => {
                    "has a private_key that is not a PKCS#8 RSA key; store the key file as it was downloaded"
                }
            });
        }
        Ok(Self {
            email: email.into(),
            key_id: key_id.into(),
            private_key: pem.into(),
            project: field("project_id").map(str::to_owned),
        })
    }

    pub(super) fn fingerprint(&self) -> Fingerprint {
        Fingerprint::of(["key", &self.email, &self.key_id, self.private_key.expose_secret()])
    }

    /// Only the fields that were checked, so that nothing else in a trigger's key reaches the SDK.
    pub(super) fn to_json(&self) -> Value {
        json!({
            "client_email": self.email,
            "private_key_id": self.key_id,
            "private_key": self.private_key.expose_secret(),
            "project_id": self.project.as_deref().unwrap_or_default(),
        })
    }
}

fn not_json(text: &str) -> &'static str {
    if let Some(mistake) = credentials::wrapping_mistake(text, "private_key") {
        return mistake;
    }
    match text.strip_prefix('{').map(str::trim_start) {
        Some(rest) if rest.starts_with('\'') => {
            "is not JSON: it has single quotes, like a Python dict from a template; render it with to_json"
        }
        Some(_) => {
            "is not JSON: it is cut short, or has real line breaks inside private_key; store the key file as it was downloaded"
        }
        None if text.starts_with(['/', '.', '~'])
            || text.to_ascii_lowercase().ends_with(".json") =>
        {
            "is not JSON: it looks like a path; give the file's contents, or use credentialsFromFile"
        }
        None => "is not JSON; give the contents of a service-account key file",
    }
}

#[derive(Clone)]
pub(crate) enum GoogleCredential {
    Key(ServiceAccountKey),
    Identity(Owner),
}

impl GoogleCredential {
    /// Equal for credentials that Google cannot tell apart.
    pub(crate) fn fingerprint(&self) -> Fingerprint {
        match self {
            Self::Key(key) => key.fingerprint(),
            Self::Identity(owner) => {
                let impersonated = self.impersonated().unwrap_or_default();
                Fingerprint::of(owner.cache_key().into_iter().chain([impersonated]))
            }
        }
    }

    /// The Google service account that a workload's ServiceAccount acts as.
    pub(super) fn impersonated(&self) -> Option<&str> {
        match self {
            Self::Identity(Owner::Workload(account)) => account.google_email.as_deref(),
            _ => None,
        }
    }

    /// The principal that a role must be granted to, in words for an error.
    pub(crate) fn grantee(&self) -> String {
        match (self, self.impersonated()) {
            (Self::Key(_), _) => "the key's service account".into(),
            (Self::Identity(owner), None) => format!("the identity of {}", owner.principal()),
            (Self::Identity(owner), Some(_)) => {
                format!("the Google service account of {}", owner.principal())
            }
        }
    }
}
