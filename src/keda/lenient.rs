//! For fields that may hold anything, such as a placeholder in a manifest.

use serde::{Deserialize, Deserializer, de::DeserializeOwned};

/// Gives the default where the field is not a `T`.
pub(super) fn or_default<'de, D: Deserializer<'de>, T: DeserializeOwned + Default>(
    field: D,
) -> Result<T, D::Error> {
    Ok(serde_json::from_value(Deserialize::deserialize(field)?).unwrap_or_default())
}
