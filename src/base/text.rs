//! Text as people type, save and paste it.

use std::{borrow::Cow, sync::LazyLock, time::Duration};

use regex::{Captures, Regex};

use super::credentials::looks_like_credential;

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

/// Quotes literal metadata for a message. The text is escaped and shortened, and is left out if it
/// looks like a credential.
pub(crate) fn quote(text: &str) -> String {
    if looks_like_credential(text) {
        return "(a credential, not shown)".into();
    }
    let quoted = match text.char_indices().nth(MAX_QUOTED) {
        Some((end, _)) => format!("{:?}…", &text[..end]),
        None => format!("{text:?}"),
    };
    visible(&quoted).into_owned()
}

/// Escapes, as `\u{202e}`, each character that a terminal obeys or does not show: controls, line
/// breaks, marks that reorder text, and those with no width.
pub(crate) fn visible(text: &str) -> Cow<'_, str> {
    #[expect(clippy::expect_used, reason = "the pattern is a constant")]
    static INVISIBLE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"[\p{Cc}\p{Cf}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}]").expect("valid")
    });
    if text.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic()) {
        return text.into();
    }
    INVISIBLE.replace_all(text, |found: &Captures<'_>| found[0].escape_default().to_string())
}

/// Whether `text` looks like a cloud's error code. Such text is safe to show, since it repeats
/// nothing of the request.
pub(crate) fn is_code(text: &str) -> bool {
    (1..=64).contains(&text.len()) && text.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_')
}

/// A duration as Go writes it, such as `90s` or `1m30s`, of at most a day.
pub(crate) fn duration(text: &str) -> Result<Duration, &'static str> {
    const OVER: &str = "is over the limit of 24h";
    // `humantime` panics on a total of exactly 2^64 seconds. Numbers that add up to no more than
    // this stay below that, even if they are all years.
    // https://github.com/chronotope/humantime/issues/66
    const MAX_SUM: f64 = 5e11;
    let compact: String = text.split_whitespace().collect();
    let numbers = compact.split(|c: char| !c.is_ascii_digit());
    if numbers.filter_map(|number| number.parse::<f64>().ok()).sum::<f64>() > MAX_SUM {
        return Err(OVER);
    }
    // Parse in lower case, because `humantime` reads `M` as months.
    match humantime::parse_duration(&trim(text).to_lowercase()) {
        Ok(duration) if duration <= Duration::from_hours(24) => Ok(duration),
        Ok(_) => Err(OVER),
        Err(_) => Err("is not a duration; write one like 90s or 1m30s"),
    }
}

pub(crate) fn duration_flag(given: &str) -> Result<Duration, String> {
    duration(given).map_err(|problem| format!("it {problem}"))
}

/// Parses a polling period. It has a minimum, because at 0 a stream would read without pause.
pub(crate) fn period_flag(given: &str) -> Result<Duration, String> {
    let period = duration_flag(given)?;
    if period < Duration::from_millis(10) {
        return Err("give at least 10ms".into());
    }
    Ok(period)
}

pub(crate) fn url_flag(text: &str) -> Result<String, &'static str> {
    match url::Url::parse(text.trim()) {
        Ok(url) if matches!(url.scheme(), "http" | "https") && url.path() == "/" => {
            Ok(url.origin().ascii_serialization())
        }
        _ => Err("give a URL with no path, such as https://monitoring.googleapis.com"),
    }
}

#[cfg(test)]
mod tests {
    use base64::{Engine, prelude::BASE64_STANDARD};

    use super::*;

    #[test]
    fn a_misplaced_credential_is_not_quoted_even_in_base64() {
        for credential in ["Endpoint=sb://a/;SharedAccessKey=k", r#"{"private_key": "k"}"#] {
            assert_eq!(quote(credential), "(a credential, not shown)");
            assert_eq!(quote(&BASE64_STANDARD.encode(credential)), quote(credential));
        }
        assert_eq!(quote("orders\n"), r#""orders\n""#);
    }

    #[test]
    fn what_reorders_or_hides_text_is_escaped_and_other_scripts_are_not() {
        let hidden = "\u{1b}\u{85}\u{ad}\u{61c}\u{200b}\u{200f}\u{2028}\u{202e}\u{2066}\u{3164}\u{fe0f}\u{feff}\u{e0041}";
        for character in hidden.chars() {
            let (text, escaped) = (format!("a{character}b"), character.escape_unicode());
            assert_eq!(visible(&text), format!("a{escaped}b"));
            assert_eq!(quote(&text), format!("\"a{escaped}b\""));
        }
        let plain = "Größe \"注文\" הזמנות … a\\b";
        assert_eq!(visible(plain), plain);
    }

    #[test]
    fn a_duration_at_the_edge_of_the_type_is_over_the_limit() {
        for text in [
            "18446744073709551615s1000ms",
            "5124095576030431h15s 500ms 500ms",
            "18 446 744 073 709 551 615s1000ms",
        ] {
            assert_eq!(duration(text), Err("is over the limit of 24h"), "{text}");
        }
        assert_eq!(duration("86400000ms"), Ok(Duration::from_hours(24)));
    }
}
