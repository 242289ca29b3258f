//! `%NAME%` in literal metadata, as in Azure Functions' bindings.

#[derive(Debug, PartialEq)]
pub(crate) enum Piece<'a> {
    Text(&'a str),
    Variable(&'a str),
}

/// Splits a template into text and variables. A `%` that opens no name is text, because Pub/Sub
/// names may hold one.
pub(crate) fn pieces(template: &str) -> Vec<Piece<'_>> {
    let mut pieces = Vec::new();
    let mut rest = template;
    while let Some((before, after)) = rest.split_once('%') {
        pieces.push(Piece::Text(before));
        let (piece, remaining) = match after.split_once('%') {
            Some(("", tail)) => (Piece::Text("%"), tail),
            Some((name, tail)) if is_variable_name(name) => (Piece::Variable(name), tail),
            _ => (Piece::Text("%"), after),
        };
        pieces.push(piece);
        rest = remaining;
    }
    pieces.push(Piece::Text(rest));
    pieces.retain(|piece| *piece != Piece::Text(""));
    pieces
}

pub(crate) fn is_variable_name(name: &str) -> bool {
    let allowed = |b: u8| b.is_ascii_alphanumeric() || b"_:.-".contains(&b);
    name.len() <= 128
        && name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.bytes().all(allowed)
}

impl<'a> Piece<'a> {
    pub(crate) fn text(&self) -> Option<&'a str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }
}

#[cfg(test)]
mod tests {
    use super::{Piece::*, *};

    #[test]
    fn names_escapes_and_stray_signs_are_told_apart() {
        assert_eq!(pieces("%A%-%B:c%"), [Variable("A"), Text("-"), Variable("B:c")]);
        assert_eq!(pieces("%%A%%"), [Text("%"), Text("A"), Text("%")]);
        assert_eq!(pieces("a%20b%_C%"), [Text("a"), Text("%"), Text("20b"), Variable("_C")]);
        assert_eq!(pieces("5%"), [Text("5"), Text("%")]);
    }
}
