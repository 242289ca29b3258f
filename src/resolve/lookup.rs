//! Finds each key's text, taking the first form that is given.

use std::{collections::BTreeMap, env, sync::Arc};

use secrecy::ExposeSecret;

use super::{
    Caller, ResolvedText, Settings, Trust, Value, files,
    keys::{self, Key, Role},
    metadata::{Form, Metadata},
    template::{self, Piece},
};
use crate::{
    base::{
        error::{Error, ErrorKind, Result},
        text::quote,
    },
    cluster::{Authentication, AuthenticationRef, Reader, Refetch},
    identity::Owner,
    policy::Policy,
};

pub(super) struct Lookup<'a> {
    policy: &'a Policy,
    caller: &'a Caller<'a>,
    refetch: Refetch,
    metadata: Metadata<'a>,
    authentication: Option<Arc<Authentication>>,
    settings: Settings,
}

impl<'a> Lookup<'a> {
    pub(super) async fn run(
        policy: &'a Policy,
        caller: &'a Caller<'a>,
        refetch: Refetch,
    ) -> Result<Settings> {
        let mut metadata = Metadata::parse(caller.metadata())?;
        if let Some(fault) = metadata.fault.take() {
            return Err(fault);
        }
        let settings = Settings {
            source: metadata.source,
            values: BTreeMap::new(),
            identity: None,
            of_scaled_job: matches!(&caller.trust, Trust::Matched(matched) if matched.is_job()),
            unknown: metadata.unknown.iter().map(|key| (*key).to_owned()).collect(),
            skipped: Vec::new(),
            missing_key_hint: None,
        };
        let mut lookup = Self { policy, caller, refetch, metadata, authentication: None, settings };
        lookup.authentication = lookup.authentication().await?;
        lookup.settings.identity = lookup.identity().await?;
        let unused =
            if lookup.settings.identity.is_some() { Role::Credential } else { Role::Identity };
        for key in keys::of(lookup.settings.source).iter().filter(|key| key.role != unused) {
            lookup.find(*key).await?;
        }
        lookup.settings.missing_key_hint = lookup.missing_key_hint();
        Ok(lookup.settings)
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
                    let Ok(reader) = self.reader() else {
                        return Ok(None);
                    };
                    let Some(reference) = reader.trigger().authentication_ref.as_ref() else {
                        return Ok(None);
                    };
                    return reader
                        .authentication(reference)
                        .await
                        .map(Some)
                        .map_err(|error| error.context("authenticationRef"));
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

    async fn identity(&mut self) -> Result<Option<Owner>> {
        let provider = self.find(keys::POD_IDENTITY).await?;
        let owner = self.find(keys::IDENTITY_OWNER).await?;
        let expected = self.settings.source.identity_provider();
        match &provider {
            Some(provider) if provider.text().eq_ignore_ascii_case("none") => return Ok(None),
            Some(provider) if !provider.text().eq_ignore_ascii_case(expected) => {
                return Err(provider
                    .invalid(format_args!("does not fit this source; use {expected} or none")));
            }
            _ => {}
        }
        if let Some(owner) = owner {
            match owner.text().to_ascii_lowercase().as_str() {
                "workload" => {
                    let account = async { self.reader()?.account().await };
                    return account
                        .await
                        .map(|account| Some(Owner::Workload(account)))
                        .map_err(|error| error.context(&owner));
                }
                // The last two are leftovers from other scalers, which KEDA ignores here too.
                "keda" | "operator" | "pod" => {}
                _ => return Err(owner.invalid("is unknown; use keda or workload")),
            }
        }
        let Some(provider) = provider else {
            return Ok(None);
        };
        self.trust("identity")
            .map(|()| Some(Owner::Scaler))
            .map_err(|error| error.context(&provider))
    }

    /// Also files the value in the settings.
    async fn find(&mut self, key: Key) -> Result<Option<Value>> {
        const ORDER: [Step; 6] = [
            Step::PodIdentity,
            Step::Metadata(Form::Literal),
            Step::Metadata(Form::Secret),
            Step::Metadata(Form::File),
            Step::Parameter,
            Step::Metadata(Form::Env),
        ];
        for step in ORDER {
            let value = match (step, self.authentication.clone()) {
                (Step::Metadata(form), _) => match self.metadata.get(key, form) {
                    Some(given) => self.read(key, form, given).await?,
                    None => None,
                },
                (Step::PodIdentity, Some(authentication)) => {
                    let text = authentication.identity_key(key.name);
                    text.map(|text| {
                        Value::new(
                            key,
                            ResolvedText::public(text),
                            Some(authentication.to_string()),
                        )
                    })
                }
                (Step::Parameter, Some(authentication)) => {
                    self.parameter(key, &authentication).await?
                }
                (_, None) => None,
            };
            match value {
                Some(value) if value.text().is_empty() => {
                    self.settings.skipped.push((key, format!("The value of {value} is empty")));
                }
                Some(value) => {
                    self.settings.values.insert(key, value.clone());
                    return Ok(Some(value));
                }
                None => {}
            }
        }
        Ok(None)
    }

    async fn read(&mut self, key: Key, form: Form, given: &str) -> Result<Option<Value>> {
        let typed = || format!("{key}{}", form.suffix());
        let reference = || format!("{} {}", typed(), quote(given));
        let found = match form {
            Form::Literal => return self.literal(key, given).await,
            // In a request, KEDA has already put the value in place of the name.
            Form::Env if self.reader().is_err() => {
                return Ok(Some(Value::new(key, ResolvedText::confidential(given), Some(typed()))));
            }
            Form::Env => {
                async { self.reader()?.sent_variable(self.caller.request, given).await }.await
            }
            Form::Secret | Form::File if key.role == Role::Target => Err(fixed_target(key)),
            Form::Secret => async { self.reader()?.secret_reference(given).await }.await,
            Form::File => {
                let text = async {
                    self.trust("files")?;
                    files::read(self.policy.secrets_dir.as_deref(), given).await
                };
                text.await.map(ResolvedText::confidential)
            }
        };
        Ok(Some(Value::new(
            key,
            found.map_err(|error| error.context(reference()))?,
            Some(reference()),
        )))
    }

    async fn literal(&mut self, key: Key, given: &str) -> Result<Option<Value>> {
        let mut pieces = template::pieces(given);
        if key.role == Role::Credential {
            if template::is_variable_name(given) {
                let note = format!(
                    "The literal {key} is only a variable's name, as KEDA 1 took it, and is passed over; use {key}FromEnv"
                );
                self.settings.skipped.push((key, note));
                return Ok(None);
            }
            // A signature is full of percent signs.
            if !matches!(pieces[..], [Piece::Variable(_)]) {
                pieces = vec![Piece::Text(given)];
            }
        }
        let (mut text, mut confidential, mut reference) = (String::new(), false, None);
        for piece in pieces {
            match piece {
                Piece::Text(part) => text.push_str(part),
                Piece::Variable(name) => {
                    let found = match key.role {
                        Role::Target => Err(fixed_target(key)),
                        _ => self.variable(name).await,
                    };
                    let found = found
                        .map_err(|error| error.context(format_args!("{key} {}", quote(given))))?;
                    text.push_str(crate::base::text::trim(found.text.expose_secret()));
                    confidential |= found.confidential;
                    reference = Some(quote(given));
                }
            }
        }
        Ok(Some(Value::new(key, ResolvedText { text: text.into(), confidential }, reference)))
    }

    /// `%NAME%`: the scale target's variable, else one of the scaler's own.
    async fn variable(&self, name: &str) -> Result<ResolvedText> {
        let mut names = vec![name.to_owned(), name.replace(':', "__")];
        names.dedup();
        let mut searched = String::from("without --kubernetes the workload's are not read");
        if let Ok(reader) = self.reader() {
            for name in &names {
                match reader.variable(None, name).await? {
                    Ok(found) => return Ok(found),
                    Err(absence) => searched = absence,
                }
            }
        }
        self.require_match()?;
        let own = names.iter().filter(|name| self.policy.allows_variable(name));
        let own: Vec<_> = own.collect();
        if !own.is_empty() {
            self.trust("variables")?;
        }
        let found = own.iter().find_map(|name| env::var(name).ok());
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

    async fn parameter(&self, key: Key, authentication: &Authentication) -> Result<Option<Value>> {
        let Some(parameter) = authentication.parameter(|name| key.is_named(name)) else {
            return Ok(None);
        };
        let reference = format!("{authentication}, {parameter}");
        let found = match key.role {
            Role::Target => Err(fixed_target(key)),
            _ => self.reader()?.parameter(authentication, parameter).await,
        };
        let found =
            found.map_err(|error| error.context(format_args!("{key} (from {reference})")))?;
        Ok(Some(Value::new(key, found, Some(reference))))
    }

    fn missing_key_hint(&self) -> Option<Error> {
        const DROPPED: &str = "KEDA drops a FromEnv key whose variable is unset or empty";
        match &self.caller.trust {
            Trust::NoCluster => Some(ErrorKind::Invalid.error(format!("{DROPPED}, and an authenticationRef is read only with --kubernetes"))),
            Trust::Unmatched(why) => {
                let class = if why.kind() == ErrorKind::Denied { ErrorKind::Invalid } else { why.kind() };
                Some(class.error(format!("{DROPPED}, and no authenticationRef was read: {why}")))
            }
            Trust::Matched(matched) => self.authentication.as_ref().filter(|found| found.has_file_path()).map(|authentication| {
                ErrorKind::Unresolved.error(format!("The filePath of {authentication}, which {matched} uses, is not supported; use secretTargetRef, or a FromFile key"))
            }),
        }
    }

    /// The cluster, as far as this trigger may read it.
    fn reader(&self) -> Result<Reader<'a>> {
        match &self.caller.trust {
            Trust::Matched(matched) => Ok(matched.reader(self.refetch)),
            Trust::Unmatched(why) => Err(why.clone()),
            Trust::NoCluster => Err(ErrorKind::Unresolved
                .error("this needs the cluster; start the scaler with --kubernetes")),
        }
    }

    fn require_match(&self) -> Result<()> {
        match &self.caller.trust {
            Trust::Unmatched(why) => Err(why.clone()),
            _ => Ok(()),
        }
    }

    /// Refuses a trigger that may not use the scaler's own `asset`.
    fn trust(&self, asset: &str) -> Result<()> {
        self.require_match()?;
        self.policy.trust(&self.caller.request.namespace, asset)
    }
}

#[derive(Clone, Copy)]
enum Step {
    /// An authentication's `podIdentity`, which beats the metadata.
    PodIdentity,
    Metadata(Form),
    Parameter,
}

fn fixed_target(key: Key) -> Error {
    ErrorKind::Invalid
        .error(format!("the HPA keeps its target, so give it as a literal or as {key}FromEnv"))
}
