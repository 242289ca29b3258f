//! Warnings about flags that are valid, but allow more or deny less than they seem to.

use crate::{
    base::quote,
    cloud::azure::AzureCloud,
    source::SCHEMAS,
    trigger::{Form, HostPattern, Policy},
};

pub(super) fn for_policy(policy: &Policy) -> impl Iterator<Item = String> {
    let wildcards = policy.allow_host.iter().filter_map(|pattern| match pattern {
        HostPattern::Suffix(suffix) if AzureCloud::is_all_under(suffix) => Some(format!(
            "--allow-host *.{suffix} lets a trigger send an identity's token to a host that anyone can own; list your own namespaces"
        )),
        _ => None,
    });
    let unknown = policy.deny_key.iter().filter(|denied| {
        let (stem, _) = Form::split(denied);
        stem != "*" && SCHEMAS.iter().all(|schema| schema.key(stem).is_none())
    });
    wildcards.chain(unknown.map(|key| {
        format!("--deny-key {} is no key that the scaler reads; check its spelling", quote(key))
    }))
}
