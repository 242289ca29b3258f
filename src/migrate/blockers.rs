//! What shows, from the input alone, that a trigger will not work here.

use super::convert::Converted;
use crate::{
    base::error::{ErrorKind, Result},
    cluster::Parameter,
    policy::Policy,
    resolve::{
        Form, Piece, Request, is_variable_name,
        keys::{self, Key, Role},
        literal_settings, pieces,
    },
    trigger::{Source, Trigger},
};

/// Its `EntityPath` stands for the one that the real string may have.
const STAND_IN_CONNECTION: &str = "Endpoint=sb://any.servicebus.windows.net;SharedAccessKeyName=any;SharedAccessKey=any;EntityPath=any";

pub(super) fn find(trigger: &Converted<'_>) -> Result<()> {
    trigger.metadata.fault.clone().map_or(Ok(()), Err)?;
    access(trigger)?;
    values(trigger)
}

/// Whether there is a way to a credential, and to every key that an authentication gives.
fn access(trigger: &Converted<'_>) -> Result<()> {
    let source = trigger.metadata.source;
    let unusable = |problem: String| Err(ErrorKind::Unresolved.error(problem));
    let provider = trigger.literal(keys::POD_IDENTITY).filter(|_| trigger.uses_identity());
    if let Some(provider) =
        provider.filter(|provider| !provider.eq_ignore_ascii_case(source.identity_provider()))
    {
        return unusable(format!(
            "podIdentity {provider:?} is not supported; use {}",
            source.identity_provider()
        ));
    }
    let unused = if trigger.uses_identity() { Role::Credential } else { Role::Identity };
    let needed = keys::of(source).iter().copied().filter(|key| key.role != unused);
    let literal = |key: Key| {
        trigger
            .metadata
            .get(key, Form::Literal)
            .filter(|text| key.role != Role::Credential || !is_variable_name(text))
    };
    let referenced = |key: Key| {
        [Form::Secret, Form::File].iter().any(|form| trigger.metadata.get(key, *form).is_some())
    };
    let parameter = |key: Key| trigger.authentication?.parameter(|name| key.is_named(name));
    for key in needed.filter(|key| literal(*key).is_none() && !referenced(*key)) {
        let is_given = parameter(key).is_some() || trigger.metadata.get(key, Form::Env).is_some();
        match (parameter(key), trigger.authentication) {
            (Some(Parameter::Unsupported(store)), _) => {
                return unusable(format!(
                    "{key} comes from {store}, which is not supported; sync it into a Secret and use secretTargetRef"
                ));
            }
            (Some(_), _) if key.role == Role::Target => {
                return unusable(format!(
                    "{key} comes from the authentication; give it as a literal"
                ));
            }
            _ if is_given || !(key.role == Role::Credential || key == keys::NAMESPACE) => {}
            (_, Some(found)) if found.has_file_path() => {
                return unusable(format!(
                    "{key} can only come from a filePath, which is not supported; use secretTargetRef"
                ));
            }
            (_, None) if trigger.has_reference => {}
            _ if key == keys::NAMESPACE => {
                return unusable(format!(
                    "nothing gives {key}; an identity needs the Service Bus namespace's name"
                ));
            }
            _ => {
                return unusable(format!(
                    "nothing gives {key}; name its variable in {key}FromEnv, or give an authenticationRef that has it"
                ));
            }
        }
    }
    Ok(())
}

/// Puts the literal values through the server's own checks, with stand-ins for all else.
fn values(trigger: &Converted<'_>) -> Result<()> {
    let source = trigger.metadata.source;
    let access = match source {
        Source::ServiceBus => (keys::CONNECTION, STAND_IN_CONNECTION),
        Source::PubSub => (keys::POD_IDENTITY, source.identity_provider()),
    };
    let plain = keys::of(source)
        .iter()
        .copied()
        .filter(|key| matches!(key.role, Role::Plain | Role::Target));
    let values = plain.filter_map(|key| {
        let literal = trigger.metadata.get(key, Form::Literal);
        let literal =
            literal.filter(|text| pieces(text).iter().all(|piece| matches!(piece, Piece::Text(_))));
        let stand_in = [keys::QUEUE_NAME, keys::TOPIC_NAME, keys::SUBSCRIPTION_NAME, keys::MODE]
            .contains(&key)
            && trigger.gives(key);
        Some((key, literal.or(stand_in.then_some("referenced"))?))
    });
    let metadata = values
        .chain([(keys::SOURCE, source.name()), access])
        .map(|(key, value)| (key.name.to_owned(), value.to_owned()));
    let request = Request { metadata: metadata.collect(), ..Request::default() };
    Trigger::parse(&literal_settings(&request)?, &Policy::default()).map(drop)
}
