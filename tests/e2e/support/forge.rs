//! A package in pieces, with the key that `pack` would have thrown away.

use encryptor::{Encrypted, Extras, Options, Package};
use image::{Claims, Program, SignedImage};
use protocol::authenticator::{Authenticator, Body, Header};
use protocol::second_key::SecondKey;
use unlock::{PayloadKey, Purpose};

use super::{DEVELOPER, Sandbox, sizes};

pub struct Forgery {
    pub signed: SignedImage<'static>,
    pub authenticator: Vec<u8>,
    pub header: Header,
    pub key: PayloadKey,
    pub purpose: Purpose,
    pub second_key: Option<SecondKey>,
}

impl Forgery {
    /// The example program, for machine 1. Unchanged, it launches.
    pub fn new(sandbox: &Sandbox) -> Self {
        Self::with(sandbox, Some(sandbox.second_key("machine-1")))
    }

    /// With no second key, its authenticator and its exchange are the first release's.
    pub fn with(sandbox: &Sandbox, second_key: Option<SecondKey>) -> Self {
        let manufacturer = sandbox.manufacturer();
        let options = Options {
            stub: images::STUB,
            mrsigner: manufacturer.mrsigner.0,
            package_key: &sealed::PackageKey::new([0; 32]),
            secrets: &[("token", Sandbox::TOKEN.as_bytes())],
            allow_writable_code: false,
        };
        let program = Program::parse(images::HELLO, sizes()).unwrap();
        let extras = Extras { post_quantum: second_key.is_some(), ..Extras::default() };
        let Encrypted { image, key, purpose } =
            encryptor::encrypt_with(&program, &options, extras).unwrap();
        let identity = sandbox.card("machine-1").identity_under(manufacturer.id()).unwrap();
        let expires = identity.calendar().minor_end(sandbox.now().plus(3600));
        let header = Header {
            identity,
            major: manufacturer.schedule.major_at(sandbox.now()),
            expires,
            package: protocol::Bytes([0; 32]),
        };
        let signed = DEVELOPER.sign(image, Claims::default());
        let mut forgery =
            Self { signed, authenticator: Vec::new(), header, key, purpose, second_key };
        forgery.reseal(sandbox);
        forgery
    }

    /// Makes the authenticator again, from the other fields.
    pub fn reseal(&mut self, sandbox: &Sandbox) {
        self.seal(sandbox, &Body::new(&self.key, &self.signed.sigstruct, self.purpose));
    }

    pub fn seal(&mut self, sandbox: &Sandbox, body: &Body) {
        let (params, second_key) = (sandbox.manufacturer().params, self.second_key.as_ref());
        self.authenticator =
            Authenticator::seal_with(&params, &self.header, body, second_key).unwrap();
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
