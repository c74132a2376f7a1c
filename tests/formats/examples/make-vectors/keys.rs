//! A machine's keys, and what is encrypted to them.

use std::collections::BTreeMap;
use std::io::Write;

use bellerophon_formats::{PACKAGE_KEY, PAYLOAD_KEY, PLAINTEXT, PURPOSE};
use encryptor::Package;
use hibe::{MasterKey, Tree};
use image::SignedImage;
use protocol::authenticator::{Authenticator, Body, Header};
use protocol::function::Workload;
use protocol::*;
use sealed::{Binding, Envelope, PackageKey};
use sgx_isa::{AttributesFlags, Sigstruct};
use unlock::{PayloadKey, Purpose};

use crate::{flipped, save, with};

const HORIZON: Timestamp = Timestamp(50);

pub struct Machine {
    pub manufacturer: Manufacturer,
    pub identity: Identity,
    master: MasterKey,
}

impl Machine {
    pub fn new() -> Self {
        let period = |seconds: u32| Period(seconds.try_into().unwrap());
        let (params, master) = hibe::setup(8).unwrap();
        let manufacturer = Manufacturer {
            silicon: Silicon::Emulated,
            schedule: Schedule { origin: Timestamp(0), major: period(40) },
            server_key: PublicKey(Bytes([1; 33])),
            certifying_key: crate::companions::root().1,
            mrsigner: Bytes([2; 32]),
            function_mrsigner: Bytes([3; 32]),
            params,
        };
        let identity = Identity {
            manufacturer: manufacturer.id(),
            provider: Provider { key: PublicKey(Bytes([4; 33])), minor: period(10) },
            firmware: Firmware(1),
            target: Target::Machine(CpuId(Bytes([8; 16]))),
        };
        Self { manufacturer, identity, master }
    }

    pub fn write_keystores(&self) {
        let Self { manufacturer, identity, master } = self;
        let key = master.key(&manufacturer.params, &identity.slots(Major(1)), 3).unwrap();
        let tree = Tree::new(&manufacturer.params, key, 1).unwrap();
        let encode = |trees: &[(Major, Tree)]| {
            wire::encode(&(manufacturer, identity, HORIZON, BTreeMap::from_iter(trees.to_vec())))
        };
        let good = encode(&[(Major(1), tree)]);
        save("keystore", "decodes--machine", &good);
        save("keystore", "decodes--no-keys", encode(&[]));
        save("keystore", "malformed--version", with(&good, 0, &[2]));
        save("keystore", "malformed--cut-short", &good[..good.len() - 1]);
        save("keystore", "malformed--parameter-off-the-curve", flipped(&good, 400));
    }

    pub fn write_authenticators(&self, enclave: &Sigstruct) {
        let save = |name, bytes: Vec<u8>| save("authenticator", name, bytes);
        let headers: [(_, fn(&mut Header)); _] = [
            ("opens--any-machine", |it| it.identity.target = Target::AnyMachine),
            ("opens--carry-leaf", |it| it.expires = Timestamp(1000)),
            ("expired--at-the-horizon", |it| it.expires = HORIZON),
            ("lapsed--earlier-major-epoch", |it| it.major = Major(0)),
            ("no-key--later-major-epoch", |it| (it.major, it.expires) = (Major(2), Timestamp(90))),
            ("other-manufacturer--silicon", |it| {
                it.identity.manufacturer.silicon = Silicon::Hardware
            }),
            ("other-provider--key", |it| it.identity.provider.key.0.0[0] = 0),
            ("other-firmware--level", |it| it.identity.firmware = Firmware(2)),
            ("other-target--cpu", |it| it.identity.target = Target::Machine(CpuId(Bytes([0; _])))),
        ];
        for (name, change) in headers {
            save(name, self.seal(change, enclave, Purpose(PURPOSE)));
        }
        let enclaves: [(_, fn(&mut Sigstruct)); _] = [
            ("other-enclave--measurement", |it| it.enclavehash[0] ^= 1),
            ("policy--signer", |it| it.modulus[1] ^= 1),
            ("policy--version", |it| it.isvsvn += 1),
            ("policy--debug", |it| it.attributes.flags |= AttributesFlags::DEBUG),
        ];
        for (name, change) in enclaves {
            let mut other = enclave.clone();
            change(&mut other);
            save(name, self.seal(|_| {}, &other, Purpose(PURPOSE)));
        }
        save("other-purpose--zeros", self.seal(|_| {}, enclave, Purpose([0; 32])));

        let good = self.seal(|_| {}, enclave, Purpose(PURPOSE));
        // After the header come the encapsulation's length and the seed.
        let header = wire::encode(&Authenticator::parse(&good).unwrap().header).len();
        let infinity = [&[0x40][..], &[0; 95]].concat();
        save("opens--machine", good.clone());
        save("forged--package-id", flipped(&good, header - 1));
        save("forged--seed", flipped(&good, header + 2));
        save("forged--point-at-infinity", with(&good, header + 34, &infinity));
        save("forged--tag", flipped(&good, good.len() - 1));
        save("malformed--version-2", with(&good, 0, &[2]));
        save("malformed--cut-short", good[..200].into());
    }

