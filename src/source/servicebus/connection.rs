//! Connection strings. No message here repeats any part of one.

use std::{collections::HashMap, sync::Arc};

use secrecy::{ExposeSecret, SecretString};

use crate::{
    base::{Fingerprint, credentials, text},
    cloud::azure::{Endpoint, EntraTokens},
};

pub(crate) struct Connection {
    pub(crate) endpoint: Endpoint,
    pub(crate) credential: Credential,
    pub(crate) entity_path: Option<String>,
}

impl Connection {
    /// An error completes a sentence that begins with the key's name.
    pub(crate) fn parse(string: &str) -> Result<Self, &'static str> {
        if let Some(mistake) = credentials::wrapping_mistake(string, "endpoint=") {
            return Err(mistake);
        }
        let mut parts = HashMap::new();
        for part in string.split(';').map(text::trim).filter(|part| !part.is_empty()) {
            let (name, value) = part.split_once('=').ok_or(
                "has a part with no '='; it must look like \
                 Endpoint=sb://…;SharedAccessKeyName=…;SharedAccessKey=…",
            )?;
            let earlier = parts.insert(name.trim().to_ascii_lowercase(), value.trim());
            if earlier.is_some_and(|earlier| earlier != value.trim()) {
                return Err("gives one part twice with different values; keep one");
            }
        }
        let part = |name: &str| parts.get(name).copied().filter(|value| !value.is_empty());

        let address = part("endpoint").ok_or(
            "has no Endpoint; copy the whole connection string of a Service Bus shared access policy",
        )?;
        let emulator = part("usedevelopmentemulator").map_or(Some(false), text::boolean);
        let endpoint =
            match emulator.ok_or("has a UseDevelopmentEmulator that is neither true nor false")? {
                true => Endpoint::emulator(address),
                false => Endpoint::https(address),
            };
        let endpoint = endpoint.ok_or(
            "has an Endpoint that is not sb://HOST/; plain HTTP needs UseDevelopmentEmulator=true",
        )?;

        let rule = (part("sharedaccesskeyname"), part("sharedaccesskey"));
        let credential = match (part("sharedaccesssignature"), rule) {
            (Some(token), _) => Credential::Signature(signature(token)?.into()),
            (None, (Some(rule), Some(key))) => {
                Credential::Key { rule: rule.into(), key: key.into() }
            }
            (None, (Some(_), None)) => return Err("has no SharedAccessKey; copy the whole string"),
            (None, (None, Some(_))) => {
                return Err("has no SharedAccessKeyName; copy the whole string");
            }
            (None, (None, None)) => {
                return Err("has neither a SharedAccessKey nor a SharedAccessSignature; for an \
                            identity, set podIdentity: azure-workload and namespace instead");
            }
        };
        let entity_path = part("entitypath").map(str::to_owned);
        Ok(Self { endpoint, credential, entity_path })
    }
}

/// Checks the form of a signature. Service Bus answers a malformed one with 500, which would look
/// like an outage.
fn signature(token: &str) -> Result<String, &'static str> {
    let fields = token.strip_prefix("SharedAccessSignature ").unwrap_or(token).trim();
    let has = |name: &str| fields.split('&').any(|field| field.starts_with(name));
    if ["sr=", "sig=", "se=", "skn="].into_iter().all(has)
        && fields.bytes().all(|b| b.is_ascii_graphic())
    {
        return Ok(format!("SharedAccessSignature {fields}"));
    }
    Err("has a SharedAccessSignature that is not sr=…&sig=…&se=…&skn=…; issue a new one")
}

#[derive(Clone)]
pub(crate) enum Credential {
    Key {
        rule: SecretString,
        key: SecretString,
    },
    /// A whole `Authorization` value that somebody else signed. It cannot be renewed.
    Signature(SecretString),
    Identity(Arc<EntraTokens>),
}

impl Credential {
    /// Equal for credentials that Service Bus cannot tell apart.
    pub(crate) fn fingerprint(&self) -> Fingerprint {
        match self {
            Self::Key { rule, key } => {
                Fingerprint::of(["key", rule.expose_secret(), key.expose_secret()])
            }
            Self::Signature(token) => Fingerprint::of(["signature", token.expose_secret()]),
            Self::Identity(tokens) => tokens.identity.fingerprint(),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use secrecy::ExposeSecret;

    use super::*;

    #[test]
    fn case_spaces_unknown_parts_and_a_padded_key_are_read() {
        let string = " endpoint = sb://Bus.example/ ;\r\nSHAREDACCESSKEYNAME=r;SharedAccessKey=a2V5==;\
                      TransportType=Amqp;EntityPath=orders;;";
        let connection = Connection::parse(string).unwrap();
        assert_eq!(connection.endpoint.url().as_str(), "https://bus.example/");
        assert_eq!(connection.entity_path.as_deref(), Some("orders"));
        let Credential::Key { rule, key } = connection.credential else { panic!("not a key") };
        assert_eq!((rule.expose_secret(), key.expose_secret()), ("r", "a2V5=="));
    }

    #[test]
    fn each_mistake_is_named() {
        for (string, cause) in [
            ("\"Endpoint=sb://a/\"", "quotes"),
            ("RW5kcG9pbnQ9c2I6Ly9hLw==", "base64"),
            ("Endpoint=sb://a/;oops", "no '='"),
            ("AccountName=a;AccountKey=b", "no Endpoint"),
            (
                "Endpoint=http://a/;SharedAccessKeyName=r;SharedAccessKey=k",
                "UseDevelopmentEmulator",
            ),
            ("Endpoint=sb://a/;SharedAccessKeyName=r;SharedAccessKey=", "no SharedAccessKey;"),
            ("Endpoint=sb://a/;SharedAccessKey=k", "no SharedAccessKeyName"),
            ("Endpoint=sb://a/;Authentication=Managed Identity", "podIdentity"),
            ("Endpoint=sb://a/;SharedAccessSignature=garbage", "sr=…"),
            ("Endpoint=sb://a/;Endpoint=sb://b/", "twice"),
        ] {
            let problem = Connection::parse(string).err().unwrap();
            assert!(problem.contains(cause), "{string}: {problem}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_key_survives_any_order_of_parts(key in "[A-Za-z0-9+/]{8,43}={0,2}", turn in 0..3_usize) {
            let mut parts = ["Endpoint=sb://a/".into(), "SharedAccessKeyName=r".into(), format!("SharedAccessKey={key}")];
            parts.rotate_left(turn);
            let parsed = Connection::parse(&parts.join(";")).unwrap().credential;
            let Credential::Key { key: parsed, .. } = parsed else { panic!("not a key") };
            prop_assert_eq!(parsed.expose_secret(), key);
        }
    }
}
