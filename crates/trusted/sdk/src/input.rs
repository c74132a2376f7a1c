//! Sealed inputs and results.

use std::io::{self, ErrorKind, Read, Write};

use sealed::request::{self, Addressee, ReplyKey};
use sealed::{Binding, Envelope, Opener, Sealer};

use crate::{link, table};

/// What the package's developer sealed with `bellerophon seal`.
///
/// Every byte that it gives is the developer's, in order. Only reading to its end
/// shows that the host has not cut it short. The host can offer it again, to any run.
pub struct Input<R>(Form<(Opener<R>, Binding), R>);

/// What a third party sealed with `bellerophon seal --to`.
///
/// **Anyone can make one, the host too**, so it says nothing of who sent it. Only reading to its end
/// shows that the host has not cut it short. The host can offer it again, to any run.
pub struct Request<R>(Form<(Opener<R>, ReplyKey), R>);

/// A result that only the package's developer, or the sender of a [`Request`], can open.
///
/// It is whole only once [`Output::finish`] has succeeded. After any failure it never does.
pub struct Output<W: Write>(Form<Sealer<W>, W>);

enum Form<S, C> {
    Sealed(S),
    /// Only in a debug enclave, which has no key.
    Clear(C),
}

impl<R: Read> Input<R> {
    /// Gets the input's key from the decryption enclave, and checks that the developer made it.
    pub fn open(mut source: R) -> io::Result<Self> {
        if table::is_development() {
            return Ok(Self(Form::Clear(source)));
        }
        let package = link::package()?;
        let envelope = Envelope::read(&mut source).inspect_err(report_if_damaged)?;
        let purpose = envelope.purpose(&link::measurement());
        let key = link::unlock(link::UNLOCK, &envelope.authenticator, purpose)?;
        let mut stream = envelope.open(&key, &package.key, source);
        stream.look_ahead().inspect_err(report_if_damaged)?;
        Ok(Self(Form::Sealed((stream, envelope.binding(&key)))))
    }

    /// Starts a result in `out` that opens only as the answer to this input.
    pub fn reply<W: Write>(&self, out: W) -> io::Result<Output<W>> {
        match &self.0 {
            Form::Sealed((_, binding)) => Output::sealed(binding, out),
            Form::Clear(_) => Output::clear(out),
        }
    }
}

impl<R: Read> Read for Input<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.0.read(into)
    }
}

impl<R: Read> Request<R> {
    /// Gets the request's key from the decryption enclave.
    pub fn open(mut source: R) -> io::Result<Self> {
        if table::is_development() {
            return Ok(Self(Form::Clear(source)));
        }
        let envelope = request::Envelope::read(&mut source).inspect_err(report_if_damaged)?;
        let name = match envelope.addressee {
            Addressee::Package => link::measurement(),
            Addressee::App => link::release()?.app.0,
        };
        let purpose = envelope.purpose(&name, &link::package()?.mrsigner);
        let key = link::unlock(link::UNLOCK_REQUEST, &envelope.authenticator, purpose)?;
        let mut stream = envelope.open(&key, source);
        stream.look_ahead().inspect_err(report_if_damaged)?;
        Ok(Self(Form::Sealed((stream, envelope.reply_key(&key)))))
    }

    /// Starts a reply in `out` that only the sender's reply key opens.
    pub fn reply<W: Write>(&self, out: W) -> io::Result<Output<W>> {
        match &self.0 {
            Form::Sealed((_, key)) => key.seal(out).map(Form::Sealed).map(Output),
            Form::Clear(_) => Output::clear(out),
        }
    }
}

impl<R: Read> Read for Request<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.0.read(into)
    }
}

impl<R: Read, K> Form<(Opener<R>, K), R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Sealed((stream, _)) => stream.read(into).inspect_err(report_if_damaged),
            Self::Clear(source) => source.read(into),
        }
    }
}

impl<W: Write> Output<W> {
    /// Starts a result in `out` that opens only with this nonce.
    pub fn for_nonce(nonce: impl AsRef<[u8]>, out: W) -> io::Result<Self> {
        match table::is_development() {
            true => Self::clear(out),
            false => Self::sealed(&Binding::nonce(nonce.as_ref()), out),
        }
    }

    /// Ends the result, and gives the destination back.
    pub fn finish(self) -> io::Result<W> {
        match self.0 {
            Form::Sealed(sealer) => sealer.finish(),
            Form::Clear(mut out) => out.flush().map(|()| out),
        }
    }

    fn sealed(binding: &Binding, out: W) -> io::Result<Self> {
        link::package()?.key.seal_result(binding, out).map(Form::Sealed).map(Self)
    }

    fn clear(mut out: W) -> io::Result<Self> {
        out.write_all(b"NOT SEALED: a debug enclave has no key.\n")?;
        Ok(Self(Form::Clear(out)))
    }

    fn destination(&mut self) -> &mut dyn Write {
        match &mut self.0 {
            Form::Sealed(sealer) => sealer,
            Form::Clear(out) => out,
        }
    }
}

impl<W: Write> Write for Output<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.destination().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.destination().flush()
    }
}

fn report_if_damaged(error: &io::Error) {
    if error.kind() == ErrorKind::InvalidData {
        link::tell(link::BAD_INPUT, &[]);
    }
}
