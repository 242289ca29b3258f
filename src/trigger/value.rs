//! A key's text, and whether messages may show it.

use std::fmt::{self, Display};

use secrecy::{ExposeSecret, SecretString};

use super::{Key, Role};
use crate::base::{Error, ErrorKind, Result, credentials, quote, text};

/// Text that a reference gave.
#[derive(Clone)]
pub(crate) struct ResolvedText {
    pub(crate) text: SecretString,
    /// Whether any part of it came from a Secret or a file.
    pub(crate) confidential: bool,
}

impl ResolvedText {
    pub(crate) fn public(text: impl Into<SecretString>) -> Self {
        Self { text: text.into(), confidential: false }
    }

    pub(crate) fn confidential(text: impl Into<SecretString>) -> Self {
        Self { text: text.into(), confidential: true }
    }
}

/// Displays as the subject of a sentence, such as `queueName "orders"`. Only literal metadata is
/// quoted; any other value is named by its reference.
#[derive(Clone)]
pub(crate) struct Value {
    pub(crate) key: Key,
    found: ResolvedText,
    /// `None` for literal metadata.
    pub(crate) reference: Option<String>,
}

impl Value {
    pub(crate) fn new(key: Key, found: ResolvedText, reference: Option<String>) -> Self {
        Self { key, found, reference }
    }

    pub(crate) fn text(&self) -> &str {
        text::trim(self.found.text.expose_secret())
    }

    /// Whether the text is `word`, in any letter case.
    pub(crate) fn is(&self, word: &str) -> bool {
        self.text().eq_ignore_ascii_case(word)
    }

    /// The text, for the user who runs `check`, unless it is a credential or from a Secret or file.
    pub(crate) fn shown(&self) -> Option<&str> {
        let hidden = self.found.confidential
            || self.key.role == Role::Credential
            || credentials::looks_like_credential(self.text());
        (!hidden).then(|| self.text())
    }

    pub(crate) fn is_literal(&self) -> bool {
        self.reference.is_none()
    }

    /// Parses the text. An error from `parse` is handed to [`Self::invalid`].
    pub(crate) fn parse<T, E: Display>(
        &self,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<T> {
        parse(self.text()).map_err(|problem| self.invalid(problem))
    }

    /// An error that begins with this value and goes on with `problem`, as in
    /// `value "x" is not a number`.
    pub(crate) fn invalid(&self, problem: impl Display) -> Error {
        ErrorKind::Invalid.error(format!("{self} {problem}"))
    }
}

impl Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.reference, self.key.role) {
            (Some(reference), _) => write!(f, "{} (from {reference})", self.key),
            (None, Role::Credential) => write!(f, "{}", self.key),
            (None, _) => write!(f, "{} {}", self.key, quote(self.text())),
        }
    }
}

/// How errors from a cloud speak of a trigger's entity.
pub(crate) struct ErrorContext {
    pub(crate) subject: String,
    /// Whether every name in the request is literal metadata, so that the cloud's text can repeat
    /// nothing from a Secret.
    pub(crate) literal: bool,
}

impl ErrorContext {
    /// `subject` is what the error is about; `others` also go into the request.
    pub(crate) fn new<'a>(
        subject: &[&Value],
        others: impl IntoIterator<Item = Option<&'a Value>>,
    ) -> Self {
        Self {
            subject: subject.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "),
            literal: subject.iter().all(|value| value.is_literal())
                && others.into_iter().flatten().all(Value::is_literal),
        }
    }

    pub(crate) fn explain(&self, error: Error) -> Error {
        let error = error.context(&self.subject);
        if self.literal { error.with_cloud_text_shown() } else { error }
    }
}
