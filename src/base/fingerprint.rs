//! A digest that replaces secret text in map keys and comparisons.

use std::collections::BTreeMap;

use aws_lc_rs::digest::{Context, SHA256};

/// A SHA-256 digest of a list of strings. Fingerprints decide which callers share a reading, so the
/// hash must be a cryptographic one.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Fingerprint([u8; 32]);

impl Fingerprint {
    pub(crate) fn of<'a>(parts: impl IntoIterator<Item = &'a str>) -> Self {
        let mut context = Context::new(&SHA256);
        for part in parts {
            context.update(&part.len().to_le_bytes());
            context.update(part.as_bytes());
        }
        let mut bytes = [0; 32];
        bytes.copy_from_slice(context.finish().as_ref());
        Self(bytes)
    }

    pub(crate) fn of_map<const N: usize>(head: [&str; N], map: &BTreeMap<String, String>) -> Self {
        Self::of(head.into_iter().chain(map.iter().flat_map(|(key, value)| [&**key, value])))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn moving_a_boundary_changes_the_fingerprint() {
        assert!(Fingerprint::of(["ab", "c"]) == Fingerprint::of(["ab", "c"]));
        assert!(Fingerprint::of(["ab", "c"]) != Fingerprint::of(["a", "bc"]));
    }
}
