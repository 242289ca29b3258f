//! Cuts the objects out of a reply as it arrives, so that only one of them is in memory at a time.

/// Follows the brackets and strings of a JSON text. It checks nothing: each part is parsed later.
pub(super) struct Splitter {
    /// The brackets that are open where an object to cut out starts.
    within: &'static [u8],
    open: Vec<u8>,
    lexer: Lexer,
    /// The object that has started and not yet ended.
    object: Vec<u8>,
    envelope: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq)]
enum Lexer {
    Structure,
    Text,
    Escape,
}

impl Splitter {
    /// For a list, `{"items": [OBJECT, …], …}`.
    pub(super) fn for_list() -> Self {
        Self::new(b"{[")
    }

    /// For one event of a watch, `{"type": …, "object": OBJECT}`.
    pub(super) fn for_event() -> Self {
        Self::new(b"{")
    }

    fn new(within: &'static [u8]) -> Self {
        Self {
            within,
            open: Vec::new(),
            lexer: Lexer::Structure,
            object: Vec::new(),
            envelope: Vec::new(),
        }
    }

    /// Calls `found` with each object that ends in `chunk`.
    pub(super) fn feed(&mut self, mut chunk: &[u8], mut found: impl FnMut(&[u8])) {
        while let Some((&byte, rest)) = chunk.split_first() {
            let is_plain_text = self.lexer == Lexer::Text && !matches!(byte, b'"' | b'\\');
            if is_plain_text {
                let length = chunk.iter().position(|byte| matches!(byte, b'"' | b'\\'));
                let (text, rest) = chunk.split_at(length.unwrap_or(chunk.len()));
                self.current().extend_from_slice(text);
                chunk = rest;
            } else {
                self.step(byte, &mut found);
                chunk = rest;
            }
        }
    }

    /// The rest of the JSON text, with `null` in place of each object that was cut out.
    pub(super) fn envelope(&self) -> &[u8] {
        &self.envelope
    }

    fn current(&mut self) -> &mut Vec<u8> {
        if self.object.is_empty() { &mut self.envelope } else { &mut self.object }
    }

    fn step(&mut self, byte: u8, found: &mut impl FnMut(&[u8])) {
        if self.lexer == Lexer::Structure && byte == b'{' && self.open == self.within {
            self.envelope.extend_from_slice(b"null");
            self.object.push(byte);
        } else {
            self.current().push(byte);
        }
        match (self.lexer, byte) {
            (Lexer::Structure, b'{' | b'[') => self.open.push(byte),
            (Lexer::Structure, b'}' | b']') => {
                self.open.pop();
                if self.open == self.within && !self.object.is_empty() {
                    found(&self.object);
                    self.object.clear();
                }
            }
            (Lexer::Structure, b'"') | (Lexer::Escape, _) => self.lexer = Lexer::Text,
            (Lexer::Text, b'"') => self.lexer = Lexer::Structure,
            (Lexer::Text, b'\\') => self.lexer = Lexer::Escape,
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;

    const TRICKY_TEXT: &str = r#"[{}\[\]"\\,aé\n]{0,6}"#;

    fn object() -> impl Strategy<Value = Value> {
        let leaf =
            prop_oneof![TRICKY_TEXT.prop_map(Value::from), any::<i8>().prop_map(Value::from)];
        let value = leaf.prop_recursive(3, 12, 3, |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
                prop::collection::vec((TRICKY_TEXT, inner), 0..3).prop_map(Value::from_iter),
            ]
        });
        prop::collection::vec((TRICKY_TEXT, value), 0..3).prop_map(Value::from_iter)
    }

    fn split(mut splitter: Splitter, text: &str, chunk_size: usize) -> (Vec<Value>, Value) {
        let mut objects = Vec::new();
        for chunk in text.as_bytes().chunks(chunk_size) {
            splitter.feed(chunk, |object| objects.push(serde_json::from_slice(object).unwrap()));
        }
        (objects, serde_json::from_slice(splitter.envelope()).unwrap())
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_list_gives_its_items_wherever_the_chunks_end(
            items in prop::collection::vec(object(), 0..4),
            token in TRICKY_TEXT,
            chunk_size in 1..40_usize,
        ) {
            let metadata = json!({ "continue": token, "nested": { "is": "no item" } });
            let list = json!({ "items": items, "metadata": metadata });
            let envelope = json!({ "items": vec![Value::Null; items.len()], "metadata": metadata });
            for text in [format!("{list}"), format!("{list:#}")] {
                let expected = (items.clone(), envelope.clone());
                prop_assert_eq!(split(Splitter::for_list(), &text, chunk_size), expected);
            }
        }

        #[test]
        fn an_event_gives_its_object(object in object(), chunk_size in 1..40_usize) {
            let text = json!({ "type": "ADDED", "object": object }).to_string();
            let expected = (vec![object], json!({ "type": "ADDED", "object": null }));
            prop_assert_eq!(split(Splitter::for_event(), &text, chunk_size), expected);
        }
    }
}
