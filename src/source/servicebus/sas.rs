//! Shared access signatures: <https://learn.microsoft.com/azure/service-bus-messaging/service-bus-sas>

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use aws_lc_rs::hmac;
use base64::{Engine, prelude::BASE64_STANDARD};
use url::form_urlencoded::byte_serialize;

/// A signature's lifetime, which is long enough to allow for a node's wrong clock.
pub(super) const LIFETIME: Duration = Duration::from_hours(1);

/// An `Authorization` value for `audience`: the request's URL without its query, which suits a
/// rule on the entity as well as one on the namespace.
pub(super) fn token(audience: &str, rule: &str, key: &str, now: SystemTime) -> String {
    let expiry = (now + LIFETIME).duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
    let resource = encode(audience);
    let signature = encode(&sign(&resource, expiry, key));
    format!("SharedAccessSignature sr={resource}&sig={signature}&se={expiry}&skn={}", encode(rule))
}

/// The key is used as text. It looks like base64, but must not be decoded.
fn sign(resource: &str, expiry: u64, key: &str) -> String {
    let key = hmac::Key::new(hmac::HMAC_SHA256, key.as_bytes());
    BASE64_STANDARD.encode(hmac::sign(&key, format!("{resource}\n{expiry}").as_bytes()))
}

fn encode(text: &str) -> String {
    byte_serialize(text.as_bytes()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: &str = "bm90LWEtcmVhbC1rZXk=";
    const EXPIRY: u64 = 1_700_000_000;

    /// Made with Microsoft's Python SDK and with OpenSSL.
    #[test]
    fn signatures_match_other_signers() {
        for (resource, signature) in [
            (
                "https%3A%2F%2Fexample.servicebus.windows.net",
                "lrmdDX+Ek1XXE4aUkizJGjhRctaJsbNbQyIx7BepMeE=",
            ),
            (
                "https%3A%2F%2Fexample.servicebus.windows.net%2Forders",
                "MdlSwEkVKoL5gz4eaC52noIwFB/M/oJ3sWfRohi7yYM=",
            ),
            (
                "https%3a%2f%2fexample.servicebus.windows.net%2forders%3fapi-version%3d2021-05",
                "S8ssjVTwIanh1KbORUk43dr7Ns9rGNkmVcJPfNfbdYw=",
            ),
        ] {
            assert_eq!(sign(resource, EXPIRY, KEY), signature);
        }
    }

    #[test]
    fn every_field_of_a_token_is_encoded() {
        let now = UNIX_EPOCH + Duration::from_secs(EXPIRY) - LIFETIME;
        assert_eq!(
            token("https://example.servicebus.windows.net/orders", "a&b\n", KEY, now),
            "SharedAccessSignature sr=https%3A%2F%2Fexample.servicebus.windows.net%2Forders\
             &sig=MdlSwEkVKoL5gz4eaC52noIwFB%2FM%2FoJ3sWfRohi7yYM%3D&se=1700000000&skn=a%26b%0A"
        );
    }
}
