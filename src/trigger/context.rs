//! What an error from a cloud may say about a trigger.

use super::Value;
use crate::base::error::Error;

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