    pub fn write_packages(&self, enclave: &SignedImage) {
        let (key, ours) = (PayloadKey::new(PAYLOAD_KEY), PackageKey::new(PACKAGE_KEY));
        let authenticator = |purpose| self.seal(|_| {}, &enclave.sigstruct, purpose);
        let head = |purpose| {
            let mut bytes = Vec::new();
            Package::write_head(&mut bytes, &authenticator(purpose)).map(|()| bytes).unwrap()
        };
        let mut program = head(Purpose(PURPOSE));
        let (image, first_region) = (program.len(), program.len() + 16 + 1808);
        enclave.write(&mut program).unwrap();

        let (package_key, module) = (PACKAGE_KEY.into(), PLAINTEXT.into());
        let workload = Workload { package_key, fuel: 1, sealed_only: false, module };
        let workload = aead::seal(&PAYLOAD_KEY, &[], &workload).unwrap();
        let workload = sealed::workload_payload(&enclave.sigstruct.enclavehash, &workload);
        let function = [head(sealed::workload_purpose(&workload)), workload].concat();

        let mut envelope = Envelope { authenticator: Vec::new(), salt: [9; 32] };
        envelope.authenticator = authenticator(envelope.purpose(&enclave.sigstruct.enclavehash));
        let [input, strangers, result] = [
            envelope.seal(&key, &ours, Vec::new()),
            envelope.seal(&key, &PackageKey::new([0; 32]), Vec::new()),
            ours.seal_result(&Binding::nonce(PLAINTEXT), Vec::new()),
        ]
        .map(|sealer| sealer.and_then(|mut it| it.write_all(PLAINTEXT).and(it.finish())).unwrap());

        for (name, bytes) in [
            ("damaged--version", with(&program, 8, &[2])),
            ("damaged--authenticator-of-4-gib", with(&program, 12, &[0xff; 4])),
            ("damaged--too-many-regions", with(&program, image + 12, &[0xff; 4])),
            ("damaged--region-of-1-tib", with(&program, first_region + 13, &[1])),
            ("damaged--byte-past-the-end", [&program[..], &[0]].concat()),
            ("invalid-measurement--page", flipped(&program, first_region + 1000)),
            ("other-purpose--changed-workload", flipped(&function, function.len() - 1)),
            ("forged--input-without-the-package-key", strangers),
            ("forged--result-cut-short", result[..result.len() - 1].into()),
            ("opens--program", program),
            ("opens--function", function),
            ("opens--input", input),
            ("opens--result", result),
        ] {
            save("package", name, bytes);
        }
    }

    fn seal(&self, change: fn(&mut Header), enclave: &Sigstruct, purpose: Purpose) -> Vec<u8> {
        let (identity, package) = (self.identity.clone(), Bytes([0; 32]));
        let mut header = Header { identity, major: Major(1), expires: Timestamp(60), package };
        change(&mut header);
        let body = Body::new(&PayloadKey::new(PAYLOAD_KEY), enclave, purpose);
        Authenticator::seal(&self.manufacturer.params, &header, &body).unwrap()
    }
}
