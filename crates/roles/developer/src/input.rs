//! Sealing an input or a call, and deciding which enclave gets its key.
//!
//! The package may have come back from a host, so nothing in it is trusted until it is checked.

use std::io::{self, Read, Write};

use encryptor::{Contents, PackageFile, Payload};
use image::{SignedImage, sigstruct};
use protocol::Bytes;
use protocol::authenticator::Body;
use protocol::function::{Call, WIRE};
use sealed::{Envelope, PackageKey};
use sgx_isa::{AttributesFlags, Sigstruct};
use unlock::PayloadKey;

use crate::{Developer, Error, Recipient, Result, random};

/// The keys of one input for a program. Every check has passed, and nothing is written yet.
pub struct PreparedInput {
    envelope: Envelope,
    key: PayloadKey,
    package_key: PackageKey,
}

/// The keys of one call of a function.
pub struct PreparedCall(PreparedInput);

/// A package that has this developer's id and the recipient's manufacturer.
struct Addressed<'a> {
    developer: &'a Developer,
    recipient: &'a Recipient,
    id: Bytes<32>,
    package_key: PackageKey,
}

impl Developer {
    /// Encrypts all of `input` into `out`, for this developer's program in `package` to read.
    ///
    /// The package's own header is no guide to the recipient: a host may have written it.
    pub fn seal(
        &self,
        package: &PackageFile,
        recipient: &Recipient,
        input: impl Read,
        out: impl Write,
    ) -> Result<()> {
        self.prepare_input(package, recipient)?.seal(input, out).map_err(Error::Stream)
    }

    /// Encrypts a call of this developer's function in `package`, for an [`Order::Sealed`](crate::Order).
    pub fn seal_call(
        &self,
        package: &PackageFile,
        recipient: &Recipient,
        call: &Call,
    ) -> Result<Vec<u8>> {
        self.prepare_call(package, recipient)?.seal(call)
    }

    /// Makes the checks of [`Self::seal`], for a caller that opens its streams only after them.
    pub fn prepare_input(
        &self,
        file: &PackageFile,
        recipient: &Recipient,
    ) -> Result<PreparedInput> {
        let (addressed, Contents { payload, .. }) = self.address(file, recipient)?;
        let Payload::Program(signed) = &payload else {
            return Err(file.is_not(&payload, "a program's").into());
        };
        // The enclave that the SIGSTRUCT describes gets the input's key.
        if !self.signed_for_no_debugger(signed) {
            return Err(Error::ResignedImage);
        }
        addressed.prepare(&signed.sigstruct, &signed.sigstruct.enclavehash)
    }

    /// Makes the checks of [`Self::seal_call`], for a caller that reads its call only after them.
    pub fn prepare_call(&self, file: &PackageFile, recipient: &Recipient) -> Result<PreparedCall> {
        let (addressed, Contents { package, payload, .. }) = self.address(file, recipient)?;
        let Payload::Function { enclave } = payload else {
            return Err(file.is_not(&payload, "a function package").into());
        };
        let published = recipient.function_enclave()?;
        if published.enclavehash != enclave {
            return Err(Error::OtherFunctionEnclave);
        }
        let workload = sealed::workload_purpose(package.payload);
        addressed.prepare(&published, &workload.0).map(PreparedCall)
    }

    fn address<'a>(
        &'a self,
        file: &'a PackageFile,
        recipient: &'a Recipient,
    ) -> Result<(Addressed<'a>, Contents<'a>)> {
        let contents = file.contents()?;
        let header = &contents.package.header;
        let (id, package_key) = (header.package, self.own_key(file)?);
        if recipient.identity().manufacturer != header.identity.manufacturer {
            return Err(Error::OtherManufacturer);
        }
        if let Payload::Input | Payload::Request | Payload::Volume { .. } = contents.payload {
            return Err(file.is_not(&contents.payload, "a package").into());
        }
        recipient.check_reader(Some(file))?;
        Ok((Addressed { developer: self, recipient, id, package_key }, contents))
    }

    fn signed_for_no_debugger(&self, SignedImage { sigstruct, token, .. }: &SignedImage) -> bool {
        sigstruct::mrsigner(sigstruct) == self.mrsigner()
            && sigstruct::verify(sigstruct, token).is_ok()
            && !sigstruct.attributes.flags.contains(AttributesFlags::DEBUG)
    }
}

impl Addressed<'_> {
    /// Gives a new input's key to `enclave`, for the program or workload whose hash is `reader`.
    fn prepare(self, enclave: &Sigstruct, reader: &[u8; 32]) -> Result<PreparedInput> {
        let mut envelope = Envelope { authenticator: Vec::new(), salt: random() };
        let derived = self.developer.input_key(&envelope);
        // A quantum computer finds an RSA key, and all that derives from it. So with a second key κ is
        // random, and the developer keeps only what opens the result.
        let (id, key) = if self.recipient.is_post_quantum() {
            let key = PayloadKey::new(random());
            (Bytes(envelope.binding(&key).hide(&derived)), key)
        } else {
            (self.id, derived)
        };
        let body = Body::new(&key, enclave, envelope.purpose(reader));
        envelope.authenticator = self.recipient.authenticator(id, &body)?;
        Ok(PreparedInput { envelope, key, package_key: self.package_key })
    }
}

impl PreparedInput {
    /// Encrypts all of `input` into `out`. It takes `self`, since a stream's key must serve only once.
    pub fn seal(self, mut input: impl Read, out: impl Write) -> io::Result<()> {
        let mut stream = self.envelope.seal(&self.key, &self.package_key, out)?;
        io::copy(&mut input, &mut stream)?;
        stream.finish().map(drop)
    }
}

impl PreparedCall {
    /// Encrypts `call`.
    pub fn seal(self, call: &Call) -> Result<Vec<u8>> {
        if !call.is_within_limits() {
            return Err(Error::CallTooLarge);
        }
        let mut sealed = Vec::new();
        self.0.seal(&WIRE.encode(call)[..], &mut sealed)?;
        Ok(sealed)
    }
}
