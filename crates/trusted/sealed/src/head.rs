//! How packages and sealed inputs start: a mark, and an authenticator after its length.

use std::io::{self, ErrorKind, Read, Write};

use crate::invalid;

/// The first bytes of anything that has an authenticator.
pub const MAGIC: [u8; 8] = *b"BLRPHPKG";
/// The longest authenticator. Real ones are under 1 KiB.
pub const MAX_AUTHENTICATOR: usize = 4096;
const VERSION: u32 = 1;

/// `magic`, and the version after it.
pub fn mark(magic: [u8; 8]) -> Vec<u8> {
    [&magic[..], &VERSION.to_le_bytes()].concat()
}

/// Writes all that goes before a payload.
pub fn write(out: &mut dyn Write, authenticator: &[u8]) -> io::Result<()> {
    let length = authenticator.len() as u32;
    out.write_all(&[&mark(MAGIC)[..], &length.to_le_bytes(), authenticator].concat())
}

/// Reads the authenticator, and leaves `source` at the payload.
pub fn read(source: &mut impl Read) -> io::Result<Vec<u8>> {
    expect(source, MAGIC)?;
    let length = u32::from_le_bytes(take(source)?) as usize;
    if length > MAX_AUTHENTICATOR {
        return Err(invalid("its authenticator is too long"));
    }
    let mut authenticator = vec![0; length];
    fill(source, &mut authenticator).map(|()| authenticator)
}

/// Reads the [`mark`] of `magic`.
pub fn expect(source: &mut impl Read, magic: [u8; 8]) -> io::Result<()> {
    if take(source)? != magic {
        return Err(invalid("it is another kind of file"));
    }
    match u32::from_le_bytes(take(source)?) {
        VERSION => Ok(()),
        _ => Err(invalid("it has a format that this version does not know")),
    }
}

pub(crate) fn take<const N: usize>(source: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    fill(source, &mut bytes).map(|()| bytes)
}

fn fill(source: &mut impl Read, bytes: &mut [u8]) -> io::Result<()> {
    source.read_exact(bytes).map_err(|error| match error.kind() {
        ErrorKind::UnexpectedEof => invalid("it is cut short"),
        _ => error,
    })
}
