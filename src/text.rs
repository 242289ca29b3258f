//! Text as people type, save and paste it.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD};

const MAX_QUOTED: usize = 120;

/// Drops surrounding white space and a byte order mark.
pub(crate) fn trim(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}')
}

/// Booleans as Go's `strconv.ParseBool` takes them, in any letter case.
pub(crate) fn boolean(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "1" | "t" | "true" => Some(true),
        "0" | "f" | "false" => Some(false),
        _ => None,
    }
}

/// Whether a credential was pasted where something else belongs.
pub(crate) fn looks_like_credential(text: &str) -> bool {
    let text = text.to_ascii_lowercase();
    let marks = [
        "sharedaccesskey=",
        "sharedaccesssignature",
        "private_key\"",
        "private key-",
    ];
    marks.iter().any(|mark| text.contains(mark))
}

/// Literal metadata as a message may repeat it: escaped, short, and never a credential.
pub(crate) fn quote(text: &str) -> String {
    if looks_like_credential(text) {
        return "(a credential, not shown)".into();
    }
    match text.char_indices().nth(MAX_QUOTED) {
        Some((end, _)) => format!("{:?}…", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// Names the mistake when a credential that must contain `mark` is wrapped in quotes or base64.
pub(crate) fn wrapping_mistake(text: &str, mark: &str) -> Option<&'static str> {
    if text.starts_with(['"', '\'']) {
        return Some("is wrapped in quotes; store it without them");
    }
    let compact: String = text.split_whitespace().collect();
    let decoded = BASE64_STANDARD.decode(compact).ok()?;
    let decoded = String::from_utf8_lossy(&decoded).to_ascii_lowercase();
    let advice = "is still in base64; decode it, or use stringData so that it is encoded only once";
    decoded.contains(mark).then_some(advice)
}

/// Whether `text` is fit to be a cloud's error code, and so holds nothing of the request.
pub(crate) fn is_code(text: &str) -> bool {
    (1..=64).contains(&text.len()) && text.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_')
}

/// A duration as Go writes it, such as `90s` or `1m30s`, of at most a day.
pub(crate) fn duration(text: &str) -> Result<Duration, &'static str> {
    // In lower case, because the parser reads `M` as months.
    match humantime::parse_duration(&trim(text).to_lowercase()) {
        Ok(duration) if duration <= Duration::from_hours(24) => Ok(duration),
        Ok(_) => Err("is over the limit of 24h"),
        Err(_) => Err("is not a duration; write one like 90s or 1m30s"),
    }
}
