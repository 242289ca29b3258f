//! Where each key comes from. It reads nothing, so `serve`, `check` and `migrate` all go by it.

use std::collections::BTreeMap;

use crate::{
    base::{ErrorKind, credentials::looks_like_credential, quote, text::trim},
    keda::{Authentication, Parameter, StoreRef},
    trigger::{
        Form, IdentityChoice, Key, Metadata, Piece, Preview, ResolvedText, Role, Schemas, Settings,
        Value, is_variable_name, keys, pieces,
    },
};

pub(super) const FROM_ENV_DROPPED: &str =
    "KEDA drops a FromEnv key whose variable is unset or empty";

pub(crate) enum Origin<'a> {
    PodIdentity(&'a Authentication, &'a str),
    Literal(String),
    /// Literal metadata with a `%NAME%` in it.
    Template(&'a str, Vec<Piece<'a>>),
    /// A credential that is only a variable's name, as KEDA 1 took it. It is skipped.
    VariableName,
    Secret(&'a str),
    File(&'a str),
    Parameter(&'a Authentication, Parameter<'a>),
    Env(&'a str),
}

/// The places that give `key`. The first one whose value is not empty counts.
pub(crate) fn origins<'a>(
    key: Key,
    metadata: &Metadata<'a>,
    authentication: Option<&'a Authentication>,
) -> impl Iterator<Item = Origin<'a>> + use<'a> {
    let in_order = [
        authentication
            .and_then(|found| Some(Origin::PodIdentity(found, found.identity_key(key.name)?))),
        metadata.get(key, Form::Literal).map(|given| Origin::of_literal(key, given)),
        metadata.get(key, Form::Secret).map(Origin::Secret),
        metadata.get(key, Form::File).map(Origin::File),
        authentication.and_then(|found| Some(Origin::Parameter(found, found.parameter(key)?))),
        metadata.get(key, Form::Env).map(Origin::Env),
    ];
    in_order.into_iter().flatten()
}

/// The origin that gives `key`, as far as can be told without reading. This assumes that no value
/// is empty, and that a `filePath` holds only the credential.
pub(crate) fn first_origin<'a>(
    key: Key,
    metadata: &Metadata<'a>,
    authentication: Option<&'a Authentication>,
) -> Option<Origin<'a>> {
    origins(key, metadata, authentication).find(|origin| match origin {
        Origin::VariableName => false,
        Origin::Parameter(_, Parameter::File(_)) => key.role == Role::Credential,
        _ => true,
    })
}

pub(crate) fn preview(metadata: &Metadata<'_>, authentication: Option<&Authentication>) -> Preview {
    let mut settings = settings_without_cluster(metadata);
    let mut referenced = BTreeMap::new();
    settings.unknown.clear();
    settings.unknown_parameters = authentication.map(|found| unknown_parameters(metadata, found));
    for key in metadata.schema.all_keys() {
        let Some(origin) = first_origin(key, metadata, authentication) else { continue };
        if let Some(value) = origin.value(key) {
            settings.values.insert(key, value);
        } else {
            referenced.insert(key, origin.reference(key).unwrap_or_default());
        }
    }
    settings.displaced = displaced(metadata, authentication, &settings);
    Preview { settings, referenced }
}

/// A warning, if the trigger gives a credential that is not used because it also asks for an
/// identity.
pub(super) fn displaced(
    metadata: &Metadata<'_>,
    authentication: Option<&Authentication>,
    settings: &Settings,
) -> Option<String> {
    let provider = settings.get(keys::POD_IDENTITY);
    let owner = settings.get(keys::IDENTITY_OWNER);
    if IdentityChoice::of(provider, owner) == IdentityChoice::None {
        return None;
    }
    let identity = provider.or(owner)?;
    let key = metadata.schema.keys.iter().find(|key| key.role == Role::Credential)?;
    let origin = first_origin(*key, metadata, authentication)?;
    let reference = match origin {
        // In a request, KEDA has put the credential itself in place of the variable's name.
        Origin::Env(_) => Some(format!("{key}{}", Form::Env.suffix())),
        _ => origin.reference(*key),
    };
    let from = reference.map(|it| format!(" (from {it})")).unwrap_or_default();
    let cure = match origin {
        Origin::Parameter(
            _,
            Parameter::Stored(StoreRef::KeyVault(..) | StoreRef::SecretManager(..)),
        ) => "if it is meant for the store, move it into the store's own podIdentity".into(),
        _ => format!("to use {key}, remove it"),
    };
    Some(format!(
        "{identity} displaces {key}{from}, because an identity wins over a credential; {cure}"
    ))
}

