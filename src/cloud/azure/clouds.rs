//! Azure's clouds, and their hosts.

use crate::trigger::is_under;

pub(crate) struct AzureCloud {
    /// The cloud's names, as KEDA's `cloud` key takes them.
    names: &'static [&'static str],
    pub(crate) servicebus_suffix: &'static str,
    pub(crate) authority: &'static str,
}

static CLOUDS: [AzureCloud; 4] = [
    AzureCloud {
        names: &["AzurePublicCloud", "AzureCloud"],
        servicebus_suffix: "servicebus.windows.net",
        authority: "login.microsoftonline.com",
    },
    AzureCloud {
        names: &["AzureUSGovernmentCloud", "AzureUSGovernment"],
        servicebus_suffix: "servicebus.usgovcloudapi.net",
        authority: "login.microsoftonline.us",
    },
    AzureCloud {
        names: &["AzureChinaCloud"],
        servicebus_suffix: "servicebus.chinacloudapi.cn",
        authority: "login.chinacloudapi.cn",
    },
    AzureCloud {
        names: &["AzureGermanCloud"],
        servicebus_suffix: "servicebus.cloudapi.de",
        authority: "login.microsoftonline.de",
    },
];

/// Key Vault's hosts in one cloud. This is a table of its own, since Key Vault is also in clouds
/// that KEDA's `cloud` key has no name for.
pub(crate) struct KeyVaultCloud {
    suffix: &'static str,
    pub(crate) scope: &'static str,
    pub(crate) authority: &'static str,
}

static KEY_VAULT_CLOUDS: [KeyVaultCloud; 6] = [
    KeyVaultCloud {
        suffix: "vault.azure.net",
        scope: "https://vault.azure.net/.default",
        authority: CLOUDS[0].authority,
    },
    KeyVaultCloud {
        suffix: "vault.usgovcloudapi.net",
        scope: "https://vault.usgovcloudapi.net/.default",
        authority: CLOUDS[1].authority,
    },
    KeyVaultCloud {
        suffix: "vault.azure.cn",
        scope: "https://vault.azure.cn/.default",
        authority: CLOUDS[2].authority,
    },
    KeyVaultCloud {
        suffix: "vault.microsoftazure.de",
        scope: "https://vault.microsoftazure.de/.default",
        authority: CLOUDS[3].authority,
    },
    KeyVaultCloud {
        suffix: "vault.sovcloud-api.fr",
        scope: "https://vault.sovcloud-api.fr/.default",
        authority: "login.sovcloud-identity.fr",
    },
    KeyVaultCloud {
        suffix: "vault.sovcloud-api.de",
        scope: "https://vault.sovcloud-api.de/.default",
        authority: "login.sovcloud-identity.de",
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

    /// Whether every Service Bus namespace of a cloud is under `suffix`, whoever owns it.
    pub(crate) fn is_all_under(suffix: &str) -> bool {
        CLOUDS.iter().any(|cloud| {
            cloud.servicebus_suffix == suffix || is_under(cloud.servicebus_suffix, suffix)
        })
    }

    pub(crate) fn is_authority(host: &str) -> bool {
        host == CHINA_PARTNER_AUTHORITY
            || KEY_VAULT_CLOUDS.iter().any(|cloud| cloud.authority == host)
    }
}

impl KeyVaultCloud {
    pub(crate) fn public() -> &'static Self {
        &KEY_VAULT_CLOUDS[0]
    }

    pub(crate) fn hosting(host: &str) -> Option<&'static Self> {
        KEY_VAULT_CLOUDS.iter().find(|cloud| is_under(host, cloud.suffix))
    }
}
