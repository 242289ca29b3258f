//! A trigger's live value in KEDA, beside the scaler's own reading of its replacement.

use std::fmt;

use serde::{Serialize, Serializer};

use crate::base::Error;

/// The side of a comparison that is not KEDA's.
pub(super) const SCALER: &str = "scaler";
const CAPPED: &str = "they differ, but within the object's limits give about the same replicas";

pub(super) enum Comparison {
    Values {
        /// What KEDA reads from, and its value.
        before: (&'static str, f64),
        scaler: f64,
        agree: bool,
        /// Whether only the object's limits on replicas make them agree.
        is_capped: bool,
    },
    /// With the value of the side that has one, if any.
    Unknown { known: Option<(&'static str, f64)>, why: String },
    /// The trigger would stop working.
    Broken(Error),
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Values { before: (reader, value), scaler, agree, is_capped } => {
                let verdict = match (agree, is_capped) {
                    (false, _) => "they DISAGREE",
                    (true, true) => CAPPED,
                    (true, false) => "they agree",
                };
                write!(f, "{reader} {value}, scaler {scaler}: {verdict}")
            }
            Self::Unknown { known: Some((side, value)), why } => {
                write!(f, "{side} {value}; not compared: {why}")
            }
            Self::Unknown { known: None, why } => write!(f, "not compared: {why}"),
            Self::Broken(error) => error.fmt(f),
        }
    }
}

impl Comparison {
    /// The value in KEDA and that in the scaler, as far as they are known.
    pub(super) fn sides(&self) -> [Option<f64>; 2] {
        match *self {
            Self::Values { before: (_, keda), scaler, .. } => [Some(keda), Some(scaler)],
            Self::Unknown { known: Some((SCALER, value)), .. } => [None, Some(value)],
            Self::Unknown { known, .. } => [known.map(|(_, value)| value), None],
            Self::Broken(_) => [None, None],
        }
    }

    /// What there is to say beside the values, unless they simply agree.
    pub(super) fn caveat(&self) -> Option<String> {
        match self {
            Self::Values { agree: false, .. } => Some("the values DISAGREE".into()),
            Self::Values { is_capped, .. } => is_capped.then(|| CAPPED.into()),
            Self::Unknown { why, .. } => Some(format!("not compared: {why}")),
            Self::Broken(error) => Some(error.to_string()),
        }
    }
}

impl Serialize for Comparison {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let ([keda, scaler], text) = (self.sides(), self.to_string());
        let agree = if let Self::Values { agree, .. } = self { Some(agree) } else { None };
        serde_json::json!({ "keda": keda, "scaler": scaler, "agree": agree, "text": text })
            .serialize(serializer)
    }
}
