//! What an enclave reads and writes through its host: inputs, results, volumes and state.
//!
//! Anyone can make an authenticator for any enclave, so an authenticator says nothing
//! of who sent it. The key of a developer's stream therefore also depends on a [`PackageKey`].
//!
//! An input's authenticator delivers a payload key (κ), and only for one purpose (φ): a hash
//! that the enclave computes, of what it wants that key for.

#![forbid(unsafe_code)]
#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing)]

pub mod app;
pub mod head;
pub mod request;
pub mod state;
mod stream;
pub mod volume;

use std::io::{self, ErrorKind, Read, Write};

use unlock::{PayloadKey, Purpose, hash};
use zeroize::Zeroizing;

pub use stream::{Opener, Sealer};

/// The first bytes of a sealed input's payload.
pub const INPUT: [u8; 8] = *b"BLRPHINP";
/// The first bytes of a sealed result.
pub const RESULT: [u8; 8] = *b"BLRPHRES";
/// The first bytes of a function package's payload.
pub const WORKLOAD: [u8; 8] = *b"BLRPHFUN";

/// A secret that lies inside one package, and that its developer can derive again.
pub struct PackageKey(Zeroizing<[u8; 32]>);

/// Ties a result to the input or nonce that it answers. It opens with no other.
pub struct Binding(Zeroizing<[u8; 32]>);

/// The start of a sealed input, which names its key.
pub struct Envelope {
    /// Holds the input's payload key, for the decryption enclave to release.
    pub authenticator: Vec<u8>,
    /// Random, so that no two inputs share a purpose.
    pub salt: [u8; 32],
}

impl PackageKey {
    /// Wraps `bytes`, to be wiped on drop.
    pub fn new(bytes: [u8; 32]) -> Self {
        Self(bytes.into())
    }

    /// The key's bytes. A copy of them is the caller's to wipe.
    pub fn expose(&self) -> &[u8; 32] {
        &self.0
    }

    /// The salt of the commitment to the package's code.
    pub fn disclosure(&self) -> Zeroizing<[u8; 32]> {
        hash("bellerophon disclosure", &[&*self.0]).into()
    }

    /// Starts a result in `out`.
    pub fn seal_result<W: Write>(&self, binding: &Binding, mut out: W) -> io::Result<Sealer<W>> {
        // The host can run the enclave twice on one nonce.
        let salt = random()?;
        out.write_all(&[&head::latest_mark(RESULT, format::RESULT)[..], &salt].concat())?;
        Ok(Sealer::new(&self.result_key(binding, &salt), out))
    }

    /// Starts to read the result in `source`.
    pub fn open_result<R: Read>(&self, binding: &Binding, mut source: R) -> io::Result<Opener<R>> {
        head::read_version(&mut source, RESULT, format::RESULT)?;
        Ok(Opener::new(&self.result_key(binding, &head::take(&mut source)?), source))
    }

    fn result_key(&self, binding: &Binding, salt: &[u8; 32]) -> Zeroizing<[u8; 32]> {
        hash("bellerophon result key", &[&*self.0, &*binding.0, salt]).into()
    }
}

impl Binding {
    /// For a result that answers a nonce of the developer's choice.
    pub fn nonce(nonce: &[u8]) -> Self {
        Self(hash("bellerophon result for a nonce", &[nonce]).into())
    }

    /// Encrypts it under a key that serves for nothing else.
    pub fn hide(&self, key: &PayloadKey) -> [u8; 32] {
        *Self::reveal(&self.0, key).0
    }

    /// Undoes [`Self::hide`].
    pub fn reveal(hidden: &[u8; 32], key: &PayloadKey) -> Self {
        let mut pad = Zeroizing::new(hash("bellerophon binding pad", &[key.expose()]));
        pad.iter_mut().zip(hidden).for_each(|(pad, byte)| *pad ^= byte);
        Self(pad)
    }
}

