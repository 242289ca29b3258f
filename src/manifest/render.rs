//! New keys and values, written like the text around them.

use serde_json::Value;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Notation {
    Block,
    Flow,
    Json,
}

impl Notation {
    /// A block entry may have several lines, which are not yet indented.
    pub(super) fn entry(self, key: &str, value: &Value) -> String {
        match value.as_object().filter(|fields| self == Self::Block && !fields.is_empty()) {
            Some(fields) => fields.iter().fold(self.string(key) + ":", |lines, (key, value)| {
                lines + "\n  " + &self.entry(key, value).replace('\n', "\n  ")
            }),
            None => format!("{}: {}", self.string(key), self.inline(value)),
        }
    }

    pub(super) fn inline(self, value: &Value) -> String {
        match value {
            Value::String(text) => self.string(text),
            Value::Object(fields) => {
                let inner = if self == Self::Block { Self::Flow } else { self };
                let entries: Vec<_> =
                    fields.iter().map(|(key, value)| inner.entry(key, value)).collect();
                format!("{{{}}}", entries.join(", "))
            }
            other => other.to_string(),
        }
    }

    /// Leaves out the quotes only if every YAML reader would read the same string back.
    pub(super) fn string(self, text: &str) -> String {
        // Older readers end a plain scalar at any colon in a flow collection.
        let allowed = |c: char| {
            c.is_ascii_alphanumeric() || "._/%-".contains(c) || (c == ':' && self == Self::Block)
        };
        let is_plain = self != Self::Json
            && text.starts_with(|c: char| c.is_ascii_alphanumeric())
            && text.chars().all(allowed)
            && serde_saphyr::from_str::<Value>(text).is_ok_and(|read| read == text);
        if is_plain { text.into() } else { Value::from(text).to_string() }
    }
}
