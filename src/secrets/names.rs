//! A store's address and a secret's names, checked before they go into a URL.

use url::Url;

use crate::base::{ErrorKind, Result, text};

/// A store's address, which must be an origin and no more. An error does not repeat it, since a
/// URL can hold a password.
pub(super) fn origin(field: &str, given: &str, example: &str) -> Result<Url> {
    let is_origin = |url: &Url| {
        matches!(url.scheme(), "http" | "https")
            && url.as_str() == url.origin().ascii_serialization() + "/"
    };
    Url::parse(text::trim(given)).ok().filter(is_origin).ok_or_else(|| {
        ErrorKind::Invalid.error(format!(
            "{field} is not a URL with only a host and a port; write it like {example}"
        ))
    })
}

/// `origin` with these path segments. Each is escaped, so a `/` in one does not start another.
pub(super) fn with_path<'a>(origin: &Url, segments: impl IntoIterator<Item = &'a str>) -> Url {
    let mut url = origin.clone();
    if let Ok(mut path) = url.path_segments_mut() {
        path.clear().extend(segments);
    }
    url
}

/// A secret's name or version in a cloud. It may be empty.
pub(super) fn plain_name(field: &str, given: &str) -> Result<String> {
    let name = text::trim(given);
    if name.len() > 255 {
        return Err(ErrorKind::Invalid.error(format!("{field} is over 255 bytes long; correct it")));
    }
    if name.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b)) {
        return Ok(name.into());
    }
    Err(ErrorKind::Invalid.error(format!(
        "{field} may hold only letters, digits, '-' and '_'; give the bare {field}"
    )))
}

pub(super) fn required(field: &str, text: String) -> Result<String> {
    if text.is_empty() {
        return Err(ErrorKind::Invalid.error(format!("the secret's {field} is missing; give it")));
    }
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::plain_name;

    #[test]
    fn a_name_that_is_too_long_is_refused_for_its_length() {
        assert!(plain_name("name", &"a".repeat(255)).is_ok());
        let error = plain_name("name", &"a".repeat(256)).unwrap_err().to_string();
        assert!(error.contains("over 255 bytes"), "{error}");
    }
}
