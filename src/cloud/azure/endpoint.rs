//! The address of a namespace or an authority, from any way that people write one.

use url::Url;

/// A scheme, host and port, with nothing else. It may have come from a Secret.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Endpoint(Url);

impl Endpoint {
    /// AMQP's ports, which strings written for a messaging client may carry.
    const AMQP_PORTS: [u16; 2] = [5671, 5672];
    const EMULATOR_PORT: u16 = 5300;

    /// Takes `host`, `host:port`, or either as a URL of a scheme that Azure's tools print.
    pub(crate) fn https(text: &str) -> Option<Self> {
        Self::parse(text, "https", &["sb", "amqps", "https"], 443)
    }

    /// A namespace's short name under `suffix`, or its whole host if it has a dot.
    pub(crate) fn of_namespace(namespace: &str, suffix: &str) -> Option<Self> {
        match namespace {
            whole if whole.contains(['.', ':']) => Self::https(whole),
            name if name.contains('/') => None,
            name => Self::https(&format!("{name}.{}", suffix.trim_start_matches('.'))),
        }
    }

    /// The emulator's management API, which speaks plain HTTP.
    pub(crate) fn emulator(text: &str) -> Option<Self> {
        Self::parse(text, "http", &["sb", "amqp", "http"], Self::EMULATOR_PORT)
    }

    fn parse(text: &str, scheme: &str, accepted: &[&str], default_port: u16) -> Option<Self> {
        let (given, rest) = text.split_once("://").unwrap_or((scheme, text));
        let address = rest.split('/').next()?;
        let plain = |b: u8| b.is_ascii_alphanumeric() || b".-_:[]".contains(&b);
        if !accepted.iter().any(|s| s.eq_ignore_ascii_case(given)) || !address.bytes().all(plain) {
            return None;
        }
        // Parse with a scheme that has no default port. Otherwise `Url` would drop a port of 80 or
        // 443.
        let given = Url::parse(&format!("sb://{address}")).ok()?;
        let port = given.port().filter(|port| !Self::AMQP_PORTS.contains(port));
        let host = given.host_str()?.trim_end_matches('.');
        let port = port.unwrap_or(default_port);
        Url::parse(&format!("{scheme}://{host}:{port}/")).ok().map(Self)
    }

    pub(crate) fn host(&self) -> &str {
        self.0.host_str().unwrap_or_default()
    }

    pub(crate) fn is_plain(&self) -> bool {
        self.0.scheme() == "http"
    }

    pub(crate) fn url(&self) -> &Url {
        &self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_an_address_gives_one_url() {
        for text in [
            "bus.example",
            "sb://Bus.Example/",
            "HTTPS://bus.example:443/x",
            "amqps://bus.example.:5671",
        ] {
            assert_eq!(Endpoint::https(text).unwrap().url().as_str(), "https://bus.example/");
        }
        let emulator = |text| Endpoint::emulator(text).unwrap().url().to_string();
        assert_eq!(emulator("sb://localhost"), "http://localhost:5300/");
        assert_eq!(emulator("sb://localhost:80"), "http://localhost/");
    }

    #[test]
    fn an_address_that_hides_another_host_is_refused() {
        for text in [
            "a.servicebus.windows.net@b.example",
            "b.example#.servicebus.windows.net",
            "b.example\\.a",
            "b.example?a",
            "http://a.example",
            "sb://",
            "a b",
        ] {
            assert!(Endpoint::https(text).is_none(), "{text}");
        }
    }
}
