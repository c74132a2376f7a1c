//! What a packed stub or program exchanges with its host. These are plain bytes, with no codec.

use sdk::link::storage::{self, AUTHENTICATOR, COMMIT, GET, LIST, PUT, READ, ROOT, STATE, VOLUME};
use sdk::link::{self, gateway};
use sgx_isa::{Attributes, AttributesFlags, Miscselect, Sigstruct};
use unlock::entry::{Status, Step};
use unlock::message::{Hello, Introduction, Peer, Reply, VERSION, request_digest};
use zerocopy::IntoBytes;

use crate::pins::{Pins, variants};

#[test]
fn local_attestation_keeps_its_layout() {
    let peer = Peer::signed_by(&Sigstruct {
        enclavehash: [0x11; 32],
        attributes: Attributes { flags: AttributesFlags::MODE64BIT, xfrm: 7 },
        miscselect: Miscselect::EXINFO,
        ..Sigstruct::default()
    });
    let introduction = Introduction { peer, request: request_digest(&[1]) };
    let (version, public, report) = (VERSION, [0x22; _], [0x33; _]);
    let hello = Hello { version, public, purpose: [0x44; _], report };
    let reply = Reply { version, public, sealed_key: [0x55; _], tag: [0x66; _], report };
    Pins::default()
        .bytes("Introduction", introduction.as_bytes())
        .bytes("Hello", hello.as_bytes())
        .bytes("Reply", reply.as_bytes())
        .check("attestation.txt");
}

#[test]
fn the_stub_s_steps_and_statuses_keep_their_numbers() {
    let steps = variants!(Step { Greet, Decrypt, Open });
    let statuses =
        variants!(Status { Done, OutOfOrder, BadMailbox, BadPeer, BadKey, BadPermissions, Closed });
    let steps = steps.map(|(name, step)| (name, step as u64));
    let statuses = statuses.map(|(name, status)| (name, status as u64));
    let pin = |pins: Pins, (name, number): (_, u64)| pins.bytes(name, number.to_le_bytes());
    steps.into_iter().chain(statuses).fold(Pins::default(), pin).check("stub.txt");
}

#[test]
fn a_program_s_requests_keep_their_bytes() {
    Pins::default()
        .bytes("ADDRESS", link::ADDRESS)
        .bytes("UNLOCK", [link::UNLOCK])
        .bytes("BAD_INPUT", [link::BAD_INPUT])
        .bytes("RECEIPT", [link::RECEIPT])
        .bytes(
            "others",
            [link::STATUS, link::UNLOCK_REQUEST, link::UNLOCK_VOLUME, link::BAD_STORAGE],
        )
        .bytes("storage::ADDRESS", storage::ADDRESS)
        .bytes("storage", [LIST, AUTHENTICATOR, READ, ROOT, GET, PUT, COMMIT, VOLUME, STATE])
        .bytes("gateway::ADDRESS", gateway::ADDRESS)
        .bytes("gateway::listen", gateway::listen("a:1", 2))
        .bytes("RECEIPT_REQUEST", link::RECEIPT_REQUEST)
        .bytes("receipt_purpose", link::receipt_purpose(b"nonce", b"result").0)
        .check("link.txt");
}
