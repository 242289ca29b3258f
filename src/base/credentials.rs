//! Recognises a credential in text: one that is misplaced, wrapped, or repeated by a server.

use base64::{Engine, prelude::BASE64_STANDARD};

/// Whether a credential was pasted where something else belongs.
pub(crate) fn looks_like_credential(text: &str) -> bool {
    let marks = ["sharedaccesskey=", "sharedaccesssignature", "private_key\"", "private key-"];
    let forms = [text.to_ascii_lowercase(), from_base64(text).unwrap_or_default()];
    marks.iter().any(|mark| forms.iter().any(|form| form.contains(mark)))
}

/// Removes signatures and tokens from a server's error text, since a gateway may repeat the
/// request's headers in it. White space becomes single spaces.
pub(crate) fn without_credentials(text: &str) -> String {
    let mut after_bearer = false;
    let words = text.split_whitespace().map(|word| {
        let is_secret = after_bearer || holds_secret(word);
        after_bearer = word.to_ascii_lowercase().ends_with("bearer");
        if is_secret { "…" } else { word }
    });
    words.collect::<Vec<_>>().join(" ")
}

fn holds_secret(word: &str) -> bool {
    let lower = word.to_ascii_lowercase();
    let is_marked =
        ["sig=", "sig%3d", "bearer%20", "bearer+"].iter().any(|mark| lower.contains(mark));
    // A JWT and Google's access token begin with these.
    let has_token = word.contains("eyJ") || word.contains("ya29.");
    let mut runs = word.split(|c: char| !c.is_ascii_alphanumeric() && !"+/%".contains(c));
    is_marked || has_token || runs.any(is_digest)
}

/// Whether `run` could be a 256-bit key or signature in base64.
fn is_digest(run: &str) -> bool {
    run.len() >= 43 && run.bytes().filter(u8::is_ascii_uppercase).count() * 7 > run.len()
}

/// Says what is wrong if a credential is wrapped in quotes or base64, or is only a reference to a
/// secret store. `mark` is lower-case text that every valid credential of its kind contains.
pub(crate) fn wrapping_mistake(text: &str, mark: &str) -> Option<&'static str> {
    // Secret injectors replace a variable with one of these prefixes as the container starts.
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

/// Decodes base64 into lower-case text, so that it can be searched in any letter case.
fn from_base64(text: &str) -> Option<String> {
    let compact: String = text.split_whitespace().collect();
    Some(String::from_utf8_lossy(&BASE64_STANDARD.decode(compact).ok()?).to_ascii_lowercase())
}

#[cfg(test)]
mod tests {
    use super::*;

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
