//! Text that Flux, kustomize, Helm or a pipeline fills in later, and that cannot be judged or changed here.

use std::{collections::BTreeMap, sync::LazyLock};

use regex::{Captures, Regex};

use crate::{
    base::quote,
    source::BuiltIn,
    trigger::{Key, Preview, Role, Value},
};

/// A placeholder of a common tool in the first group, or else percent signs.
#[expect(clippy::unwrap_used, reason = "the pattern is a constant")]
static PIECE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"([$#]\{[^}]*\}|\$\([^)]*\)|\{\{.*?\}\}|__[A-Za-z0-9_]+__)|%+").unwrap()
});

/// No valid number, duration or choice has one of these, so a value that does is a placeholder.
const BRACKETS: [char; 7] = ['{', '<', '[', '(', '@', '#', '$'];

/// Treats each placeholder as a value that a reference will give. Returns their keys.
pub(super) fn defer(
    preview: &mut Preview,
    built_in: &dyn BuiltIn,
    metadata: &BTreeMap<String, String>,
) -> Vec<Key> {
    let is_placeholder = |value: &Value| match value.key {
        key if key.role == Role::Credential => false,
        _ if has_placeholder(value.text()) => true,
        key if key.is_name => !built_in.can_use_name(metadata, key, value.text()),
        _ => value.text().contains(BRACKETS),
    };
    let deferred = preview.settings.values.extract_if(.., |_, value| is_placeholder(value));
    let deferred = deferred.map(|(key, value)| {
        preview.referenced.insert(key, quote(value.shown().unwrap_or("a placeholder")));
        key
    });
    deferred.collect()
}

/// The value of the key `typed`, with its percent signs doubled or undoubled as `from` and `to` say.
/// That is done only for a name in which the built-in takes them as plain text, and never inside a
/// placeholder.
pub(super) fn replace_percent(
    built_in: &dyn BuiltIn,
    metadata: &BTreeMap<String, String>,
    typed: &str,
    [from, to]: [&str; 2],
) -> String {
    let text = &metadata[typed];
    let key = built_in.plain_percent_keys().iter().find(|key| key.is_named(typed));
    if !key.is_some_and(|key| has_placeholder(text) || built_in.can_use_name(metadata, *key, text))
    {
        return text.clone();
    }
    let replace = |piece: &Captures<'_>| match piece.get(1) {
        Some(placeholder) => placeholder.as_str().to_owned(),
        None => piece[0].replace(from, to),
    };
    PIECE.replace_all(text, replace).into_owned()
}

/// Whether the text has a placeholder of a common tool.
pub(crate) fn has_placeholder(text: &str) -> bool {
    text.contains(['$', '#', '{', '_'])
        && PIECE.captures_iter(text).any(|piece| piece.get(1).is_some())
}
