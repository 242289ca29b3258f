//! Reads each key's origin, as far as the caller may.

use std::{collections::BTreeMap, sync::Arc};

use secrecy::ExposeSecret;
use tokio::sync::OnceCell;

use super::{
    Caller, Resolver, Trust, functions,
    origins::{
        FROM_ENV_DROPPED, Origin, displaced, origins, settings_without_cluster, unknown_parameters,
    },
};
use crate::{
    base::{Error, ErrorKind, Result, text::trim},
    cluster::{Reader, Refetch, Variable},
    keda::{Authentication, AuthenticationRef},
    secrets::file,
    trigger::{
        Form, IdentityChoice, Key, Metadata, Owner, Piece, ResolvedText, Role, Settings, Value,
        keys,
    },
};

pub(super) struct Loader<'a> {
    pub(super) resolver: &'a Resolver,
    caller: &'a Caller<'a>,
    pub(super) refetch: Refetch,
    pub(super) metadata: Metadata<'a>,
    pub(super) authentication: Option<Arc<Authentication>>,
    /// What the authentication's `filePath` holds.
    pub(super) file_parameters: OnceCell<BTreeMap<String, String>>,
    settings: Settings,
}

impl<'a> Loader<'a> {
    fn new(resolver: &'a Resolver, caller: &'a Caller<'a>, refetch: Refetch) -> Result<Self> {
        let metadata = Metadata::parse(caller.metadata(), resolver.schemas)?;
        resolver.policy.require_keys(metadata.schema, caller.metadata())?;
        let settings = settings_without_cluster(&metadata);
        let file_parameters = OnceCell::new();
        Ok(Self {
            resolver,
            caller,
            refetch,
            metadata,
            authentication: None,
            file_parameters,
            settings,
        })
    }

    /// Resolves as many keys as it can, and skips each one that fails.
    pub(super) async fn readable(
        resolver: &'a Resolver,
        caller: &'a Caller<'a>,
    ) -> Option<Settings> {
        let mut loader = Self::new(resolver, caller, Refetch::Never).ok()?;
        loader.authentication = loader.authentication().await.unwrap_or_default();
        loader.identity().await.ok();
        let given = |key| loader.settings.get(key);
        let identity = IdentityChoice::of(given(keys::POD_IDENTITY), given(keys::IDENTITY_OWNER));
        for key in loader.metadata.schema.keys.iter().filter(|key| identity.reads(**key)) {
            loader.find(*key).await.ok();
        }
        Some(loader.settings)
    }

    pub(super) async fn run(
        resolver: &'a Resolver,
        caller: &'a Caller<'a>,
        refetch: Refetch,
    ) -> Result<Settings> {
        let mut loader = Self::new(resolver, caller, refetch)?;
        if let Some(fault) = loader.metadata.fault.take() {
            return Err(fault);
        }
        loader.authentication = match loader.authentication().await {
            Err(error) if error.is_local() && resolver.is_offline() => None,
            found => found?,
        };
        if let Some(found) = &loader.authentication {
            found.require_known_identity()?;
            loader.settings.unknown_parameters = Some(unknown_parameters(&loader.metadata, found));
        }
        let identity = loader.identity().await?;
        for key in loader.metadata.schema.keys.iter().filter(|key| identity.reads(**key)) {
            loader.find(*key).await?;
        }
        let settings = &mut loader.settings;
        settings.displaced =
            displaced(&loader.metadata, loader.authentication.as_deref(), settings);
        match &caller.trust {
            Trust::NoCluster => {}
            Trust::Unmatched(why) => {
                let kind =
                    if why.kind() == ErrorKind::Denied { ErrorKind::Invalid } else { why.kind() };
                settings.missing_key_hint = Some(kind.error(FROM_ENV_DROPPED));
                settings.unmatched = Some(why.clone());
                settings.displaced = None;
            }
            Trust::Matched(matched) => {
                settings.scaled_job = matched.object.job_scaling();
                settings.missing_key_hint = None;
            }
        }
        Ok(loader.settings)
    }

