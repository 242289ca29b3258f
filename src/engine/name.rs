//! The name of a ScaledObject or ScaledJob, fit for a log, a label and a terminal.

use std::fmt;

use crate::{base::credentials, trigger::Request};

/// The longest name that Kubernetes allows.
const MAX_LENGTH: usize = 253;

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct ObjectName {
    pub(super) namespace: Box<str>,
    pub(super) name: Box<str>,
}

impl ObjectName {
    pub(crate) fn of(request: &Request) -> Self {
        Self { namespace: shown(&request.namespace), name: shown(&request.name) }
    }
}

/// Makes a name safe to show, since a caller that is not KEDA can send any text as one.
fn shown(name: &str) -> Box<str> {
    if credentials::looks_like_credential(name) {
        return "(hidden)".into();
    }
    let plain = |c: char| if c.is_ascii_alphanumeric() || "-._".contains(c) { c } else { '?' };
    name.chars().take(MAX_LENGTH).map(plain).collect()
}

impl fmt::Display for ObjectName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}/{}\"", self.namespace, self.name)
    }
}
