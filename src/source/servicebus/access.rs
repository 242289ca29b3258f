//! Which Service Bus namespace a trigger reads, with what, and whether policy lets that go there.

#[cfg(test)]
mod tests;

use super::{Connection, Credential, keys};
use crate::{
    base::error::{ErrorKind, Result},
    cloud::azure::{AzureCloud, Endpoint, Entra, EntraIdentity},
    trigger::{Owner, Policy, Settings, Value},
};

/// The same in every cloud. The doubled slash is what Microsoft's Go and Python SDKs send.
const SCOPE: &str = "https://servicebus.azure.net//.default";

pub(super) fn connection(
    settings: &Settings,
    policy: &Policy,
    entra: &Entra,
) -> Result<Connection> {
    match (&settings.identity, settings.get(keys::CONNECTION)) {
        (Some(owner), _) => with_identity(owner, settings, policy, entra),
        (None, Some(string)) => with_string(string, policy),
        (None, None) => Err(settings.missing(
            &[keys::CONNECTION],
            "connection is missing; give a connection string, or podIdentity: azure-workload",
        )),
    }
}

fn with_string(string: &Value, policy: &Policy) -> Result<Connection> {
    let connection = Connection::parse(string.text()).map_err(|problem| string.invalid(problem))?;
    let endpoint = &connection.endpoint;
    // Azure itself is never spoken to in the clear.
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
    let namespace = settings.get(keys::NAMESPACE);
    let namespace = namespace.ok_or_else(|| {
        settings.missing(
            &[keys::NAMESPACE],
            "namespace is missing; an identity needs the Service Bus namespace's name",
        )
    })?;
    let endpoint = endpoint(namespace, settings)?;
    // The token is valid for every namespace, and anyone can own an Azure Relay under the same
    // suffix that passes headers on.
    if !policy.allows_host(endpoint.host()) {
        let host_is_literal = [keys::NAMESPACE, keys::CLOUD, keys::ENDPOINT_SUFFIX]
            .iter()
            .all(|key| settings.get(*key).is_none_or(Value::is_literal));
        let host = if host_is_literal { endpoint.host() } else { "its host" };
        return Err(ErrorKind::Denied.error(format!("{namespace} may not be sent an identity's token; add {host} to the scaler's --allow-host")));
    }

    let named = settings.get(keys::CLOUD).and_then(|cloud| AzureCloud::named(cloud.text()));
    let cloud = AzureCloud::hosting(endpoint.host()).or(named).unwrap_or(AzureCloud::public());
    let identity = EntraIdentity::choose(owner, cloud, settings, policy, &entra.environment)?;
    let credential = Credential::Identity(entra.tokens(identity, SCOPE));
    Ok(Connection { endpoint, credential, entity_path: None })
}

pub(super) fn endpoint(namespace: &Value, settings: &Settings) -> Result<Endpoint> {
    let suffix = match settings.get(keys::CLOUD) {
        None => AzureCloud::public().servicebus_suffix,
        Some(cloud) if cloud.is(AzureCloud::PRIVATE) => {
            let suffix = settings.get(keys::ENDPOINT_SUFFIX).map(Value::text);
            suffix.ok_or_else(|| {
                settings.missing(
                    &[keys::ENDPOINT_SUFFIX],
                    "endpointSuffix is missing; cloud: Private needs it",
                )
            })?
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
