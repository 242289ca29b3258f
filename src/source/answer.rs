//! What a trigger tells KEDA, and how that came about.

use std::{borrow::Cow, sync::Arc};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::base::{Reading, output};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Answer {
    /// Its value is finite, and 0 or more.
    pub(crate) reading: Reading<f64>,
    pub(crate) active: bool,
    pub(crate) parts: Parts,
    /// Why the value is not the cloud's plain count. It is behind a pointer because every trigger
    /// keeps an answer, and few have an adjustment.
    pub(crate) adjustment: Option<Arc<Adjustment>>,
}

/// Why a value is not the cloud's plain count.
#[derive(Debug, PartialEq)]
pub(crate) struct Adjustment {
    /// In CamelCase, as a Kubernetes Event's reason is.
    pub(crate) reason: &'static str,
    /// It quotes nothing that could come from a Secret.
    pub(crate) text: Cow<'static, str>,
    /// Whether somebody may have to act on it. A wake, for one, is routine.
    pub(crate) is_warning: bool,
}

/// The numbers that a value is made from. There are none if it is the cloud's plain count.
/// In JSON they are one object, in this order.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Parts(Box<[Part]>);

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Part {
    /// In camelCase.
    pub(crate) name: Cow<'static, str>,
    /// `None` if it is not known.
    pub(crate) value: Option<f64>,
}

impl Answer {
    pub(crate) fn new(reading: Reading<f64>, active: bool) -> Self {
        Self { reading, active, parts: Parts::default(), adjustment: None }
    }
}

impl Adjustment {
    pub(crate) fn new(reason: &'static str, text: impl Into<Cow<'static, str>>) -> Arc<Self> {
        Arc::new(Self { reason, text: compact(text.into()), is_warning: false })
    }

    pub(crate) fn warning(reason: &'static str, text: impl Into<Cow<'static, str>>) -> Arc<Self> {
        Arc::new(Self { reason, text: compact(text.into()), is_warning: true })
    }
}

/// Frees the text's spare capacity. A trigger's history may keep it for long, and `format!`
/// allocates up to twice what it needs.
fn compact(mut text: Cow<'static, str>) -> Cow<'static, str> {
    if let Cow::Owned(owned) = &mut text {
        owned.shrink_to_fit();
    }
    text
}

impl Parts {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Part> {
        self.0.iter()
    }

    /// `None` if there is no such part, or if its value is not known.
    pub(crate) fn get(&self, name: &str) -> Option<f64> {
        self.iter().find(|part| part.name == name)?.value
    }
}

impl Part {
    /// The value as text for people to read.
    pub(crate) fn shown(&self) -> String {
        self.value.map_or("unknown".into(), output::number)
    }
}

/// Displays as, for example, `monitoring 40, surge unknown`.
impl std::fmt::Display for Parts {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let parts = self.iter().map(|part| format!("{} {}", part.name, part.shown()));
        f.write_str(&parts.collect::<Vec<_>>().join(", "))
    }
}

impl<N: Into<Cow<'static, str>>> FromIterator<(N, Option<f64>)> for Parts {
    fn from_iter<I: IntoIterator<Item = (N, Option<f64>)>>(parts: I) -> Self {
        Self(parts.into_iter().map(|(name, value)| Part { name: name.into(), value }).collect())
    }
}

impl Serialize for Parts {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter().map(|part| (&part.name, part.value)))
    }
}

impl<'de> Deserialize<'de> for Parts {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let object = serde_json::Map::deserialize(deserializer)?;
        Ok(object.into_iter().map(|(name, value)| (name, value.as_f64())).collect())
    }
}
