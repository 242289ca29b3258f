//! An object's `metadata`.

use serde::Deserialize;

use super::lenient::or_default;
use crate::base::text;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct ObjectMeta {
    #[serde(deserialize_with = "or_default")]
    pub(crate) name: String,
    #[serde(deserialize_with = "or_default")]
    pub(crate) namespace: String,
    #[serde(deserialize_with = "or_default")]
    pub(crate) uid: Box<str>,
    /// Counts the edits of the spec.
    #[serde(deserialize_with = "or_default")]
    pub(crate) generation: u64,
    #[serde(deserialize_with = "or_default")]
    pub(crate) annotations: Annotations,
}

#[derive(Default, Deserialize)]
pub(crate) struct Annotations {
    #[serde(rename = "autoscaling.keda.sh/paused")]
    paused: Option<String>,
    #[serde(rename = "autoscaling.keda.sh/paused-replicas")]
    paused_replicas: Option<String>,
}

impl Annotations {
    /// Whether KEDA stops polling and deletes the HPA. To KEDA, a value that is no boolean pauses too.
    pub(crate) fn is_paused(&self) -> bool {
        self.paused_replicas.is_some()
            || self.paused.as_deref().is_some_and(|given| text::boolean(given).unwrap_or(true))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pause_in_one_direction_is_no_pause() {
        for (name, value, expected) in [
            ("paused", "true", true),
            ("paused", "yes", true),
            ("paused", "False", false),
            ("paused-replicas", "0", true),
            ("paused-scale-in", "true", false),
        ] {
            let annotations = json!({ format!("autoscaling.keda.sh/{name}"): value });
            assert_eq!(
                Annotations::deserialize(annotations).unwrap().is_paused(),
                expected,
                "{name}: {value}"
            );
        }
    }
}
