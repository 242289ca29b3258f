//! Azure's clouds, and the address of a host in one.

use url::Url;

use crate::trigger::is_under;

pub(crate) struct AzureCloud {
    /// As KEDA's `cloud` key takes them.
    names: &'static [&'static str],
    pub(crate) servicebus_suffix: &'static str,
    pub(crate) authority: &'static str,
    key_vault_suffix: &'static str,
    pub(crate) key_vault_scope: &'static str,
}

static CLOUDS: [AzureCloud; 4] = [
    AzureCloud {
        names: &["AzurePublicCloud", "AzureCloud"],
        servicebus_suffix: "servicebus.windows.net",
        authority: "login.microsoftonline.com",
        key_vault_suffix: "vault.azure.net",
        key_vault_scope: "https://vault.azure.net/.default",
    },
    AzureCloud {
        names: &["AzureUSGovernmentCloud", "AzureUSGovernment"],
        servicebus_suffix: "servicebus.usgovcloudapi.net",
        authority: "login.microsoftonline.us",
        key_vault_suffix: "vault.usgovcloudapi.net",
        key_vault_scope: "https://vault.usgovcloudapi.net/.default",
    },
    AzureCloud {
        names: &["AzureChinaCloud"],
        servicebus_suffix: "servicebus.chinacloudapi.cn",
        authority: "login.chinacloudapi.cn",
        key_vault_suffix: "vault.azure.cn",
        key_vault_scope: "https://vault.azure.cn/.default",
    },
    AzureCloud {
        names: &["AzureGermanCloud"],
        servicebus_suffix: "servicebus.cloudapi.de",
        authority: "login.microsoftonline.de",
        key_vault_suffix: "vault.microsoftazure.de",
        key_vault_scope: "https://vault.microsoftazure.de/.default",
    },
];

/// China's second authority, which Microsoft's documentation gives.
const CHINA_PARTNER_AUTHORITY: &str = "login.partner.microsoftonline.cn";

impl AzureCloud {
    /// The name for a cloud whose suffix the trigger gives.
    pub(crate) const PRIVATE: &str = "Private";

    pub(crate) fn public() -> &'static Self {
        &CLOUDS[0]
    }

    pub(crate) fn named(name: &str) -> Option<&'static Self> {
        CLOUDS.iter().find(|cloud| cloud.names.iter().any(|n| n.eq_ignore_ascii_case(name)))
    }

    /// The cloud whose Service Bus suffix `host` is under.
    pub(crate) fn hosting(host: &str) -> Option<&'static Self> {
        CLOUDS.iter().find(|cloud| is_under(host, cloud.servicebus_suffix))
    }

    pub(crate) fn of_key_vault(host: &str) -> Option<&'static Self> {
        CLOUDS.iter().find(|cloud| is_under(host, cloud.key_vault_suffix))
    }

    /// Whether every Service Bus namespace of a cloud is under `suffix`, whoever owns it.
    pub(crate) fn is_all_under(suffix: &str) -> bool {
        CLOUDS.iter().any(|cloud| {
            cloud.servicebus_suffix == suffix || is_under(cloud.servicebus_suffix, suffix)
        })
    }

    pub(crate) fn is_authority(host: &str) -> bool {
        host == CHINA_PARTNER_AUTHORITY || CLOUDS.iter().any(|cloud| cloud.authority == host)
    }
}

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
        // A scheme with no default port, so that a port of 80 or 443 is still seen.
        let given = Url::parse(&format!("sb://{address}")).ok()?;
        let port = given.port().filter(|port| !Self::AMQP_PORTS.contains(port));
        let (host, port) = (given.host_str()?.trim_end_matches('.'), port.unwrap_or(default_port));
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
