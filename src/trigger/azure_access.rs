//! Which Service Bus namespace a trigger reads, with what, and whether policy lets that go there.

#[cfg(test)]
mod tests;

use std::env;

use crate::{
    base::error::{ErrorKind, Result},
    identity::Owner,
    policy::Policy,
    resolve::{Settings, Value, keys},
    servicebus::{Cloud, Connection, Credential, Endpoint, Identity},
};

/// The scaler's own variables, which Azure's workload identity webhook sets.
const CLIENT_VARIABLE: &str = "AZURE_CLIENT_ID";
const TENANT_VARIABLE: &str = "AZURE_TENANT_ID";
const AUTHORITY_VARIABLE: &str = "AZURE_AUTHORITY_HOST";

pub(super) fn connection(settings: &Settings, policy: &Policy) -> Result<Connection> {
    match (&settings.identity, settings.get(keys::CONNECTION)) {
        (Some(owner), _) => with_identity(owner, settings, policy),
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
    let is_azure = Cloud::hosting(endpoint.host()).is_some() && !endpoint.is_plain();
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

fn with_identity(owner: &Owner, settings: &Settings, policy: &Policy) -> Result<Connection> {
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
    let (client_id, tenant_id) = match owner {
        Owner::Scaler => (
            id(
                settings,
                keys::IDENTITY_ID,
                own(CLIENT_VARIABLE),
                &format!(
                    "variable {CLIENT_VARIABLE}, which comes from its ServiceAccount's azure.workload.identity/client-id annotation"
                ),
            )?,
            id(
                settings,
                keys::IDENTITY_TENANT_ID,
                own(TENANT_VARIABLE),
                &format!(
                    "variable {TENANT_VARIABLE}, which comes with the pod label azure.workload.identity/use"
                ),
            )?,
        ),
        Owner::Workload(account) => {
            let annotation = |name: &str| {
                format!("annotation azure.workload.identity/{name} on {}", account.subject)
            };
            let tenant = account.azure_tenant_id.clone().or_else(|| own(TENANT_VARIABLE));
            (
                id(
                    settings,
                    keys::IDENTITY_ID,
                    account.azure_client_id.clone(),
                    &annotation("client-id"),
                )?,
                id(
                    settings,
                    keys::IDENTITY_TENANT_ID,
                    tenant,
                    &format!("{} or in its own {TENANT_VARIABLE}", annotation("tenant-id")),
                )?,
            )
        }
    };
    let authority =
        authority(owner, &endpoint, settings, policy, own(AUTHORITY_VARIABLE).as_deref())?;
    let identity = Identity { owner: owner.clone(), client_id, tenant_id, authority };
    Ok(Connection {
        endpoint,
        credential: Credential::Identity(Box::new(identity)),
        entity_path: None,
    })
}

fn endpoint(namespace: &Value, settings: &Settings) -> Result<Endpoint> {
    let suffix = match settings.get(keys::CLOUD) {
        None => Cloud::public().suffix,
        Some(cloud) if cloud.text().eq_ignore_ascii_case(Cloud::PRIVATE) => {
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
            Cloud::named(cloud.text()).ok_or_else(unknown)?.suffix
        }
    };
    let endpoint = Endpoint::of_namespace(namespace.text(), suffix);
    endpoint.ok_or_else(|| {
        namespace.invalid("does not give a host; use the namespace's name, or its whole host name")
    })
}

/// A client or tenant ID: the trigger's, else `default`, which `origin` describes.
fn id(
    settings: &Settings,
    key: keys::Key,
    default: Option<String>,
    origin: &str,
) -> Result<String> {
    // A tenant goes into the token endpoint's path.
    let is_id = |id: &str| {
        id.starts_with(|c: char| c.is_ascii_alphanumeric())
            && id.bytes().all(|b| b.is_ascii_alphanumeric() || b"-.".contains(&b))
    };
    match (settings.get(key), default) {
        (Some(given), _) if is_id(given.text()) => Ok(given.text().to_ascii_lowercase()),
        (Some(given), _) => Err(given.invalid("is not an ID; give the GUID")),
        (None, Some(default)) if is_id(&default) => Ok(default.to_ascii_lowercase()),
        (None, _) => Err(ErrorKind::Unresolved.error(format!(
            "{key} is not given, and the scaler finds no ID in the {origin}; set one of them"
        ))),
    }
}

/// `operators` is the authority that the scaler itself was given.
fn authority(
    owner: &Owner,
    namespace: &Endpoint,
    settings: &Settings,
    policy: &Policy,
    operators: Option<&str>,
) -> Result<Endpoint> {
    let Some(given) = settings.get(keys::IDENTITY_AUTHORITY_HOST) else {
        let named = settings.get(keys::CLOUD).and_then(|cloud| Cloud::named(cloud.text()));
        let cloud = Cloud::hosting(namespace.host()).or(named).unwrap_or(Cloud::public());
        return Endpoint::https(operators.unwrap_or(cloud.authority)).ok_or_else(|| {
            ErrorKind::Unresolved
                .error(format!("the scaler's {AUTHORITY_VARIABLE} is not an https URL; correct it"))
        });
    };
    let authority =
        Endpoint::https(given.text()).ok_or_else(|| given.invalid("is not an https URL"))?;
    let is_known = Cloud::is_authority(authority.host())
        || operators.and_then(Endpoint::https).as_ref() == Some(&authority);
    let fix = match owner {
        _ if is_known => return Ok(authority),
        Owner::Scaler if policy.allows_host(authority.host()) => return Ok(authority),
        Owner::Scaler => "add its host to the scaler's --allow-host".into(),
        // An allowed host may be another team's, and this token is the workload's whole identity.
        Owner::Workload(_) => format!(
            "a workload's token goes only to those, or to the scaler's {AUTHORITY_VARIABLE}"
        ),
    };
    Err(ErrorKind::Denied.error(format!("{given} is not one of Azure's authorities; {fix}")))
}

fn own(variable: &str) -> Option<String> {
    env::var(variable).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}