/// Whether a metadata key's value is a credential itself, and not the name of a place that has one.
pub(crate) fn is_credential(schemas: Schemas, typed: &str, value: &str) -> bool {
    let (stem, form) = Form::split(typed);
    let value = trim(value);
    let key = schemas.iter().find_map(|schema| schema.key(stem));
    let key =
        key.filter(|key| key.role == Role::Credential && matches!(form, Form::Literal | Form::Env));
    let is_literal =
        |key| matches!(Origin::of_literal(key, value), Origin::Literal(text) if !text.is_empty());
    looks_like_credential(value) || key.is_some_and(is_literal)
}

pub(super) fn unknown_parameters(
    metadata: &Metadata<'_>,
    authentication: &Authentication,
) -> (String, Vec<String>) {
    let unknown =
        authentication.parameter_names().filter(|name| metadata.schema.key(name.trim()).is_none());
    (authentication.to_string(), unknown.map(str::to_owned).collect())
}

pub(super) fn settings_without_cluster(metadata: &Metadata<'_>) -> Settings {
    let hint =
        format!("{FROM_ENV_DROPPED}, and an authenticationRef is read only with --kubernetes");
    Settings { missing_key_hint: Some(ErrorKind::Invalid.error(hint)), ..Settings::new(metadata) }
}

impl<'a> Origin<'a> {
    pub(crate) fn of_literal(key: Key, given: &'a str) -> Self {
        let pieces = pieces(given);
        match pieces[..] {
            [Piece::Variable(_)] => Self::Template(given, pieces),
            _ if key.role == Role::Credential && is_variable_name(given) => Self::VariableName,
            // A credential is not searched for `%NAME%`, since a shared access signature is full of
            // percent signs.
            _ if key.role == Role::Credential => Self::Literal(given.into()),
            _ => match pieces.iter().map(Piece::text).collect() {
                Some(text) => Self::Literal(text),
                None => Self::Template(given, pieces),
            },
        }
    }

    /// The form in which the metadata gives the key. `None` if the authentication gives it.
    pub(crate) fn form(&self) -> Option<Form> {
        match self {
            Self::PodIdentity(..) | Self::Parameter(..) => None,
            Self::Literal(_) | Self::Template(..) | Self::VariableName => Some(Form::Literal),
            Self::Secret(_) => Some(Form::Secret),
            Self::File(_) => Some(Form::File),
            Self::Env(_) => Some(Form::Env),
        }
    }

    /// What messages call this origin. `None` for literal metadata, whose value they quote.
    pub(super) fn reference(&self, key: Key) -> Option<String> {
        Some(match self {
            Self::Literal(_) | Self::VariableName => return None,
            Self::PodIdentity(authentication, _) => authentication.to_string(),
            Self::Template(given, _) => quote(given),
            Self::Parameter(authentication, parameter) => format!("{authentication}, {parameter}"),
            Self::Secret(given) | Self::File(given) | Self::Env(given) => {
                format!("{key}{} {}", self.form()?.suffix(), quote(given))
            }
        })
    }

    /// The value, if it is written out.
    pub(super) fn value(&self, key: Key) -> Option<Value> {
        let text = match self {
            Self::PodIdentity(_, text) => text,
            Self::Literal(text) => text.as_str(),
            _ => return None,
        };
        Some(Value::new(key, ResolvedText::public(text), self.reference(key)))
    }
}
