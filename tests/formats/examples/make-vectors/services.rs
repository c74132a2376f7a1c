//! Volumes, state, requests, fleets, second keys and the gateway's frames, for the machine and the enclave that are there.

use std::fs;
use std::io::Write;

use bellerophon_formats::{PAYLOAD_KEY, PLAINTEXT, PURPOSE, SEAL_KEY, SVN, folder};
use protocol::authenticator::{Authenticator, Body};
use protocol::second_key::SecondKey;
use protocol::{Bytes, wire};
use sdk::link::gateway::Frame;
use sealed::app::VersionKey;
use sealed::request::{Addressee, Envelope};
use sealed::state::Root;
use sealed::volume::Label;
use sgx_isa::{AttributesFlags, Report};
use unlock::{PayloadKey, Purpose};

use crate::{flipped, with};

pub fn write() {
    let save = |name: &str, bytes: &[u8]| crate::save("service", name, bytes);
    let read = |format, name| fs::read(folder(format).join(name)).unwrap();
    let (key, app) = (PayloadKey::new(PAYLOAD_KEY), VersionKey::new(&PAYLOAD_KEY, &[0; 32], 1));

    let (label, mut volume) = (Label { version: 1, size: 7, salt: [8; 32] }, Vec::new());
    label.seal(&key, &app, &mut volume).unwrap().put(PLAINTEXT).unwrap();
    save("opens--volume", &volume);
    save("forged--volume-of-another-version", &with(&volume, 12, &[2]));
    save("damaged--volume-past-the-limit", &with(&volume, 21, &[1]));

    let root = Root::seal(&app, PLAINTEXT).unwrap();
    save("opens--root", &root);
    save("forged--root-s-salt", &flipped(&root, 20));

    let machine: keystore::Keys = wire::decode(&read("keystore", "decodes--machine")).unwrap();
    let first = read("authenticator", "opens--machine");
    let signed = image::sigstruct::parse(&read("sigstruct", "verifies--minimal")).unwrap();
    for (name, later) in [("opens--request", 0), ("policy--request-for-a-later-version", 1)] {
        let mut oldest = Report {
            mrsigner: image::sigstruct::mrsigner(&signed),
            isvprodid: signed.isvprodid,
            isvsvn: signed.isvsvn + later,
            attributes: signed.attributes,
            ..Report::default()
        };
        oldest.attributes.flags |= AttributesFlags::INIT;
        let mut envelope =
            Envelope { authenticator: Vec::new(), addressee: Addressee::App, salt: [8; 32] };
        let body = Body::for_app(&key, &oldest, envelope.purpose(&[0; 32], &[0; 32]));
        let header = Authenticator::parse(&first).unwrap().header;
        envelope.authenticator =
            Authenticator::seal(&machine.manufacturer().params, &header, &body).unwrap();
        let mut stream = envelope.seal(&key, Vec::new()).unwrap();
        stream.write_all(PLAINTEXT).unwrap();
        save(name, &stream.finish().unwrap());
    }

    let second = SecondKey { svn: SVN, public: Bytes(SecondKey::secret(&SEAL_KEY).public()) };
    let header = Authenticator::parse(&first).unwrap().header;
    let body = Body::new(&key, &signed, Purpose(PURPOSE));
    let both =
        Authenticator::seal_with(&machine.manufacturer().params, &header, &body, Some(&second));
    let both = both.unwrap();
    // After the header come the encapsulation with its length, and the layer's mark.
    let layer = wire::encode(&header).len() + 2 + 320 + 1;
    for (name, bytes) in [
        ("opens--second-key", both.clone()),
        ("other-firmware--second-key-s-versions", flipped(&both, layer + 1)),
        ("other-firmware--second-key-s-name", flipped(&both, layer + 18)),
        ("forged--second-key-s-ciphertext", flipped(&both, layer + 100)),
    ] {
        crate::save("authenticator", name, bytes);
    }

    let mut fleet = Vec::new();
    sealed::head::write_all(&mut fleet, &[first, read("authenticator", "opens--any-machine")])
        .unwrap();
    save("decodes--two-machines", &fleet);
    save("damaged--no-machine", &with(&fleet, 12, &[0]));

    let mut frames = Vec::new();
    let all = [
        Frame::Open(7),
        Frame::Data(7, PLAINTEXT),
        Frame::Credit(7, 9),
        Frame::End(7),
        Frame::Reset(7),
        Frame::Stop,
    ];
    all.into_iter().for_each(|frame| frame.put(&mut frames));
    save("decodes--every-frame", &frames);
    save("damaged--data-past-the-window", &with(&frames, 14, &[1, 0x80]));
}
