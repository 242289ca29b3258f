//! Resolving with nothing to read. The loader applies all its rules, and each reference that is well
//! formed is taken to hold a good value.

use std::collections::BTreeMap;

use super::{
    Caller, Resolver, Trust,
    load::{Loader, fixed_target},
    origins::{Origin, first_origin, preview},
};
use crate::{
    base::{ErrorKind, Result, quote},
    cluster::{Match, Refetch},
    keda::Parameter,
    secrets,
    trigger::{Key, Metadata, Policy, Preview, ResolvedText, Role, Schemas, keys},
};

/// Stands for a reference's value while the loader runs.
const UNREAD: &str = "(not read)";

impl Resolver {
    pub(crate) fn offline(schemas: Schemas, policy: Policy) -> Self {
        Self { schemas, policy, cluster: None, stores: None }
    }

    pub(super) fn is_offline(&self) -> bool {
        self.stores.is_none()
    }

    /// What the trigger and its authentication write out, and which keys they leave to references.
    pub(crate) async fn preview(&self, matched: &Match) -> Result<Preview> {
        let caller = Caller { request: &matched.request(), trust: Trust::Matched(matched.clone()) };
        let mut settings = Loader::run(self, &caller, Refetch::Never).await?;
        let unread = settings.values.extract_if(.., |_, value| value.text() == UNREAD);
        let referenced = unread.map(|(key, value)| (key, value.reference.unwrap_or_default()));
        let referenced: BTreeMap<_, _> = referenced.collect();
        let mut found = Preview { settings, referenced };

        let trigger = matched.trigger();
        let named = trigger.named_authentications().next().or(trigger.authentication_ref.clone());
        let is_missing = found.settings.unknown_parameters.is_none();
        if let Some(reference) = named.filter(|_| is_missing) {
            let name = format!("{} {}", reference.kind, quote(&reference.name));
            assume_missing_authentication(
                &mut found,
                &Metadata::parse(&trigger.metadata, self.schemas)?,
                &name,
            );
        }
        Ok(found)
    }
}

/// Fills in what an authentication that is not in the input may give. That is either the credential
/// or an identity, so the keys of both count as given.
fn assume_missing_authentication(
    found: &mut Preview,
    metadata: &Metadata<'_>,
    authentication: &str,
) {
    let written = preview(metadata, None);
    let for_identity = |key: &Key| key.role == Role::Identity;
    found
        .settings
        .values
        .extend(written.settings.values.into_iter().filter(|it| for_identity(&it.0)));
    found.referenced.extend(written.referenced.into_iter().filter(|it| for_identity(&it.0)));
    for key in metadata.schema.keys {
        if key.role == Role::Credential && found.identity().reads(*key) && !found.gives(*key) {
            found.referenced.insert(*key, authentication.into());
        }
    }
    let hint = format!("If {authentication} gives it, add that to the input");
    found.settings.missing_key_hint = Some(ErrorKind::Invalid.error(hint));
}

impl Loader<'_> {
    /// Checks that a reference is well formed, and returns a placeholder for its value. `None` if
    /// the origin is taken not to give the key.
    pub(super) async fn assume(
        &self,
        key: Key,
        origin: &Origin<'_>,
    ) -> Result<Option<ResolvedText>> {
        match origin {
            Origin::Parameter(_, Parameter::File(_)) if key.role != Role::Credential => {
                return Ok(None);
            }
            Origin::Env(_) => {}
            _ if key.role == Role::Target => return Err(fixed_target(key)),
            Origin::Secret(reference) => {
                require_well_formed(self.reader()?.secret_reference(reference).await)?;
            }
            Origin::Parameter(authentication, parameter) => match parameter {
                Parameter::File(_) => authentication.require_file_allowed()?,
                Parameter::Stored(store) => {
                    authentication.caller(*store, key)?;
                    secrets::locate(*store)?;
                }
                Parameter::Secret(_) | Parameter::ConfigMap(_) => {
                    require_well_formed(self.parameter(key, authentication, *parameter).await)?;
                }
                Parameter::Unsupported(_) => {
                    self.parameter(key, authentication, *parameter).await?;
                }
                Parameter::Env(_) => {}
            },
            _ => {}
        }
        Ok(Some(ResolvedText::confidential(self.placeholder(key))))
    }

    /// The text that stands for a key's unread value. The loader itself looks at the keys that
    /// choose an identity, so those get a valid value.
    fn placeholder(&self, key: Key) -> &'static str {
        let schema = self.metadata.schema;
        let mut credentials = schema.keys.iter().filter(|key| key.role == Role::Credential);
        let has_credential = credentials.any(|key| {
            first_origin(*key, &self.metadata, self.authentication.as_deref()).is_some()
        });
        match key {
            keys::POD_IDENTITY if has_credential => "none",
            keys::POD_IDENTITY => schema.identity_provider,
            keys::IDENTITY_OWNER => "keda",
            _ => UNREAD,
        }
    }
}

/// Keeps the error of a look-up only if the reference could not name anything.
fn require_well_formed<T>(lookup: Result<T>) -> Result<()> {
    match lookup {
        Err(error) if error.kind() == ErrorKind::Invalid => Err(error),
        _ => Ok(()),
    }
}
