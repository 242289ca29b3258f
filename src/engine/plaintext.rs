//! Warns when KEDA sends a trigger's requests in plain text, and should use TLS.

use parking_lot::{Mutex, Once};
use tracing::warn;

use super::ObjectName;
use crate::{
    resolve::is_credential,
    source::SCHEMAS,
    trigger::{Request, Transport},
};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Plaintext {
    /// The request holds a credential, and has crossed the network.
    WithCredential,
    /// The port serves TLS too, and `--allow-plaintext` has let the request in.
    BesideTls,
}

/// The warning, if any, about how one trigger's newest request was sent.
#[derive(Default)]
pub(super) struct PlaintextWarning {
    newest: Mutex<LastRequest>,
    logged: Once,
}

#[derive(Default)]
struct LastRequest {
    /// The request's transport, and its number of keys. One trigger's requests differ in their keys
    /// only when KEDA drops a `FromEnv` key whose variable is empty.
    request: (Transport, u16),
    plaintext: Option<Plaintext>,
}

impl PlaintextWarning {
    /// Records how a request came. Searching the metadata for a credential is slow, so that is done
    /// only if the request differs from the last.
    pub(super) fn record(&self, object: &ObjectName, request: &Request) {
        let keys = u16::try_from(request.metadata.len()).unwrap_or(u16::MAX);
        let mut newest = self.newest.lock();
        if newest.request == (request.transport, keys) {
            return;
        }
        let plaintext = Plaintext::of(request);
        *newest = LastRequest { request: (request.transport, keys), plaintext };
        if let Some(exposed @ Plaintext::WithCredential) = plaintext {
            self.logged.call_once(|| warn!(%object, "{}", exposed.warning()));
        }
    }

    pub(super) fn text(&self) -> Option<&'static str> {
        self.newest.lock().plaintext.map(Plaintext::warning)
    }
}

impl Plaintext {
    fn of(request: &Request) -> Option<Self> {
        let Transport::Plaintext { is_loopback, is_beside_tls } = request.transport else {
            return None;
        };
        let mut metadata = request.metadata.iter();
        if !is_loopback && metadata.any(|(key, value)| is_credential(SCHEMAS, key, value)) {
            return Some(Self::WithCredential);
        }
        is_beside_tls.then_some(Self::BesideTls)
    }

    fn warning(self) -> &'static str {
        match self {
            Self::WithCredential => {
                "a credential crosses the network in plain text; rotate it, and give it as \"%NAME%\" or by authenticationRef, or use TLS"
            }
            Self::BesideTls => {
                "KEDA still calls in plain text; give the trigger enableTLS or caCert"
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Plaintext::*, *};

    #[test]
    fn only_a_credential_that_crosses_the_network_without_tls_is_exposed() {
        let plain =
            |is_loopback, is_beside_tls| Transport::Plaintext { is_loopback, is_beside_tls };
        let key = "Endpoint=sb://bus/;SharedAccessKeyName=a;SharedAccessKey=b";
        for (typed, value, transport, expected) in [
            ("connectionFromEnv", key, plain(false, false), Some(WithCredential)),
            ("connection", key, plain(false, true), Some(WithCredential)),
            ("credentialsFromEnv", "{\"type\": 1}", plain(false, false), Some(WithCredential)),
            ("leftoverFromEnv", key, plain(false, false), Some(WithCredential)),
            ("connectionFromEnv", key, plain(true, false), None),
            ("connectionFromEnv", key, plain(true, true), Some(BesideTls)),
            ("connectionFromEnv", key, Transport::Tls, None),
            ("connection", "%BUS%", plain(false, false), None),
            ("connectionFromSecret", "bus/connection", plain(false, true), Some(BesideTls)),
            ("queueNameFromEnv", "orders", plain(false, false), None),
        ] {
            let metadata = [(typed.to_owned(), value.to_owned())].into();
            let request = Request { metadata, transport, ..Request::default() };
            assert_eq!(Plaintext::of(&request), expected, "{typed}");
        }
    }

    #[test]
    fn the_warning_follows_a_variable_that_is_set_later_and_the_move_to_tls() {
        let warning = PlaintextWarning::default();
        let text_after = |request: &Request| {
            warning.record(&ObjectName::of(request), request);
            warning.text()
        };
        let transport = Transport::Plaintext { is_loopback: false, is_beside_tls: false };
        let mut request = Request { transport, ..Request::default() };
        assert_eq!(text_after(&request), None);
        request.metadata.insert("connectionFromEnv".into(), "SharedAccessKey=b".into());
        assert_eq!(
            [text_after(&request), text_after(&request)],
            [Some(WithCredential.warning()); 2]
        );
        request.transport = Transport::Tls;
        assert_eq!(text_after(&request), None);
    }
}
