//! Who may do what in the simulated namespace.

use std::collections::HashMap;

use aws_lc_rs::hmac;
use base64::{Engine, prelude::BASE64_STANDARD};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::support::pki::unix_now;

/// A shared access policy.
#[derive(Clone)]
pub struct Rule {
    pub name: String,
    pub key: String,
    /// The entity that it sits on, or empty for the namespace.
    pub entity: String,
    /// Without it, only messages may be sent and received.
    pub manage: bool,
    /// Without it and `manage`, they may only be sent.
    pub listen: bool,
}

impl Rule {
    pub fn new(name: &str) -> Self {
        let key = BASE64_STANDARD.encode(format!("the key of {name:.<21}"));
        Self { name: name.into(), key, entity: String::new(), manage: true, listen: true }
    }

    pub fn on(self, entity: &str) -> Self {
        Self { entity: entity.to_lowercase(), ..self }
    }

    /// A whole `SharedAccessSignature …` token.
    pub fn signature(&self, audience: &str, expiry: u64) -> String {
        let encode = |text: &str| utf8_percent_encode(text, NON_ALPHANUMERIC).to_string();
        let resource = encode(audience);
        let signature = encode(&self.sign(&resource, &expiry.to_string()));
        format!("SharedAccessSignature sr={resource}&sig={signature}&se={expiry}&skn={}", self.name)
    }

    fn sign(&self, resource: &str, expiry: &str) -> String {
        let key = hmac::Key::new(hmac::HMAC_SHA256, self.key.as_bytes());
        BASE64_STANDARD.encode(hmac::sign(&key, format!("{resource}\n{expiry}").as_bytes()))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Claim {
    Any,
    Listen,
    Manage,
}

/// Checks the fields of a SAS token for `path`, which is in lower case. An error is the reply.
pub(super) fn verify(
    fields: &str,
    rules: &HashMap<String, Rule>,
    path: &str,
    claim: Claim,
) -> Result<(), (u16, &'static str)> {
    let fields: HashMap<_, _> =
        fields.split('&').filter_map(|field| field.split_once('=')).collect();
    let [Some(resource), Some(signature), Some(expiry), Some(name)] =
        ["sr", "sig", "se", "skn"].map(|name| fields.get(name).copied())
    else {
        return Err((500, "The service was unable to process the request."));
    };
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let rule = rules.get(&decode(name)).filter(|rule| {
        covers(&rule.entity, path) && rule.sign(resource, expiry) == decode(signature)
    });
    let rule = rule.ok_or((401, "InvalidSignature: The token has an invalid signature."))?;
    if expiry.parse().is_ok_and(|expiry: u64| expiry < unix_now()) {
        return Err((401, "ExpiredToken: The token is expired."));
    }
    let audience = url::Url::parse(&decode(resource)).ok();
    if audience.is_none_or(|audience| {
        !covers(audience.path().trim_matches('/').to_lowercase().as_str(), path)
    }) {
        return Err((401, "InvalidAudience: The token has an invalid audience."));
    }
    match claim {
        Claim::Manage if !rule.manage => {
            Err((401, "Manage,EntityRead claims required for this operation."))
        }
        Claim::Listen if !rule.manage && !rule.listen => Err((
            401,
            "Unauthorized access. 'Listen' claim(s) are required to perform this operation.",
        )),
        _ => Ok(()),
    }
}

/// Whether `path` is `scope` or under it. An empty scope is the namespace.
pub(super) fn covers(scope: &str, path: &str) -> bool {
    scope.is_empty()
        || path.strip_prefix(scope).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}
