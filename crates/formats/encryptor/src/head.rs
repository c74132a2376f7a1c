//! All that goes before a payload: an authenticator for each machine that it is for.

use std::io::{self, Read, Write};

use format::Unreadable;
use protocol::authenticator::{Authenticator, Header};
use protocol::wire::Codec;
use sealed::head;

/// At least one authenticator, each with what it claims.
#[derive(Clone)]
pub struct Head(Vec<(Header, Vec<u8>)>);

impl Head {
    /// The most machines that one file is for.
    pub const MAX_MACHINES: usize = head::MAX_MACHINES;

    /// Leaves `source` at the payload.
    pub fn read(source: &mut impl Read) -> io::Result<Self> {
        let with_header = |bytes: Vec<u8>| match Codec(format::AUTHENTICATOR).decode_prefix(&bytes)
        {
            Ok((_, header, _)) => Ok((header, bytes)),
            Err(why) => Err(unreadable(why)),
        };
        head::read_all(source)?.into_iter().map(with_header).collect::<Result<_, _>>().map(Self)
    }

    /// What each authenticator claims.
    pub fn headers(&self) -> impl ExactSizeIterator<Item = &Header> {
        self.0.iter().map(|(header, _)| header)
    }

    /// Whether each needs its machine's second key. One that does not would give the same κ without.
    pub fn is_post_quantum(&self) -> bool {
        self.0
            .iter()
            .all(|(_, bytes)| Authenticator::parse(bytes).is_some_and(|it| it.has_second_key()))
    }

    /// The authenticator at that place among [`Self::headers`].
    pub fn get(&self, place: usize) -> (&Header, &[u8]) {
        (&self.0[place].0, &self.0[place].1)
    }

    /// Writes it, with `authenticator` in that `place`.
    pub fn write_with(
        &self,
        out: &mut dyn Write,
        place: usize,
        authenticator: &[u8],
    ) -> io::Result<()> {
        let mut all = Vec::from_iter(self.0.iter().map(|(_, bytes)| &bytes[..]));
        all[place] = authenticator;
        head::write_all(out, &all)
    }
}

pub(crate) fn unreadable(why: Unreadable) -> io::Error {
    match why {
        Unreadable::Damaged => io::Error::other("its authenticator does not parse"),
        newer => io::Error::other(newer),
    }
}
