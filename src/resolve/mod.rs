//! From a request to the text of each key: who is asking, and what its references hold.

mod functions;
mod load;
mod offline;
mod origins;
mod parameter;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, sync::Arc};

use self::load::Loader;
pub(crate) use self::origins::{Origin, first_origin, is_credential, origins, preview};
use crate::{
    base::{Error, ErrorKind, Fingerprint, Result},
    cluster::{Cluster, Match, Refetch, best_matches},
    secrets::Stores,
    trigger::{Form, Policy, Request, Schemas, Settings},
};

/// A request, and how far it is trusted.
pub(crate) struct Caller<'a> {
    pub(crate) request: &'a Request,
    pub(crate) trust: Trust,
}

pub(crate) enum Trust {
    /// There is no cluster to ask, so whoever reaches the port is trusted as KEDA is.
    NoCluster,
    /// The request matches no trigger in the cluster, so it may use only its own values. Anything
    /// else gives this error.
    Unmatched(Error),
    /// The request matches a trigger in the cluster, and is answered from the cluster's copy of it.
    Matched(Match),
}

impl Caller<'_> {
    fn metadata(&self) -> &BTreeMap<String, String> {
        match &self.trust {
            Trust::Matched(matched) => &matched.trigger().metadata,
            _ => &self.request.metadata,
        }
    }

    /// Equal for requests that are about the same trigger.
    pub(crate) fn fingerprint(&self) -> Fingerprint {
        let trust = match &self.trust {
            Trust::Matched(matched) => &*matched.object.kind,
            _ => "",
        };
        Fingerprint::of_map([trust, &self.request.namespace, &self.request.name], self.metadata())
    }

    /// Whether resolving it again cannot give another result.
    pub(crate) fn is_static(&self) -> bool {
        let reads_file = |key: &String| Form::split(crate::base::text::trim(key)).1 == Form::File;
        matches!(self.trust, Trust::NoCluster) && !self.request.metadata.keys().any(reads_file)
    }
}

pub(crate) struct Resolver {
    pub(crate) schemas: Schemas,
    pub(crate) policy: Policy,
    pub(crate) cluster: Option<Arc<Cluster>>,
    /// `None` in an offline resolver, which reads no reference and takes each to be good.
    pub(crate) stores: Option<Stores>,
}

impl Resolver {
    /// Finds the trigger that a request stands for. Unless `refetch` is [`Refetch::Never`], a
    /// request that the watches do not know is looked up directly.
    pub(crate) async fn identify<'a>(
        &self,
        request: &'a Request,
        refetch: Refetch,
    ) -> Result<Caller<'a>> {
        let Some(cluster) = &self.cluster else {
            return Ok(Caller { request, trust: Trust::NoCluster });
        };
        // These futures are boxed, because they would otherwise take memory in every open stream.
        let trust = match Box::pin(cluster.find(request, refetch)).await {
            Ok(matches) => Trust::Matched(Box::pin(self.choose(request, matches)).await?),
            Err(why) => Trust::Unmatched(why),
        };
        Ok(Caller { request, trust })
    }

    pub(crate) async fn resolve(&self, caller: &Caller<'_>, refetch: Refetch) -> Result<Settings> {
        let settings = Box::pin(Loader::run(self, caller, refetch)).await;
        match &caller.trust {
            Trust::Matched(matched) => {
                settings.map_err(|error| error.with_object(Some(matched.to_string())))
            }
            _ => settings,
        }
    }

    /// The keys that can be read, of a trigger that cannot be resolved as a whole.
    pub(crate) async fn readable(&self, matched: &Match) -> Option<Settings> {
        let caller = Caller { request: &matched.request(), trust: Trust::Matched(matched.clone()) };
        Loader::readable(self, &caller).await
    }

    /// Picks one of the triggers that a request could stand for. KEDA does not say which one it
    /// means, so this fails unless all of them resolve to the same settings.
    async fn choose(&self, request: &Request, matches: Vec<Match>) -> Result<Match> {
        let mut candidates = best_matches(matches, request).await?;
        let first = candidates.remove(0);
        let ambiguous = |difference: &str, fix: &str| {
            ErrorKind::Invalid.error(format!("two triggers of {first} look the same in a request but have different {difference}; {fix}"))
        };
        let settings = async |matched: Match| {
            let caller = Caller { request, trust: Trust::Matched(matched) };
            self.resolve(&caller, Refetch::Never).await
        };
        for other in candidates {
            if first.trigger().has_other_authentication(other.trigger()) {
                return Err(ambiguous(
                    "authentications",
                    "name each one's in its metadata, with triggerAuthentication or clusterTriggerAuthentication",
                ));
            }
            let own = match settings(first.clone()).await {
                // The comparison cannot be made just now. It is safe to skip, because resolving the
                // trigger will fail too, and the call can then use only settings that have passed
                // this check before.
                Err(error) if error.is_transient() => continue,
                own => own?,
            };
            if own.fingerprint() != settings(other).await?.fingerprint() {
                return Err(ambiguous(
                    "variables",
                    "write the values as %NAME%, or give each trigger a literal key that the other lacks, such as maxStale",
                ));
            }
        }
        Ok(first)
    }
}
