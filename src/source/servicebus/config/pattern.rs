//! `useRegex`: a pattern as Go reads it, compiled for whole names.
//!
//! Names are ASCII, so the regex's Unicode mode is always off. With it on, case-folding a class
//! takes milliseconds, and `\w` is so large that `\w{32}` would be over the size limit.

use std::{fmt::Write, sync::LazyLock};

use regex::bytes::{Regex, RegexBuilder};
use regex_syntax::{
    ast::{Ast, Flag, Flags, FlagsItemKind, GroupKind, parse::Parser},
    hir::{Class, HirKind},
};

use crate::{
    base::{ErrorKind, Result},
    trigger::Value,
};

const MAX_PATTERN: usize = 1 << 10;
/// The compiled size has its own limit, since a short pattern can compile to a large program.
const MAX_COMPILED: usize = 1 << 20;
/// Replaces any non-ASCII character in a pattern. No name contains it, and it is valid as the end
/// of a range.
const NOT_IN_A_NAME: &str = r"\x7F";

#[expect(clippy::expect_used, reason = "the pattern is a constant")]
static TOKEN: LazyLock<regex::Regex> = LazyLock::new(|| {
    let token = r"(?sx)
          \\Q (?<quoted> .*? ) (?: \\E | $ )
        | (?<unicode> \\[pPxuU]\{ [^}]* \} | \\[pP]. | \\u[[:xdigit:]]{4} )
        | (?<set> \\[dDsSwW] | \[: \^? [a-z]+ :\] )
        | (?<open> \[ \^? \]? )
        | -- | \\. | .";
    regex::Regex::new(token).expect("a valid pattern")
});

/// Matches whole names, in any letter case.
pub(super) fn compile(value: &Value) -> Result<Regex> {
    if value.text().len() > MAX_PATTERN {
        return Err(ErrorKind::Limit
            .error(format!("{value} is over the limit of 1 KiB for a regex; shorten it")));
    }
    anchored(value.text()).map_err(|error| match error {
        regex::Error::CompiledTooBig(_) => ErrorKind::Limit
            .error(format!("{value} is too complex a regex; lower its repetition counts")),
        // Show only the error's last line. The others repeat the pattern, which may be from a
        // Secret.
        error => {
            let reason = error.to_string();
            let reason = reason.lines().last().unwrap_or_default().trim_start_matches("error: ");
            value.invalid(format_args!(
                "is not a regular expression ({reason}); correct it or unset useRegex"
            ))
        }
    })
}

fn anchored(pattern: &str) -> Result<Regex, regex::Error> {
    // Parse the pattern before adding the anchors. `a)|(b` is invalid alone, but would be valid
    // between them, and would escape them.
    let parsed = Parser::new().parse(&translate(pattern));
    let mut ast = parsed.map_err(|error| regex::Error::Syntax(error.to_string()))?;
    disable_unicode(&mut ast);
    let mut builder = RegexBuilder::new(&format!("^(?:{ast})$"));
    builder.case_insensitive(true).unicode(false).size_limit(MAX_COMPILED).build()
}

/// Keeps a pattern from turning Unicode on, by replacing each flag `u` with `U`. Removing the flag
/// could leave `(?)`, which is not valid. `U` only swaps greediness, which cannot change whether a
/// whole name matches.
fn disable_unicode(ast: &mut Ast) {
    let replace = |flags: &mut Flags| {
        for item in &mut flags.items {
            if item.kind == FlagsItemKind::Flag(Flag::Unicode) {
                item.kind = FlagsItemKind::Flag(Flag::SwapGreed);
            }
        }
    };
    match ast {
        Ast::Flags(set) => replace(&mut set.flags),
        Ast::Group(group) => {
            if let GroupKind::NonCapturing(flags) = &mut group.kind {
                replace(flags);
            }
            disable_unicode(&mut group.ast);
        }
        Ast::Repetition(repetition) => disable_unicode(&mut repetition.ast),
        Ast::Alternation(alternation) => alternation.asts.iter_mut().for_each(disable_unicode),
        Ast::Concat(concat) => concat.asts.iter_mut().for_each(disable_unicode),
        _ => {}
    }
}

