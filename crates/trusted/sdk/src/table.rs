//! The stored form of a program's secrets. Not part of the SDK's interface.
//!
//! The table's length and its version, then each name and each value after its
//! length. Every number is eight bytes, little-endian.

use format::SECRETS;

/// The table of `entries`, allocated once so that no stray copy is left.
pub fn encode(entries: &[(&str, &[u8])]) -> Vec<u8> {
    let fields = || entries.iter().flat_map(|(name, value)| [name.as_bytes(), value]);
    let length = 16 + fields().map(|field| 8 + field.len()).sum::<usize>();
    let mut table = Vec::with_capacity(length.next_multiple_of(4096));
    table.extend((length as u64).to_le_bytes());
    table.extend(u64::from(SECRETS.latest.0).to_le_bytes());
    for field in fields() {
        table.extend((field.len() as u64).to_le_bytes());
        table.extend(field);
    }
    table
}

pub(crate) fn find<'a>(table: &'a [u8], name: &str) -> Option<&'a [u8]> {
    let (version, mut rest) = table.get(8..)?.split_first_chunk()?;
    SECRETS.accept(u64::from_le_bytes(*version)).ok()?;
    let mut field = || {
        let (length, tail) = rest.split_first_chunk()?;
        let (field, tail) = tail.split_at_checked(u64::from_le_bytes(*length).try_into().ok()?)?;
        rest = tail;
        Some(field)
    };
    loop {
        let (key, value) = (field()?, field()?);
        if key == name.as_bytes() {
            return Some(value);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_names_and_never_a_value_that_spells_one() {
        let table = encode(&[("a", b"b"), ("empty", b""), ("b", b"second")]);
        assert_eq!(find(&table, "b"), Some(&b"second"[..]));
        assert_eq!(find(&table, "empty"), Some(&b""[..]));
        assert_eq!(find(&table, "second"), None);
        assert_eq!(find(&table[..table.len() - 1], "b"), None);
    }

    #[test]
    fn a_table_of_an_unknown_version_has_no_secrets() {
        let finds = |version| {
            let mut table = encode(&[("a", b"b")]);
            table.splice(8..9, [version]);
            find(&table, "a").is_some()
        };
        assert_eq!([0, 1, SECRETS.latest.0 + 1].map(finds), [false, true, false]);
    }
}
