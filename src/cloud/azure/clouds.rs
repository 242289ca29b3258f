//! Azure's clouds.

use crate::trigger::is_under;

pub(crate) struct AzureCloud {
    /// As KEDA's `cloud` key takes them.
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

    pub(crate) fn is_authority(host: &str) -> bool {
        host == CHINA_PARTNER_AUTHORITY || CLOUDS.iter().any(|cloud| cloud.authority == host)
    }
}
