//! Reads AMQP's encoded values in place, stepping over each by its length.
//!
//! `serde_amqp` is not used for replies. It has no limit on nesting, and a peeked message is a
//! producer's bytes. It also misreads an empty array that states its element type, as Microsoft's do.
//!
//! <https://docs.oasis-open.org/amqp/core/v1.0/os/amqp-core-types-v1.0-os.html#section-encodings>

use std::fmt;

use serde::de::{Deserialize, Deserializer, Visitor};

const NULL: u8 = 0x40;
const EMPTY_LIST: u8 = 0x45;
/// Far more than a page of messages or of sessions has.
const MAX_ELEMENTS: usize = 10_000;

/// A message's body, still encoded. `serde_amqp` 0.18 has `LazyValue` for this, but fails to make
/// one from a message of several frames, because its visitor lacks `visit_bytes`.
pub(super) struct EncodedBody(pub(super) Vec<u8>);

impl<'de> Deserialize<'de> for EncodedBody {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct BytesVisitor;

        impl Visitor<'_> for BytesVisitor {
            type Value = EncodedBody;

            fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str("an encoded value")
            }

            fn visit_bytes<E>(self, bytes: &[u8]) -> Result<EncodedBody, E> {
                Ok(EncodedBody(bytes.into()))
            }
        }

        // `serde_amqp` treats this name specially, and hands over the next value's bytes unparsed.
        deserializer.deserialize_newtype_struct("__LAZY_VALUE", BytesVisitor)
    }
}

/// Iterates over consecutive encoded values, and stops at the first that is malformed.
pub(super) struct Items<'a>(pub(super) &'a [u8]);

#[derive(Clone, Copy)]
pub(super) struct Item<'a> {
    /// The format code and data of its outermost descriptor.
    descriptor: Option<(u8, &'a [u8])>,
    code: u8,
    data: &'a [u8],
}

impl<'a> Items<'a> {
    fn primitive(&mut self) -> Option<(u8, &'a [u8])> {
        let code = *self.0.split_off_first()?;
        Some((code, self.data(code)?))
    }

    /// Takes a value's data. The upper four bits of its format code give either the data's length
    /// or the width of its length field.
    fn data(&mut self, code: u8) -> Option<&'a [u8]> {
        let length = match code >> 4 {
            0x4 => 0,
            fixed @ 0x5..=0x9 => 1 << (fixed - 5),
            _ => self.size(code)?,
        };
        self.0.split_off(..length)
    }

    /// Takes a length or a count, in the width that the format code gives.
    fn size(&mut self, code: u8) -> Option<usize> {
        match code >> 4 {
            0xa | 0xc | 0xe => Some(usize::from(*self.0.split_off_first()?)),
            0xb | 0xd | 0xf => {
                Some(u32::from_be_bytes(self.0.split_off(..4)?.try_into().ok()?) as usize)
            }
            _ => None,
        }
    }
}

impl<'a> Iterator for Items<'a> {
    type Item = Item<'a>;

    fn next(&mut self) -> Option<Item<'a>> {
        let mut descriptor = None;
        while let Some(rest) = self.0.strip_prefix(&[0]) {
            self.0 = rest;
            descriptor = descriptor.or(Some(self.primitive()?));
        }
        let (code, data) = self.primitive()?;
        Some(Item { descriptor, code, data })
    }
}

impl<'a> Item<'a> {
    pub(super) fn descriptor(self) -> Option<Self> {
        self.descriptor.map(|(code, data)| Self { descriptor: None, code, data })
    }

    /// A list's items, or a map's keys and values by turns. Any other value has none.
    pub(super) fn children(self) -> Items<'a> {
        let items = match self.code {
            0xc0 | 0xc1 => self.data.get(1..),
            0xd0 | 0xd1 => self.data.get(4..),
            _ => None,
        };
        Items(items.unwrap_or_default())
    }

    pub(super) fn is_map(self) -> bool {
        matches!(self.code, 0xc1 | 0xd1)
    }

    /// A map's value under a key that is a string or a symbol.
    pub(super) fn field(self, name: &str) -> Option<Self> {
        let mut children = self.children();
        let mut entries = std::iter::from_fn(|| children.next().zip(children.next()));
        entries.find(|(key, _)| key.text() == Some(name.as_bytes())).map(|(_, value)| value)
    }

    /// The elements of a list or an array, and none for a null. `None` if any is malformed.
    pub(super) fn elements(self) -> Option<Vec<Self>> {
        if matches!(self.code, NULL | EMPTY_LIST) {
            return Some(Vec::new());
        }
        let mut items = Items(self.data);
        let count = items.size(self.code).filter(|count| *count <= MAX_ELEMENTS)?;
        match self.code {
            0xc0 | 0xd0 => (0..count).map(|_| items.next()).collect(),
            0xe0 | 0xf0 => {
                // An array states its elements' format code once. An empty one may leave it out.
                let code = items.0.split_off_first().copied();
                let mut next =
                    || Some(Self { descriptor: None, code: code?, data: items.data(code?)? });
                (0..count).map(|_| next()).collect()
            }
            _ => None,
        }
    }

    /// An int, a long, a timestamp or a descriptor's number.
    pub(super) fn integer(self) -> Option<i64> {
        match self.code {
            0x53 => Some(u8::from_be_bytes(self.data.try_into().ok()?).into()),
            0x54 | 0x55 => Some(i8::from_be_bytes(self.data.try_into().ok()?).into()),
            0x71 => Some(i32::from_be_bytes(self.data.try_into().ok()?).into()),
            0x80 | 0x81 | 0x83 => Some(i64::from_be_bytes(self.data.try_into().ok()?)),
            _ => None,
        }
    }

    /// A string or a symbol.
    pub(super) fn text(self) -> Option<&'a [u8]> {
        matches!(self.code, 0xa1 | 0xb1 | 0xa3 | 0xb3).then_some(self.data)
    }

    pub(super) fn binary(self) -> Option<&'a [u8]> {
        matches!(self.code, 0xa0 | 0xb0).then_some(self.data)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_or_an_array_gives_all_of_its_elements_or_none() {
        for (bytes, expected) in [
            (&b"\xf0\0\0\0\x05\0\0\0\0\xb1"[..], Some("")),
            (b"\xe0\x01\0", Some("")),
            (b"\x40", Some("")),
            (b"\x45", Some("")),
            (b"\xe0\x06\x02\xa1\x01a\x01b", Some("ab")),
            (b"\xf0\0\0\0\x0a\0\0\0\x01\xb1\0\0\0\x01a", Some("a")),
            (b"\xc0\x07\x02\xa1\x01a\xa1\x01b", Some("ab")),
            (b"\xc0\x04\x02\xa1\x01a", None),
            (b"\xf0\0\0\0\x05\xff\xff\xff\xff\x40", None),
            (b"\xa1\x01\0", None),
        ] {
            let elements = Items(bytes).next().unwrap().elements();
            let texts =
                elements.map(|all| all.iter().flat_map(|it| it.text().unwrap()).copied().collect());
            assert_eq!(texts, expected.map(|text| text.as_bytes().to_vec()), "{bytes:x?}");
        }
    }
}
