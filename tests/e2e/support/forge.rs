//! A package in pieces, with the key that `pack` would have thrown away.

use encryptor::{Encrypted, Options, Package};
use image::{Claims, Program, SignedImage};
use protocol::authenticator::{Authenticator, Body, Header};
use unlock::{PayloadKey, Purpose};

use super::{DEVELOPER, Sandbox, sizes};

pub struct Forgery {
    pub signed: SignedImage<'static>,
    pub authenticator: Vec<u8>,
    pub header: Header,
    pub key: PayloadKey,
    pub purpose: Purpose,
}

impl Forgery {
    /// The example program, for machine 1. Unchanged, it launches.
    pub fn new(sandbox: &Sandbox) -> Self {
        let manufacturer = sandbox.manufacturer();
        let options = Options {
            stub: images::STUB,
            mrsigner: manufacturer.mrsigner.0,
            package_key: &sealed::PackageKey::new([0; 32]),
            secrets: &[("token", Sandbox::TOKEN.as_bytes())],
            allow_writable_code: false,
        };
        let program = Program::parse(images::HELLO, sizes()).unwrap();
        let Encrypted { image, key, purpose } = encryptor::encrypt(&program, &options).unwrap();
        let identity = sandbox.card("machine-1").identity_under(manufacturer.id()).unwrap();
        let expires = identity.calendar().minor_end(sandbox.now().plus(3600));
        let header = Header {
            identity,
            major: manufacturer.schedule.major_at(sandbox.now()),
            expires,
            package: protocol::Bytes([0; 32]),
        };
        let signed = DEVELOPER.sign(image, Claims::default());
        let mut forgery = Self { signed, authenticator: Vec::new(), header, key, purpose };
        forgery.reseal(sandbox);
        forgery
    }

    /// Makes the authenticator again, from the other fields.
    pub fn reseal(&mut self, sandbox: &Sandbox) {
        let body = Body::new(&self.key, &self.signed.sigstruct, self.purpose);
        self.authenticator =
            Authenticator::seal(&sandbox.manufacturer().params, &self.header, &body).unwrap();
    }

    pub fn save(&self, sandbox: &Sandbox, name: &str) {
        sandbox.write(name, self.package());
    }

    pub fn package(&self) -> Vec<u8> {
        let mut package = Vec::new();
        Package::write_head(&mut package, &self.authenticator).unwrap();
        self.signed.write(&mut package).unwrap();
        package
    }
}
