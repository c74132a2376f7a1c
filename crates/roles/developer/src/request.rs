//! A third party's private line to a program. It needs only public files.

use std::io::{self, Read, Write};

use disk::{Access, Document, Secret};
use encryptor::PackageFile;
use protocol::Bytes;
use protocol::authenticator::Body;
use sealed::request::{self, Addressee, Envelope};
use serde::{Deserialize, Serialize};
use unlock::{PayloadKey, Purpose};

use crate::result::{Opened, newer_or};
use crate::{App, Error, Recipient, Result, Signature, random};

/// The keys of one request. Every check has passed, and nothing is written yet.
pub struct Request {
    envelope: Envelope,
    key: PayloadKey,
}

/// Opens the replies to one request. Nothing else does, the developer's keys included.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ReplyKey {
    #[serde(deserialize_with = "crate::app::whole_secret")]
    secret: Secret,
}

impl Document for ReplyKey {
    const KIND: &str = "reply key";
    const ABOUT: &str = "Opens the reply to one Bellerophon request. Keep it to yourself.";
    const ACCESS: Access = Access::Private;
}

impl Request {
    /// For any package of `app`, from its least version on.
    pub fn to_app(app: &App, recipient: &Recipient) -> Result<Self> {
        Self::new(Addressee::App, &app.id.0, recipient, |key, purpose| app.body(key, purpose))
    }

    /// For this one package. Take it from someone you trust, or check it with [`crate::Disclosure`].
    pub fn to_package(package: &PackageFile, recipient: &Recipient) -> Result<Self> {
        let (parts, signed) = package.program()?;
        if recipient.identity().manufacturer != parts.header.identity.manufacturer {
            return Err(Error::OtherManufacturer);
        }
        let Signature { mrenclave, .. } = Signature::for_no_debugger(&signed)?;
        Self::new(Addressee::Package, &mrenclave, recipient, |key, purpose| {
            Body::new(key, &signed.sigstruct, purpose)
        })
    }

    /// The key of its replies.
    pub fn reply_key(&self) -> ReplyKey {
        ReplyKey { secret: Secret::new(self.envelope.reply_key(&self.key).expose().into()) }
    }

    /// Encrypts all of `input` into `out`. It takes `self`, since a stream's key must serve only once.
    pub fn seal(self, mut input: impl Read, out: impl Write) -> io::Result<()> {
        let mut stream = self.envelope.seal(&self.key, out)?;
        io::copy(&mut input, &mut stream)?;
        stream.finish().map(drop)
    }

    fn new(
        addressee: Addressee,
        name: &[u8; 32],
        recipient: &Recipient,
        body: impl FnOnce(&PayloadKey, Purpose) -> Body,
    ) -> Result<Self> {
        let key = PayloadKey::new(random());
        let mut envelope = Envelope { authenticator: Vec::new(), addressee, salt: random() };
        let body = body(&key, envelope.purpose(name, &recipient.manufacturer_mrsigner()));
        envelope.authenticator = recipient.authenticator(Bytes(random()), &body)?;
        Ok(Self { envelope, key })
    }
}

impl ReplyKey {
    /// Decrypts a reply as it is read, on the terms of [`crate::Developer::open`].
    pub fn open<R: Read>(&self, reply: R) -> Result<impl Read + use<R>> {
        let key = request::ReplyKey::new(self.secret.expose().try_into().expect("it is whole"));
        key.open(reply).map(Opened).map_err(newer_or(Error::NotAResult))
    }
}
