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
    let marks = ["sharedaccesskey=", "sharedaccesssignature", "private_key\"", "private key-"];
    let forms = [text.to_ascii_lowercase(), from_base64(text).unwrap_or_default()];
    marks.iter().any(|mark| forms.iter().any(|form| form.contains(mark)))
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

/// A server's own words, less any signature or token: a gateway's error may repeat the request's
/// headers. White space becomes single spaces.
pub(crate) fn without_credentials(text: &str) -> String {
    let mut after_bearer = false;
    let words = text.split_whitespace().map(|word| {
        let lower = word.to_ascii_lowercase();
        let is_bearer = lower.ends_with("bearer");
        let is_marked = ["sig=", "sig%3d", "bearer%20", "bearer+"].iter().any(|mark| lower.contains(mark))
            // How a JWT and Google's access token begin.
            || word.contains("eyJ") || word.contains("ya29.");
        let is_secret = std::mem::replace(&mut after_bearer, is_bearer)
            || is_marked
            || word
                .split(|c: char| !c.is_ascii_alphanumeric() && !"+/%".contains(c))
                .any(is_digest);
        if is_secret { "…" } else { word }
    });
    words.collect::<Vec<_>>().join(" ")
}

/// Whether `run` could be a 256-bit key or signature in base64.
fn is_digest(run: &str) -> bool {
    run.len() >= 43 && run.bytes().filter(u8::is_ascii_uppercase).count() * 7 > run.len()
}

/// Names the mistake when a credential that must contain `mark` is wrapped in quotes or base64, or
/// is only a reference to one.
pub(crate) fn wrapping_mistake(text: &str, mark: &str) -> Option<&'static str> {
    // How injectors mark a variable that they replace as the container starts.
    const INJECTED: [&str; 5] =
        ["vault:", "sm://", "berglas://", "gcp:secretmanager:", "@microsoft.keyvault("];
    let lower = text.to_ascii_lowercase();
    if !lower.contains(mark)
        && (lower.contains("@azurekeyvault")
            || INJECTED.iter().any(|start| lower.starts_with(start)))
    {
        return Some(
            "is a reference to a secret store, which only the pod resolves; sync the value into a Secret",
        );
    }
    if text.starts_with(['"', '\'']) {
        return Some("is wrapped in quotes; store it without them");
    }
    let advice = "is still in base64; decode it, or use stringData so that it is encoded only once";
    from_base64(text)?.contains(mark).then_some(advice)
}

/// In lower case, to be searched.
fn from_base64(text: &str) -> Option<String> {
    let compact: String = text.split_whitespace().collect();
    Some(String::from_utf8_lossy(&BASE64_STANDARD.decode(compact).ok()?).to_ascii_lowercase())
}

/// Whether `text` is fit to be a cloud's error code, and so holds nothing of the request.
pub(crate) fn is_code(text: &str) -> bool {
    (1..=64).contains(&text.len()) && text.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_')
}

/// A duration as Go writes it, such as `90s` or `1m30s`, of at most a day.
pub(crate) fn duration(text: &str) -> Result<Duration, &'static str> {
    const OVER: &str = "is over the limit of 24h";
    // The parser panics on a total of exactly 2^64 seconds, which this many years stay below.
    const MAX_SUM: f64 = 5e11;
    let compact: String = text.split_whitespace().collect();
    let numbers = compact.split(|c: char| !c.is_ascii_digit());
    if numbers.filter_map(|number| number.parse::<f64>().ok()).sum::<f64>() > MAX_SUM {
        return Err(OVER);
    }
    // In lower case, because the parser reads `M` as months.
    match humantime::parse_duration(&trim(text).to_lowercase()) {
        Ok(duration) if duration <= Duration::from_hours(24) => Ok(duration),
        Ok(_) => Err(OVER),
        Err(_) => Err("is not a duration; write one like 90s or 1m30s"),
    }
}

pub(crate) fn duration_flag(given: &str) -> Result<Duration, String> {
    duration(given).map_err(|problem| format!("it {problem}"))
}

/// With no floor, a stream would read without pause.
pub(crate) fn period_flag(given: &str) -> Result<Duration, String> {
    Some(duration_flag(given)?)
        .filter(|period| *period >= Duration::from_millis(10))
        .ok_or_else(|| "give at least 10ms".into())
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

    #[test]
    fn a_signature_or_a_token_is_taken_out_of_a_servers_words() {
        let signature = "MdlSwEkVKoL5gz4eaC52noIwFB/M/oJ3sWfRohi7yYM=";
        for (said, shown) in [
            (
                "Bad SharedAccessSignature sr=a&sig=b%2F&se=1 here",
                "Bad SharedAccessSignature … here",
            ),
            ("auth=sr%3Da%26SIG%3Db", "…"),
            (&format!("'{signature}' is wrong"), "… is wrong"),
            (r#"{"authorization":"Bearer opaque"} came"#, r#"{"authorization":"Bearer … came"#),
            ("token:eyJhbGciOi.e30.c2ln and ya29.a0Af", "… and …"),
        ] {
            assert_eq!(without_credentials(said), shown);
        }
        let harmless = "No projects/example/subscriptions/ordersOfTheWholeShopInEurope. \
                        TrackingId:0f8fad5b-d9cb-469f-a165-70867728950e_G12";
        assert_eq!(without_credentials(harmless), harmless);
    }
}
