//! Sealed inputs and results.

use std::io::{self, ErrorKind, Read, Write};

use sealed::{Binding, Envelope, Opener, Sealer};

use crate::link;

/// What the package's developer sealed with `bellerophon seal`.
///
/// Every byte that it gives is the developer's, in order. Only reading to its end
/// shows that the host has not cut it short. The host can offer it again, to any run.
pub struct Input<R> {
    stream: Opener<R>,
    binding: Binding,
}

/// A result that only the package's developer can open, with `bellerophon open`.
///
/// It is whole only once [`Output::finish`] has succeeded. After any failure it never does.
pub struct Output<W: Write>(Sealer<W>);

impl<R: Read> Input<R> {
    /// Gets the input's key from the decryption enclave, and checks that the developer made it.
    pub fn open(mut source: R) -> io::Result<Self> {
        let package = link::package()?;
        let envelope = Envelope::read(&mut source).inspect_err(report_if_damaged)?;
        let key = link::unlock(&envelope, &package)?;
        let mut stream = envelope.open(&key, &package.key, source);
        stream.look_ahead().inspect_err(report_if_damaged)?;
        Ok(Self { stream, binding: envelope.binding(&key) })
    }

    /// Starts a result in `out` that opens only as the answer to this input.
    pub fn reply<W: Write>(&self, out: W) -> io::Result<Output<W>> {
        Output::new(&self.binding, out)
    }
}

impl<R: Read> Read for Input<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.stream.read(into).inspect_err(report_if_damaged)
    }
}

impl<W: Write> Output<W> {
    /// Starts a result in `out` that opens only with this nonce.
    pub fn for_nonce(nonce: impl AsRef<[u8]>, out: W) -> io::Result<Self> {
        Self::new(&Binding::nonce(nonce.as_ref()), out)
    }

    /// Ends the result, and gives the destination back.
    pub fn finish(self) -> io::Result<W> {
        self.0.finish()
    }

    fn new(binding: &Binding, out: W) -> io::Result<Self> {
        link::package()?.key.seal_result(binding, out).map(Self)
    }
}

impl<W: Write> Write for Output<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

fn report_if_damaged(error: &io::Error) {
    if error.kind() == ErrorKind::InvalidData {
        link::report_bad_input();
    }
}
