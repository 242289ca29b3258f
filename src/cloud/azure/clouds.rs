//! Azure's clouds, and their hosts.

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
