//! The one error type. Its kind picks the gRPC code, whether to retry, and the metric label.

use std::{fmt::Display, time::Duration};

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// The limit on a cloud's own text, in characters. It is enough for an explanation, and short
/// enough for a Kubernetes Event.
const MAX_CLOUD_TEXT: usize = 300;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ErrorKind {
    /// The metadata or a credential is malformed.
    Invalid,
    /// The name is that of a topic, where a queue is needed.
    WrongEntity,
    /// A reference cannot be resolved, or a piece of set-up is missing.
    Unresolved,
    /// The cloud or this scaler's policy refuses.
    Denied,
    /// The entity does not exist.
    NotFound,
    /// An outage, a time-out, an incomplete reply, or no data.
    Unavailable,
    /// The cloud asks for fewer requests.
    Throttled,
    /// Service Bus says "server busy", which may be true of the whole namespace or of one entity.
    Busy,
    /// Past a stated limit.
    Limit,
}

impl ErrorKind {
    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::Invalid | Self::WrongEntity => "invalid",
            Self::Unresolved => "unresolved",
            Self::Denied => "denied",
            Self::NotFound => "not_found",
            Self::Unavailable => "unavailable",
            Self::Throttled | Self::Busy => "throttled",
            Self::Limit => "limit",
        }
    }

    pub(crate) fn error(self, message: impl AsRef<str>) -> Error {
        Error {
            kind: self,
            message: one_line(message.as_ref()),
            object: None,
            cloud_text: None,
            shows_cloud_text: false,
            is_local: false,
            retry_after: None,
        }
    }
}

/// One line that names a cause and its fix.
///
/// The message is safe to show to anyone. A cloud's own text may repeat a name that came from a
/// Secret, so it is kept apart, and displayed only after [`Error::with_cloud_text_shown`].
#[derive(Clone, PartialEq)]
pub(crate) struct Error {
    kind: ErrorKind,
    message: String,
    /// The ScaledObject or ScaledJob that the error is about.
    object: Option<Box<str>>,
    cloud_text: Option<Box<str>>,
    shows_cloud_text: bool,
    is_local: bool,
    retry_after: Option<Duration>,
}

impl Error {
    pub(crate) fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Whether the fault may end by itself, so that a stale reading may answer meanwhile.
    pub(crate) fn is_transient(&self) -> bool {
        matches!(self.kind, ErrorKind::Unavailable | ErrorKind::Throttled | ErrorKind::Busy)
    }

    /// Whether the cause may be this process's own identity or files, so that a process elsewhere
    /// might not get the error.
    pub(crate) fn is_local(&self) -> bool {
        self.is_local
    }

    pub(crate) fn local(self) -> Self {
        Self { is_local: true, ..self }
    }

    pub(crate) fn retry_after(&self) -> Option<Duration> {
        self.retry_after
    }

    /// Says what the error is about: `subject: message`.
    pub(crate) fn context(mut self, subject: impl Display) -> Self {
        self.message = one_line(&format!("{subject}: {}", self.message));
        self
    }

    pub(crate) fn with_object(mut self, object: Option<String>) -> Self {
        self.object = object.map(|object| one_line(&object).into());
        self
    }

    /// Adds a further sentence.
    pub(crate) fn hint(mut self, more: impl Display) -> Self {
        self.message = one_line(&format!("{}. {more}", self.message));
        self
    }

    pub(crate) fn with_cloud_text(mut self, text: &str) -> Self {
        let text = super::credentials::without_credentials(&one_line(text));
        let text: String = text.chars().take(MAX_CLOUD_TEXT).collect();
        self.cloud_text = (!text.is_empty()).then(|| text.into());
        self
    }

    /// Drops the cloud's text, for an error that other triggers get too. The text may repeat any
    /// name in the request.
    pub(crate) fn without_cloud_text(mut self) -> Self {
        self.cloud_text = None;
        self
    }

    /// Takes the delay that a reply's `Retry-After` header asks for, in seconds or as a date.
    pub(crate) fn with_retry_after(mut self, headers: &http::HeaderMap) -> Self {
        let value = headers.get(http::header::RETRY_AFTER);
        self.retry_after = value.and_then(|value| {
            let text = value.to_str().ok()?.trim();
            text.parse().map(Duration::from_secs).ok().or_else(|| {
                let date = httpdate::parse_http_date(text).ok()?;
                date.duration_since(std::time::SystemTime::now()).ok()
            })
        });
        self
    }

    /// Lets the cloud's text be displayed. Use it only for a trigger whose names are all literal,
    /// and so not secret.
    pub(crate) fn with_cloud_text_shown(mut self) -> Self {
        self.shows_cloud_text = true;
        self
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if let Some(object) = &self.object {
            write!(f, "{object}: ")?;
        }
        match self.cloud_text.as_ref().filter(|_| self.shows_cloud_text) {
            Some(text) => write!(f, "{}. The cloud said: {text}", self.message),
            None => f.write_str(&self.message),
        }
    }
}

impl std::error::Error for Error {}

impl std::fmt::Debug for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?}: {self}", self.kind)
    }
}

fn one_line(text: &str) -> String {
    let words = text.split(|c: char| c.is_whitespace() || c.is_control());
    let words: Vec<&str> = words.filter(|word| !word.is_empty()).collect();
    super::text::visible(&words.join(" ")).into_owned()
}

/// An error and its sources, outermost first.
pub(crate) fn chain<'a>(
    error: &'a (dyn std::error::Error + 'static),
) -> impl Iterator<Item = &'a (dyn std::error::Error + 'static)> {
    std::iter::successors(Some(error), |error| error.source())
}

/// The innermost source, such as "Connection refused". The outer ones repeat the URL.
pub(crate) fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    chain(error).last().unwrap_or(error).to_string()
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;

    #[test]
    fn cloud_text_stays_hidden_until_shown_and_is_one_line() {
        let error = ErrorKind::Denied.error("refused").with_cloud_text("no\r\n\u{1b}entry");
        assert_eq!(format!("{error} {error:?}"), "refused Denied: refused");
        let shown = error.with_cloud_text_shown().to_string();
        assert_eq!(shown, "refused. The cloud said: no entry");
    }

    #[test]
    fn retry_after_is_read_as_seconds_or_as_a_date() {
        let read = |value: &str| {
            let headers = [(http::header::RETRY_AFTER, value.parse().unwrap())];
            let error = ErrorKind::Throttled.error("busy");
            error.with_retry_after(&headers.into_iter().collect()).retry_after()
        };
        assert_eq!(read("7"), Some(Duration::from_secs(7)));
        assert_eq!(read("soon"), None);
        let date = httpdate::fmt_http_date(SystemTime::now() + Duration::from_hours(2));
        assert!(read(&date).unwrap() > Duration::from_hours(1));
    }
}
