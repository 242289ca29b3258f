//! Text that Flux, kustomize or Helm fills in later, and that cannot be judged or changed here.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::{base::quote, trigger::Preview};

/// A placeholder in the first group, or else percent signs.
#[expect(clippy::unwrap_used, reason = "the pattern is a constant")]
static PIECE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(\$\{[^}]*\}|\$\([^)]*\)|\{\{.*?\}\})|%+").unwrap());

/// Treats each value with a placeholder as one that a reference will give.
pub(super) fn defer(mut preview: Preview) -> Preview {
    preview.settings.values.retain(|key, value| {
        let has_one = PIECE.captures_iter(value.text()).any(|piece| piece.get(1).is_some());
        if has_one {
            preview.referenced.insert(*key, quote(value.shown().unwrap_or("a placeholder")));
        }
        !has_one
    });
    preview
}

/// Replaces `from` with `to`, which are both percent signs, outside placeholders.
pub(super) fn replace_percent(text: &str, from: &str, to: &str) -> String {
    let replace = |piece: &Captures<'_>| match piece.get(1) {
        Some(placeholder) => placeholder.as_str().to_owned(),
        None => piece[0].replace(from, to),
    };
    PIECE.replace_all(text, replace).into_owned()
}