    async fn authentication(&mut self) -> Result<Option<Arc<Authentication>>> {
        let namespaced = self.find(keys::TRIGGER_AUTHENTICATION).await?;
        let (named, cluster_wide) =
            match (namespaced, self.find(keys::CLUSTER_TRIGGER_AUTHENTICATION).await?) {
                (Some(one), Some(other)) => {
                    return Err(one.invalid(format_args!("and {other} are both given; keep one")));
                }
                (Some(named), None) => (named, false),
                (None, Some(named)) => (named, true),
                (None, None) => {
                    let Trust::Matched(matched) = &self.caller.trust else { return Ok(None) };
                    let Some(reference) = &matched.trigger().authentication_ref else {
                        return Ok(None);
                    };
                    let read = matched.reader(self.refetch).authentication(reference).await;
                    return read.map(Some).map_err(|error| error.context("authenticationRef"));
                }
            };
        // Every later message names the authentication, so its name must be fit to show.
        if !named.is_literal() {
            return Err(named.invalid("must be a literal name"));
        }
        let reference = AuthenticationRef::new(named.text(), cluster_wide);
        let read = async { self.reader()?.authentication(&reference).await };
        read.await.map(Some).map_err(|error| error.context(&named))
    }

    /// Decides which identity the trigger uses, and stores its owner in the settings.
    async fn identity(&mut self) -> Result<IdentityChoice> {
        // The last two are leftovers from other scalers, which KEDA ignores here too.
        const OWNERS: [&str; 4] = ["workload", "keda", "operator", "pod"];
        let provider = self.find(keys::POD_IDENTITY).await?;
        let owner = self.find(keys::IDENTITY_OWNER).await?;
        let schema = self.metadata.schema;
        let choice = IdentityChoice::of(provider.as_ref(), owner.as_ref());
        self.settings.identity = match (&provider, &owner) {
            (Some(provider), _) if provider.is("none") => None,
            (Some(provider), _) if !schema.accepts_provider(provider.text()) => {
                let expected = schema.identity_provider;
                return Err(provider
                    .invalid(format_args!("does not fit this source; use {expected} or none")));
            }
            (_, Some(owner)) if !OWNERS.iter().any(|known| owner.is(known)) => {
                return Err(owner.invalid("is unknown; use keda or workload"));
            }
            // Offline, the ServiceAccount is not read. No check of the other keys depends on it.
            _ if choice == IdentityChoice::Workload && self.resolver.is_offline() => None,
            (_, Some(owner)) if choice == IdentityChoice::Workload => {
                let account = async { self.reader()?.account().await };
                Some(Owner::Workload(account.await.map_err(|error| error.context(owner))?))
            }
            (Some(provider), _) => {
                self.require_trust("identity").map_err(|error| error.context(provider))?;
                Some(Owner::Scaler)
            }
            (None, _) => None,
        };
        Ok(choice)
    }

    /// Finds the first origin of `key` that has a value, and also stores that value in the
    /// settings.
    async fn find(&mut self, key: Key) -> Result<Option<Value>> {
        for origin in origins(key, &self.metadata, self.authentication.as_deref()) {
            let note = match self.load(key, &origin).await? {
                None if matches!(origin, Origin::Parameter(..)) => continue,
                None => format!(
                    "The literal {key} is only a variable's name, as KEDA 1 took it, and is passed over; use {key}FromEnv"
                ),
                Some(value) if value.text().is_empty() => format!("The value of {value} is empty"),
                Some(value) => {
                    self.settings.values.insert(key, value.clone());
                    return Ok(Some(value));
                }
            };
            self.settings.skipped.push((key, note));
        }
        Ok(None)
    }

