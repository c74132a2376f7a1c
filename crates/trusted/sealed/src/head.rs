//! How packages and sealed inputs start: a mark, and an authenticator after its length.

use std::io::{self, ErrorKind, Read, Write};

use format::{Format, Version};

use crate::invalid;

/// The first bytes of anything that has an authenticator.
pub const MAGIC: [u8; 8] = *b"BLRPHPKG";
/// The longest authenticator. Real ones are under 3 KiB.
pub const MAX_AUTHENTICATOR: usize = 4096;
/// The most authenticators in one head.
pub const MAX_MACHINES: usize = 1024;
/// What [`mark`] and [`expect`] stand for, since they are told no format.
const FIRST_VERSION: Format = Format::new("file", 1);

/// `magic`, and version 1 after it.
pub fn mark(magic: [u8; 8]) -> Vec<u8> {
    latest_mark(magic, FIRST_VERSION)
}

/// Writes all that goes before a payload.
pub fn write(out: &mut dyn Write, authenticator: &[u8]) -> io::Result<()> {
    write_all(out, &[authenticator])
}

/// As [`write()`], for any number of machines. Only several need version 2, which has their count.
pub fn write_all(out: &mut dyn Write, authenticators: &[impl AsRef<[u8]>]) -> io::Result<()> {
    let number = |count: usize| (count as u32).to_le_bytes();
    let mut head = match authenticators.len() {
        1 => mark(MAGIC),
        count => [&latest_mark(MAGIC, format::PACKAGE)[..], &number(count)].concat(),
    };
    for authenticator in authenticators.iter().map(AsRef::as_ref) {
        head.extend(number(authenticator.len()).iter().chain(authenticator));
    }
    out.write_all(&head)
}

/// Reads the authenticator, and leaves `source` at the payload.
pub fn read(source: &mut impl Read) -> io::Result<Vec<u8>> {
    match read_version(source, MAGIC, format::PACKAGE)? {
        Version(1) => read_authenticator(source),
        _ => Err(invalid("it is for several machines")),
    }
}

/// As [`read`], for any number of machines.
pub fn read_all(source: &mut impl Read) -> io::Result<Vec<Vec<u8>>> {
    if read_version(source, MAGIC, format::PACKAGE)? == Version(1) {
        return Ok(vec![read_authenticator(source)?]);
    }
    match u32::from_le_bytes(take(source)?) as usize {
        count @ 2..=MAX_MACHINES => (0..count).map(|_| read_authenticator(source)).collect(),
        _ => Err(invalid("its number of machines is not from 2 to 1024")),
    }
}

fn read_authenticator(source: &mut impl Read) -> io::Result<Vec<u8>> {
    let length = u32::from_le_bytes(take(source)?) as usize;
    if length > MAX_AUTHENTICATOR {
        return Err(invalid("its authenticator is too long"));
    }
    let mut authenticator = vec![0; length];
    fill(source, &mut authenticator).map(|()| authenticator)
}

/// Reads the [`mark`] of `magic`, in version 1.
pub fn expect(source: &mut impl Read, magic: [u8; 8]) -> io::Result<()> {
    read_version(source, magic, FIRST_VERSION).map(drop)
}

/// Reads `magic`, and the version of `format` after it.
///
/// For a version that this build does not read, the error is of kind [`ErrorKind::InvalidData`]
/// and holds a [`format::Unreadable`]. Every reader in this crate passes that error on.
pub fn read_version(source: &mut impl Read, magic: [u8; 8], format: Format) -> io::Result<Version> {
    if take(source)? != magic {
        return Err(invalid("it is another kind of file"));
    }
    let found = u32::from_le_bytes(take(source)?);
    format.accept(found.into()).map_err(|why| io::Error::new(ErrorKind::InvalidData, why))
}

/// `magic`, and the version of `format` that this build writes: four bytes, little-endian.
pub(crate) fn latest_mark(magic: [u8; 8], format: Format) -> Vec<u8> {
    [&magic[..], &u32::from(format.latest.0).to_le_bytes()].concat()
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