/// Rewrites the syntax that only Go's `regexp` accepts, and the syntax that needs Unicode mode.
fn translate(pattern: &str) -> String {
    let mut out = String::new();
    let mut brackets = 0_usize;
    let mut after_set = false;
    for token in TOKEN.captures_iter(pattern) {
        let text = &token[0];
        let part = |name| token.name(name).map(|part| part.as_str());
        let in_class = brackets > 0;
        if let Some(quoted) = part("quoted") {
            out += &translate(&regex::escape(quoted));
        } else if let Some(escape) = part("unicode") {
            out += ascii_part(escape).as_deref().unwrap_or(escape);
        } else {
            out += match text {
                // The portal shows a `/` as `~`. In a class, the `~` may also end a range.
                "~" | r"\~" if in_class => "~/",
                "~" | r"\~" => "/",
                // Go takes `[\w-.]`, where no range can be meant.
                "-" if in_class && after_set => r"\-",
                _ if !text.is_ascii() => NOT_IN_A_NAME,
                _ => text,
            };
        }
        brackets += usize::from(part("open").is_some());
        brackets = brackets.saturating_sub(usize::from(text == "]"));
        after_set = part("set").is_some() || text.starts_with(r"\p") || text.starts_with(r"\P");
    }
    out
}

/// What an escape such as `\pL` or `\x{e9}` matches in a name. `None` if it is not valid.
fn ascii_part(escape: &str) -> Option<String> {
    let ranges = match regex_syntax::parse(escape).ok()?.into_kind() {
        HirKind::Literal(literal) => return Some(format!(r"\x{:02X}", literal.0[0].min(0x7F))),
        HirKind::Class(Class::Unicode(class)) => class,
        _ => return None,
    };
    let mut class = format!("[{NOT_IN_A_NAME}");
    for range in ranges.iter().take_while(|range| range.start().is_ascii()) {
        let [start, end] = [range.start(), range.end()].map(|c| u32::from(c).min(0x7F));
        write!(class, r"\x{start:02X}-\x{end:02X}").ok()?;
    }
    Some(class + "]")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_matches_what_it_does_in_go_and_a_tilde_is_a_slash() {
        for (pattern, matched, unmatched) in [
            ("shop~.*", "Shop/orders", "shop-orders"),
            (r"shop\~[^~]+", "shop/orders", "shop/eu/orders"),
            (r"[\w-~]+", "shop/a-b", "a.b"),
            ("[!-~]+", "shop/a.b", "a b"),
            (r"[\w-.]+", "a-b.c", "a/b"),
            (r"[\d-a]+", "1-a", "B"),
            (r"[[:alpha:]-.]+", "a-b.c", "a1"),
            (r"[\w--\d]+", "ab", "a1"),
            (r"\Qa.b$$D\E\d", "a.b$$d1", "axb$$d1"),
            (r"\Qa~b", "a/b", "a"),
            (r"(a|b)(?P<rest>c)[(]?", "bc", "b"),
            (r"[]a]~", "a/", "a~"),
            (r"[\pL-.]+\p{Nd}", "a-B.1", "11"),
            (r"\PL\P{Greek}", "1a", "aa"),
            (r"[a-zä-ö]+é?\x{e9}?\u0031", "ab1", "a-1"),
            (r"(?u)\w(?-u:\w)(?u-i)a", "XXa", "XXA"),
            (r"[\w.-]{1,260}-\w{32}", "a-0123456789abcdef0123456789abcdef", "a-0"),
        ] {
            let regex = anchored(pattern).unwrap_or_else(|error| panic!("{pattern}: {error}"));
            let matches = [matched, unmatched].map(|name| regex.is_match(name.as_bytes()));
            assert_eq!(matches, [true, false], "{pattern}");
        }
    }

    /// With Unicode, `\w{32}` is too large to compile, and `\w` matches an `é`.
    #[test]
    fn no_flag_turns_unicode_on() {
        for pattern in [r"(?u)\w{32}", r"a|((?iu:\w){32})", "(?x)#[\n( ?u) \\w{32} # a comment"] {
            let regex = anchored(pattern).unwrap();
            let matches = ["a", "é"].map(|letter| regex.is_match(letter.repeat(32).as_bytes()));
            assert_eq!(matches, [true, false], "{pattern}");
        }
    }

    #[test]
    fn a_pattern_that_is_too_large_or_not_valid_is_refused() {
        let heavy = format!("(?u){}a{{99999}}", r"[\s\S]".repeat(160));
        assert!(matches!(anchored(&heavy), Err(regex::Error::CompiledTooBig(_))));
        for pattern in ["a)|(b", r"\p{Nothing}"] {
            assert!(matches!(anchored(pattern), Err(regex::Error::Syntax(_))), "{pattern}");
        }
    }
}
