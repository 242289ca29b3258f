//! Finds a trigger's Service Bus namespace and credential, and checks that policy allows the
//! credential to be sent there.

#[cfg(test)]
mod tests;

use super::{Connection, Credential, keys};
use crate::{
    base::{ErrorKind, Result},
    cloud::azure::{AzureCloud, Endpoint, Entra, EntraIdentity, IDENTITY_ID, IDENTITY_TENANT_ID},
    trigger::{IdentityChoice, Owner, Policy, Preview, Settings, Value},
};

/// The OAuth scope, which is the same in every Azure cloud. The doubled slash is what Microsoft's
/// Go and Python SDKs send.
const SCOPE: &str = "https://servicebus.azure.net//.default";

pub(super) fn connection(
    settings: &Settings,
    policy: &Policy,
    entra: &Entra,
) -> Result<Connection> {
    match &settings.identity {
        Some(owner) => with_identity(owner, settings, policy, entra),
        None => with_string(require_string(settings)?, policy),
    }
}

/// The checks of [`connection`] that need neither a reference's value nor the scaler's flags. Gives
/// the `EntityPath` of a connection string that is written out.
pub(super) fn validate(trigger: &Preview) -> Result<Option<String>> {
    // Assume that the identity's IDs are given, since the scaler's variables or a ServiceAccount
    // may supply them later.
    let suffix = Some(keys::ENDPOINT_SUFFIX).filter(|key| trigger.gives(*key));
    let assumed = [IDENTITY_ID, IDENTITY_TENANT_ID].into_iter().chain(suffix);
    let settings = trigger.assuming(assumed.map(|key| (key, Preview::ANY_NAME)));
    let has_identity = trigger.identity() != IdentityChoice::None;
    if has_identity || trigger.gives(keys::NAMESPACE) {
        endpoint(require_namespace(&settings)?, &settings)?;
        let authority = AzureCloud::public().authority;
        let policy = Policy::default();
        let chosen = EntraIdentity::choose(&Owner::Scaler, authority, &settings.values, &policy);
        if let Err(error) = chosen
            && error.kind() == ErrorKind::Invalid
        {
            return Err(error);
        }
    }
    if has_identity || trigger.referenced.contains_key(&keys::CONNECTION) {
        return Ok(None);
    }
    Ok(require_string(&settings)?.parse(Connection::parse)?.entity_path)
}

fn require_string(settings: &Settings) -> Result<&Value> {
    settings.require(keys::CONNECTION, "give a connection string, or podIdentity: azure-workload")
}

fn require_namespace(settings: &Settings) -> Result<&Value> {
    let namespace =
        settings.require(keys::NAMESPACE, "an identity needs the Service Bus namespace's name");
    namespace.map_err(|missing| match &settings.displaced {
        Some(displaced) => missing.kind().error(format!("{displaced}. Otherwise {missing}")),
        None => missing,
    })
}

fn with_string(string: &Value, policy: &Policy) -> Result<Connection> {
    let connection = string.parse(Connection::parse)?;
    let endpoint = &connection.endpoint;
    // An Azure host is allowed by default only over TLS.
    let is_azure = AzureCloud::hosting(endpoint.host()).is_some() && !endpoint.is_plain();
    if is_azure || policy.allows_host(endpoint.host()) {
        return Ok(connection);
    }
    let what = if endpoint.is_plain() {
        "an emulator"
    } else {
        "a host outside Azure's Service Bus domains"
    };
    Err(ErrorKind::Denied
        .error(format!("{string} names {what}; add its host to the scaler's --allow-host")))
}

fn with_identity(
    owner: &Owner,
    settings: &Settings,
    policy: &Policy,
    entra: &Entra,
) -> Result<Connection> {
    let namespace = require_namespace(settings)?;
    let endpoint = endpoint(namespace, settings)?;
    // Even an Azure host must be listed. An identity's token is valid for every namespace, and
    // anyone can create an Azure Relay under the same suffix that would pass the token on to them.
    if !policy.allows_host(endpoint.host()) {
        let host_is_literal = [keys::NAMESPACE, keys::CLOUD, keys::ENDPOINT_SUFFIX]
            .iter()
            .all(|key| settings.get(*key).is_none_or(Value::is_literal));
        let host = if host_is_literal { endpoint.host() } else { "its host" };
        return Err(ErrorKind::Denied.error(format!("{namespace} may not be sent an identity's token; add {host} to the scaler's --allow-host")));
    }

    let named = settings.get(keys::CLOUD).and_then(|cloud| AzureCloud::named(cloud.text()));
    let cloud = AzureCloud::hosting(endpoint.host()).or(named).unwrap_or(AzureCloud::public());
    let identity = EntraIdentity::choose(owner, cloud.authority, &settings.values, policy)?;
    let credential = Credential::Identity(entra.tokens(identity, SCOPE));
    Ok(Connection { endpoint, credential, entity_path: None })
}

pub(super) fn endpoint(namespace: &Value, settings: &Settings) -> Result<Endpoint> {
    let suffix = match settings.get(keys::CLOUD) {
        None => AzureCloud::public().servicebus_suffix,
        Some(cloud) if cloud.is(AzureCloud::PRIVATE) => {
            settings.require(keys::ENDPOINT_SUFFIX, "cloud: Private needs it")?.text()
        }
        Some(cloud) => {
            let unknown = || {
                cloud.invalid("is unknown; use AzurePublicCloud, AzureUSGovernmentCloud, AzureChinaCloud, AzureGermanCloud or Private")
            };
            AzureCloud::named(cloud.text()).ok_or_else(unknown)?.servicebus_suffix
        }
    };
    let endpoint = Endpoint::of_namespace(namespace.text(), suffix);
    endpoint.ok_or_else(|| {
        namespace.invalid("does not give a host; use the namespace's name, or its whole host name")
    })
}