impl Envelope {
    /// Reads the start of an input, and leaves `source` at the stream.
    pub fn read(source: &mut impl Read) -> io::Result<Self> {
        let authenticator = head::read(source)?;
        head::read_version(source, INPUT, format::INPUT)?;
        Ok(Self { authenticator, salt: head::take(source)? })
    }

    /// Writes this, and starts the stream after it.
    pub fn seal<W: Write>(
        &self,
        key: &PayloadKey,
        package: &PackageKey,
        mut out: W,
    ) -> io::Result<Sealer<W>> {
        head::write(&mut out, &self.authenticator)?;
        out.write_all(&[&head::latest_mark(INPUT, format::INPUT)[..], &self.salt].concat())?;
        Ok(Sealer::new(&self.stream_key(key, package), out))
    }

    /// Starts to read the stream in `source`.
    pub fn open<R: Read>(&self, key: &PayloadKey, package: &PackageKey, source: R) -> Opener<R> {
        Opener::new(&self.stream_key(key, package), source)
    }

    /// The purpose (φ) of this input. `above` is a program's measurement, or a workload's φ.
    ///
    /// A stream may be larger than the enclave, so φ covers its salt, and its key covers the rest.
    pub fn purpose(&self, above: &[u8; 32]) -> Purpose {
        Purpose(hash("bellerophon input", &[above, &self.salt]))
    }

    /// What a result for this input is bound to. It is secret, so the result expires with the input.
    pub fn binding(&self, key: &PayloadKey) -> Binding {
        Binding(hash("bellerophon result for an input", &[key.expose(), &self.salt]).into())
    }

    fn stream_key(&self, key: &PayloadKey, package: &PackageKey) -> Zeroizing<[u8; 32]> {
        hash("bellerophon input key", &[key.expose(), &*package.0, &self.salt]).into()
    }
}

/// A function package's payload: the MRENCLAVE of the function enclave that it is for, and its workload.
pub fn workload_payload(enclave: &[u8; 32], encrypted: &[u8]) -> Vec<u8> {
    [&head::mark(WORKLOAD), &enclave[..], encrypted].concat()
}

/// As [`workload_payload`], for a workload that the enclave may keep in clear between calls.
pub fn warm_workload_payload(enclave: &[u8; 32], encrypted: &[u8]) -> Vec<u8> {
    [&head::latest_mark(WORKLOAD, format::WORKLOAD), &enclave[..], encrypted].concat()
}

/// Whether this is a [`warm_workload_payload`]. Its purpose covers that.
pub fn is_warm_workload(payload: &[u8]) -> bool {
    payload.starts_with(&head::latest_mark(WORKLOAD, format::WORKLOAD))
}

/// The two parts of [`workload_payload`].
pub fn split_workload(mut payload: &[u8]) -> io::Result<([u8; 32], &[u8])> {
    head::read_version(&mut payload, WORKLOAD, format::WORKLOAD)?;
    Ok((head::take(&mut payload)?, payload))
}

/// The purpose (φ) of a function package: a hash of its whole payload.
pub fn workload_purpose(payload: &[u8]) -> Purpose {
    Purpose(hash("bellerophon workload", &[payload]))
}

/// Bytes from the system's generator.
pub fn random() -> io::Result<[u8; 32]> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map_err(|_| ErrorKind::Other)?;
    Ok(bytes)
}

fn invalid(why: &'static str) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, why)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_package_s_key_alone_does_not_open_the_result_for_an_input() {
        let package = PackageKey::new([1; 32]);
        let input = Envelope { authenticator: Vec::new(), salt: [2; 32] };
        let [right, guessed] = [3, 4].map(|byte| input.binding(&PayloadKey::new([byte; 32])));
        let result = package.seal_result(&right, Vec::new()).and_then(Sealer::finish).unwrap();
        let opens =
            |binding| package.open_result(binding, &result[..]).unwrap().look_ahead().is_ok();
        assert!(opens(&right) && !opens(&guessed));
    }
}
