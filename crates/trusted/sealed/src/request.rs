//! A third party's input, and its reply.
//!
//! Anyone can make one, so its keys come from κ alone, and it says nothing of its sender.

use std::io::{self, Read, Write};

use unlock::{PayloadKey, Purpose, hash};
use zeroize::Zeroizing;

use crate::{Binding, Opener, PackageKey, Sealer, head, invalid};

/// The first bytes of a request's payload.
pub const MAGIC: [u8; 8] = *b"BLRPHREQ";

/// Whom a request is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Addressee {
    /// The one package with a given measurement.
    Package = 1,
    /// Any package of an app, from some version on.
    App = 2,
}

/// The start of a request, which names its key.
pub struct Envelope {
    /// Holds the request's payload key, for the decryption enclave to release.
    pub authenticator: Vec<u8>,
    /// Says which name the enclave puts into its purpose.
    pub addressee: Addressee,
    /// Random, so that no two requests share a purpose.
    pub salt: [u8; 32],
}

/// Seals and opens the replies to one request. It does not open the request.
pub struct ReplyKey(PackageKey);

impl Envelope {
    /// Reads the start of a request, and leaves `source` at the stream.
    pub fn read(source: &mut impl Read) -> io::Result<Self> {
        let authenticator = head::read(source)?;
        head::read_version(source, MAGIC, format::REQUEST)?;
        let addressee = match head::take(source)? {
            [1] => Addressee::Package,
            [2] => Addressee::App,
            _ => return Err(invalid("it is for neither a package nor an app")),
        };
        Ok(Self { authenticator, addressee, salt: head::take(source)? })
    }

    /// Writes this, and starts the stream after it.
    pub fn seal<W: Write>(&self, key: &PayloadKey, mut out: W) -> io::Result<Sealer<W>> {
        head::write(&mut out, &self.authenticator)?;
        let mark = head::latest_mark(MAGIC, format::REQUEST);
        out.write_all(&[&mark[..], &[self.addressee as u8], &self.salt].concat())?;
        Ok(Sealer::new(&self.derive("bellerophon request key", key), out))
    }

    /// Starts to read the stream in `source`.
    pub fn open<R: Read>(&self, key: &PayloadKey, source: R) -> Opener<R> {
        Opener::new(&self.derive("bellerophon request key", key), source)
    }

    /// Its purpose (φ). `name` is the package's measurement, or the app's id.
    ///
    /// `trusted` is the MRSIGNER that the package takes keys from. A package for a sandbox has the
    /// app's signer too, and anyone can launch that on a real machine.
    pub fn purpose(&self, name: &[u8; 32], trusted: &[u8; 32]) -> Purpose {
        let fields = [&[self.addressee as u8][..], name, trusted, &self.salt];
        Purpose(hash("bellerophon third party", &fields))
    }

    /// The key of its replies.
    pub fn reply_key(&self, key: &PayloadKey) -> ReplyKey {
        ReplyKey::new(*self.derive("bellerophon reply key", key))
    }

    fn derive(&self, label: &str, key: &PayloadKey) -> Zeroizing<[u8; 32]> {
        hash(label, &[key.expose(), &self.salt]).into()
    }
}

impl ReplyKey {
    /// Wraps `bytes`, to be wiped on drop.
    pub fn new(bytes: [u8; 32]) -> Self {
        Self(PackageKey::new(bytes))
    }

    /// The key's bytes. A copy of them is the caller's to wipe.
    pub fn expose(&self) -> &[u8; 32] {
        self.0.expose()
    }

    /// Starts a reply in `out`. It has the form of any result.
    pub fn seal<W: Write>(&self, out: W) -> io::Result<Sealer<W>> {
        self.0.seal_result(&Binding::nonce(&[]), out)
    }

    /// Starts to read the reply in `source`.
    pub fn open<R: Read>(&self, source: R) -> io::Result<Opener<R>> {
        self.0.open_result(&Binding::nonce(&[]), source)
    }
}