    async fn load(&self, key: Key, origin: &Origin<'_>) -> Result<Option<Value>> {
        let text = match (origin, self.reader()) {
            (Origin::PodIdentity(..) | Origin::Literal(_) | Origin::VariableName, _) => {
                return Ok(origin.value(key));
            }
            _ if self.resolver.is_offline() => match self.assume(key, origin).await.transpose() {
                Some(text) => text,
                None => return Ok(None),
            },
            // In a request, KEDA has already put the value in place of the name.
            (Origin::Env(given), Err(_)) => {
                let typed = format!("{key}{}", Form::Env.suffix());
                return Ok(Some(Value::new(key, ResolvedText::confidential(*given), Some(typed))));
            }
            (Origin::Env(name), Ok(reader)) => {
                reader.sent_variable(self.caller.request, name).await
            }
            (Origin::Parameter(authentication, parameter), _) => {
                let Some(text) = self.parameter(key, authentication, *parameter).await.transpose()
                else {
                    return Ok(None);
                };
                text.and_then(|text| {
                    if key.role == Role::Target { Err(fixed_target(key)) } else { Ok(text) }
                })
            }
            _ if key.role == Role::Target => Err(fixed_target(key)),
            (Origin::Template(_, pieces), _) => self.expand(pieces).await,
            (Origin::File(path), _) => self.file(path).await,
            (_, Err(no_cluster)) => Err(no_cluster),
            (Origin::Secret(reference), Ok(reader)) => reader.secret_reference(reference).await,
        };
        let text = match (text, self.reader()) {
            (Err(error), Ok(reader)) if error.kind() == ErrorKind::Unresolved => {
                Err(functions::identity_setting(reader, self.metadata.schema, key, origin)
                    .await
                    .unwrap_or(error))
            }
            (text, _) => text,
        };
        let reference = origin.reference(key).unwrap_or_default();
        let text = text.map_err(|error| match origin {
            Origin::Template(..) => error.context(format_args!("{key} {reference}")),
            Origin::Parameter(..) => error.context(format_args!("{key} (from {reference})")),
            _ => error.context(&reference),
        })?;
        Ok(Some(Value::new(key, text, Some(reference))))
    }

    pub(super) async fn file(&self, path: &str) -> Result<ResolvedText> {
        self.require_trust("files")?;
        file::read(self.resolver.policy.secrets_dir.as_deref(), path)
            .await
            .map(ResolvedText::confidential)
    }

    async fn expand(&self, pieces: &[Piece<'_>]) -> Result<ResolvedText> {
        let mut text = String::new();
        let mut confidential = false;
        for piece in pieces {
            match piece {
                Piece::Text(part) => text.push_str(part),
                Piece::Variable(name) => {
                    let found = self.variable(name).await?;
                    text.push_str(trim(found.text.expose_secret()));
                    confidential |= found.confidential;
                }
            }
        }
        Ok(ResolvedText { text: text.into(), confidential })
    }

    /// Resolves `%NAME%` from the scale target's variables, or else from the scaler's own.
    async fn variable(&self, name: &str) -> Result<ResolvedText> {
        let mut names = vec![name.to_owned(), name.replace(':', "__")];
        names.dedup();
        let mut searched = String::from("without --kubernetes the workload's are not read");
        if let Ok(reader) = self.reader() {
            for name in &names {
                match reader.variable(None, name).await? {
                    Variable::Set(found) => return Ok(found),
                    Variable::Unset(absence) => searched = absence,
                }
            }
        }
        if let Trust::Unmatched(why) = &self.caller.trust {
            return Err(why.clone());
        }
        let own = names.iter().filter(|name| self.resolver.policy.allows_variable(name));
        let own: Vec<_> = own.collect();
        if !own.is_empty() {
            self.require_trust("variables")?;
        }
        let found = own.iter().find_map(|name| self.resolver.policy.environment.get(name));
        found.map(ResolvedText::confidential).ok_or_else(|| {
            let own = if own.is_empty() {
                "it is not in the scaler's --allow-env"
            } else {
                "the scaler's own is unset"
            };
            ErrorKind::Unresolved
                .error(format!("variable {name} is not found: {searched}, and {own}"))
        })
    }

    /// The cluster, as far as this trigger may read it.
    pub(super) fn reader(&self) -> Result<Reader<'a>> {
        match &self.caller.trust {
            Trust::Matched(matched) => Ok(matched.reader(self.refetch)),
            Trust::Unmatched(why) => Err(why.clone()),
            Trust::NoCluster => Err(ErrorKind::Unresolved
                .error("this needs the cluster; start the scaler with --kubernetes")),
        }
    }

    /// Refuses a trigger that may not use the scaler's own `asset`.
    pub(super) fn require_trust(&self, asset: &str) -> Result<()> {
        match &self.caller.trust {
            Trust::Unmatched(why) => Err(why.clone()),
            _ => self.resolver.policy.trust(&self.caller.request.namespace, asset),
        }
    }
}

/// The error for a target that is given in a form that GetMetricSpec cannot read.
pub(super) fn fixed_target(key: Key) -> Error {
    ErrorKind::Invalid
        .error(format!("the HPA keeps its target, so give it as a literal or as {key}FromEnv"))
}
