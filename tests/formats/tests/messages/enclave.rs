//! Between a host and the manufacturer's enclaves.

use bellerophon_formats::VECTORS;
use protocol::enclave::{Call, Description, File, Request, Status, WIRE};
use protocol::provisioning::Denial;
use protocol::{Bytes, Firmware, Major, Refusal, Silicon, Target};
use receipt::{IssuedKey, Order, Reading, Receipt};

use crate::pins::{Pins, variants};
use crate::values::*;

#[test]
fn calls_and_requests_keep_their_bytes() {
    let calls = variants!(Call {
        Next,
        Done(Ok(vec![1])),
        Tpm(vec![1]),
        Load(File::Anchor),
        Store(File::Keys(false), vec![2]),
        Send(vec![1]),
        Receive,
        Sign(statement()),
        Introduce,
        Unlock { authenticator: vec![1], hello: vec![2] },
    });
    let requests = variants!(Request {
        Describe,
        Enrol,
        Rotate { now: TIME },
        Provision {
            provider: provider(),
            pool: Some(pool()),
            major: MAJOR,
            receipt_enclave: Some(Bytes([0xe1; 32])),
        },
        Refresh,
        Unlock { authenticator: vec![1], hello: vec![2] },
        Reencrypt { authenticator: vec![1], to: MAJOR },
        Balance { authenticator: vec![1], to: CPU },
    });
    let majors = vec![MAJOR, Major(8)];
    let status = Status { identity: identity(), horizon: TIME, majors, tpm_writes: 6 };
    Pins::default()
        .messages(WIRE, calls)
        .message(WIRE, "Call::Done.refused", Call::Done(Err(Refusal::Forged)))
        .message(WIRE, "answer", Some(vec![2u8]))
        .message(WIRE, "answer.failed", None::<Vec<u8>>)
        .bytes("frame", WIRE.frame(&Call::Next))
        .messages(WIRE, requests)
        .message(WIRE, "Request::STATUS", Request::STATUS)
        .messages(WIRE, variants!(File { Anchor, Keys(true), ReceiptKey(true) }))
        .messages(WIRE, variants!(Target { Machine(CPU), Pool(pool()), AnyMachine }))
        .messages(WIRE, variants!(Silicon { Emulated, Hardware }))
        .message(WIRE, "Description", Description { cpu: CPU, svn: SVN })
        .message(WIRE, "Status", status)
        .check("enclave.txt");
}

#[test]
fn refusals_keep_their_bytes() {
    let refusals = variants!(Refusal {
        Malformed,
        OtherManufacturer,
        OtherProvider,
        OtherFirmware { package: Firmware(1), machine: Firmware(2) },
        OtherTarget,
        WrongRole,
        Expired { at: TIME },
        BeyondExpiry { at: TIME },
        Lapsed { at: TIME },
        NoKey { from: TIME },
        Forged,
        Unattested,
        OtherEnclave,
        Policy,
        OtherPurpose,
        BadInput,
        SealedOnly,
        TooMuchFuel,
        NotProvisioned,
        FirmwareChanged,
        Unsettled,
        Tpm("why".into()),
        Host,
        Cpu,
        Connection("why".into()),
        UntrustedServer,
        Denied(Denial::Revoked),
    });
    Pins::default().messages(WIRE, refusals).check("refusals.txt");
}

#[test]
fn the_receipt_enclave_s_messages_and_key_keep_their_bytes() {
    let (Receipt { certificate, reading }, _) =
        Receipt::parse(&VECTORS["receipt"]["holds--machine"]).unwrap();
    let reading = Reading { measurement: Bytes([0xe2; 32]), signature: reading.signature };
    let key = IssuedKey { certificate, enclave: Bytes([0xe1; 32]), authenticator: vec![1] };
    Pins::default()
        .message(WIRE, "Order", Order { authenticator: vec![1], hello: vec![2] })
        .message(WIRE, "Reading", reading)
        .message(IssuedKey::WIRE, "IssuedKey", key)
        .check("receipt.txt");
}
