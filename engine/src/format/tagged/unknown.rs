//! Carries a later release's fields through a rewrite.
//!
//! Encoding a value again right after decoding it leaves out exactly what this release does not
//! know. A rewrite is then a three-way merge: the new encoding, plus whatever the stored one had
//! beyond the known one.

use std::collections::BTreeMap;
use std::sync::Arc;

use minicbor::data::Type;
use minicbor::{Decoder, Encoder};

/// The encoded number of the field that identifies a value.
const IDENTITY: &[u8] = &[0];

/// The fields of a stored value that this release does not know. It is cheap to clone.
///
/// Any two compare equal, so that a value which holds one is compared by its known fields.
#[derive(Clone, Debug, Default)]
pub struct Unknown(Option<Arc<Encodings>>);

#[derive(Debug)]
struct Encodings {
    stored: Vec<u8>,
    known: Vec<u8>,
}

impl Unknown {
    /// Whether this release knew every field.
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub(super) fn between(stored: &[u8], known: Vec<u8>) -> Self {
        Self((stored != known).then(|| {
            let stored = stored.to_vec();
            Arc::new(Encodings { stored, known })
        }))
    }

    pub(super) fn merge_into(&self, new: Vec<u8>) -> Vec<u8> {
        match &self.0 {
            Some(old) => merge(&new, &old.known, &old.stored),
            None => new,
        }
    }
}

impl PartialEq for Unknown {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Unknown {}

/// Recurses only where `new` does, so stored bytes cannot choose the depth.
fn merge(new: &[u8], known: &[u8], stored: &[u8]) -> Vec<u8> {
    if known == stored {
        return new.to_vec();
    }
    merge_maps(new, known, stored)
        .or_else(|| merge_lists(new, known, stored))
        .unwrap_or_else(|| new.to_vec())
}

fn merge_maps(new: &[u8], known: &[u8], stored: &[u8]) -> Option<Vec<u8>> {
    if identity(new) != identity(known) {
        return None;
    }
    let (new, known, stored) = (entries(new)?, entries(known)?, entries(stored)?);
    let unknown = stored.iter().filter(|(key, _)| !known.contains_key(*key));
    let mut merged: BTreeMap<_, _> = unknown.map(|(&key, value)| (key, value.to_vec())).collect();
    for (key, value) in new {
        let value = match known.get(key).zip(stored.get(key)) {
            Some((known, stored)) => merge(value, known, stored),
            None => value.to_vec(),
        };
        merged.insert(key, value);
    }

    let mut out = Vec::new();
    Encoder::new(&mut out).map(merged.len() as u64).ok()?;
    for (key, value) in merged {
        out.extend_from_slice(key);
        out.extend(value);
    }
    Some(out)
}

fn merge_lists(new: &[u8], known: &[u8], stored: &[u8]) -> Option<Vec<u8>> {
    let by_identity = |list| {
        let identified = |element| Some((identity(element)?, element));
        let elements = elements(list)?.into_iter();
        Some(elements.filter_map(identified).collect::<BTreeMap<_, _>>())
    };
    let (new, known, stored) = (elements(new)?, by_identity(known)?, by_identity(stored)?);

    let mut out = Vec::new();
    Encoder::new(&mut out).array(new.len() as u64).ok()?;
    for element in new {
        match identity(element).and_then(|id| known.get(id).zip(stored.get(id))) {
            Some((known, stored)) => out.extend(merge(element, known, stored)),
            None => out.extend_from_slice(element),
        }
    }
    Some(out)
}

/// Field 0 of a value. In a map from numbers to values, key 0 is only one entry among others.
fn identity(value: &[u8]) -> Option<&[u8]> {
    let field = *entries(value)?.get(IDENTITY)?;
    (Decoder::new(field).datatype().ok()? != Type::Map).then_some(field)
}

/// The encoded keys and values of a map.
fn entries(map: &[u8]) -> Option<BTreeMap<&[u8], &[u8]>> {
    let mut decoder = Decoder::new(map);
    (0..decoder.map().ok()??)
        .map(|_| Some((item(&mut decoder)?, item(&mut decoder)?)))
        .collect()
}

/// The encoded elements of a list.
fn elements(list: &[u8]) -> Option<Vec<&[u8]>> {
    let mut decoder = Decoder::new(list);
    (0..decoder.array().ok()??)
        .map(|_| item(&mut decoder))
        .collect()
}

fn item<'b>(decoder: &mut Decoder<'b>) -> Option<&'b [u8]> {
    let start = decoder.position();
    decoder.skip().ok()?;
    decoder.input().get(start..decoder.position())
}

#[cfg(test)]
mod tests {
    use minicbor::{Decode, Encode};

    use super::*;
    use crate::format::tagged::{decode, decode_keeping, encode, encode_keeping};

    #[derive(Clone, Debug, PartialEq, Encode, Decode)]
    #[cbor(map)]
    struct Older {
        #[n(0)]
        id: u8,
        #[n(1)]
        count: Option<u8>,
        #[n(2)]
        list: Vec<Older>,
        #[n(3)]
        map: BTreeMap<u8, Older>,
    }

    #[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
    #[cbor(map)]
    struct Newer {
        #[n(0)]
        id: u8,
        #[n(1)]
        count: Option<u8>,
        #[n(2)]
        list: Vec<Newer>,
        #[n(3)]
        map: BTreeMap<u8, Newer>,
        #[n(300)]
        added: Option<String>,
    }

    fn leaf(id: u8) -> Newer {
        Newer {
            id,
            count: Some(id),
            added: Some(format!("of {id}")),
            ..Newer::default()
        }
    }

    fn tree() -> Newer {
        Newer {
            list: vec![leaf(2), leaf(3)],
            map: [(0, leaf(4)), (1, leaf(5))].into(),
            ..leaf(1)
        }
    }

    fn rewrite(change: impl FnOnce(&mut Older)) -> Newer {
        let (mut older, unknown) = decode_keeping(&encode(&tree())).unwrap();
        assert!(!unknown.is_empty());
        change(&mut older);
        decode(&encode_keeping(&older, &unknown)).unwrap()
    }

    #[test]
    fn unknown_fields_survive_changes_at_any_depth() {
        let rewritten = rewrite(|older| {
            older.count = None;
            older.list.remove(0);
            older.list[0].count = Some(9);
            older.map.get_mut(&0).unwrap().count = Some(8);
        });
        let mut expected = tree();
        expected.count = None;
        expected.list.remove(0);
        expected.list[0].count = Some(9);
        expected.map.get_mut(&0).unwrap().count = Some(8);
        assert_eq!(rewritten, expected);
    }

    #[test]
    fn unknown_fields_go_with_the_value_that_they_describe() {
        let rewritten = rewrite(|older| {
            older.list[0].id = 7;
            older.map.remove(&0);
        });
        assert_eq!(rewritten.list[0].added, None);
        assert_eq!(rewritten.list[1], leaf(3));
        assert_eq!(rewritten.map, [(1, leaf(5))].into());
        assert_eq!(rewrite(|older| older.id = 7).added, None);
    }

    #[test]
    fn a_value_that_is_all_known_keeps_nothing() {
        let bytes = encode(&tree());
        assert!(decode_keeping::<Newer>(&bytes).unwrap().1.is_empty());
    }

    #[test]
    fn bytes_that_are_cut_short_or_run_on_are_refused() {
        let bytes = encode(&tree());
        assert!((0..bytes.len()).all(|end| decode::<Older>(&bytes[..end]).is_err()));
        assert!(decode::<Older>(&[&bytes[..], &[0]].concat()).is_err());
    }
}
