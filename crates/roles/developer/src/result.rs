//! Opening what an enclave sealed for its developer.

use std::io::{self, ErrorKind, Read};

use encryptor::{Contents, PackageFile, Payload};
use format::Unreadable;
use protocol::Bytes;
use protocol::authenticator::Authenticator;
use protocol::function::{MAX_MESSAGE, WIRE, Witnessed};
use sealed::{Binding, Envelope, Opener};

use crate::{Developer, Error, Result};

/// What a result must answer, so that a host cannot pass off an old one.
pub struct Answers(Question);

enum Question {
    Input(Envelope),
    Nonce(Binding),
}

impl Answers {
    /// The sealed input or call that `sealed` gives. Only its start is read.
    pub fn input(mut sealed: impl Read) -> Result<Self> {
        let envelope = Envelope::read(&mut sealed).map_err(newer_or(Error::NotAnInput))?;
        Ok(Self(Question::Input(envelope)))
    }

    /// A nonce of the developer's choice.
    pub fn nonce(nonce: impl AsRef<[u8]>) -> Self {
        Self(Question::Nonce(Binding::nonce(nonce.as_ref())))
    }
}

impl Developer {
    /// Decrypts a result of this developer's program in `package`, as it is read.
    ///
    /// Every byte that the reader gives is authentic, but only its end shows that the result is
    /// whole. One that does not open fails a read with [`ErrorKind::InvalidData`], which converts
    /// into [`Error::ForgedResult`].
    pub fn open<R: Read>(
        &self,
        package: &PackageFile,
        answers: Answers,
        result: R,
    ) -> Result<impl Read + use<R>> {
        match package.contents()? {
            Contents { payload: function @ Payload::Function { .. }, .. } => {
                Err(package.is_not(&function, "a program's").into())
            }
            Contents { package, .. } => {
                self.opener(&package.header.package, answers, result).map(Opened)
            }
        }
    }

    /// Decrypts a result of this developer's function in `package`.
    ///
    /// With a nonce the host chose the call, so check the call that comes back with the outcome.
    pub fn open_call(
        &self,
        package: &PackageFile,
        answers: Answers,
        result: impl Read,
    ) -> Result<Witnessed> {
        let opener = self.opener(&package.function()?.0.header.package, answers, result)?;
        let mut whole = Vec::new();
        opener.take(MAX_MESSAGE as u64).read_to_end(&mut whole).map_err(|_| Error::ForgedResult)?;
        match WIRE.decode(&whole) {
            Ok((_, witnessed)) => Ok(witnessed),
            Err(Unreadable::Newer(newer)) => Err(Error::Newer(newer)),
            Err(Unreadable::Damaged) => Err(Error::ForgedResult),
        }
    }

    fn opener<R: Read>(&self, id: &Bytes<32>, answers: Answers, result: R) -> Result<Opener<R>> {
        let key = self.package_key(id)?;
        let binding = match answers.0 {
            Question::Input(input) => self.binding(&input),
            Question::Nonce(binding) => binding,
        };
        key.open_result(&binding, result).map_err(newer_or(Error::NotAResult))
    }

    fn binding(&self, input: &Envelope) -> Binding {
        let derived = self.input_key(input);
        match Authenticator::parse(&input.authenticator).filter(Authenticator::has_second_key) {
            Some(hybrid) => Binding::reveal(&hybrid.header.package.0, &derived),
            None => input.binding(&derived),
        }
    }
}

/// Gives a type to the failure of a result that does not open.
pub(crate) struct Opened<R>(pub Opener<R>);

impl<R: Read> Read for Opened<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.0.read(into).map_err(|error| match error.kind() {
            ErrorKind::InvalidData => io::Error::new(ErrorKind::InvalidData, Error::ForgedResult),
            _ => error,
        })
    }
}

pub(crate) fn newer_or(otherwise: fn(io::Error) -> Error) -> impl Fn(io::Error) -> Error {
    move |error| match error.get_ref().and_then(|why| why.downcast_ref()) {
        Some(&Unreadable::Newer(newer)) => Error::Newer(newer),
        _ => otherwise(error),
    }
}
