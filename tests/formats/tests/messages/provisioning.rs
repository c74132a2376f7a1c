//! Between the provisioning enclave and the server, in the order of the exchange.

use protocol::enclave::{self, Description, Provisioned, Provisioning, Status};
use protocol::provisioning::{
    Denial, Hello, Offer, Pass, ProvisioningKey, Statement, Terms, WIRE, WITH_SECOND_KEY,
};
use protocol::quoting::{self, Claim, Evidence, Rejection};
use protocol::second_key::{Certified, SecondKey};
use protocol::{
    Bytes, Firmware, Major, ManufacturerId, Period, PublicKey, Schedule, Silicon, Timestamp,
};
use tpm::EndorsementKey;

use crate::pins::{Pins, variants};
use crate::values::*;

type Answer<T> = Result<T, Denial>;

#[test]
fn the_exchange_keeps_its_bytes() {
    let hello = Hello {
        cpu: CPU,
        svn: SVN,
        provider: provider(),
        pool: Some(pool()),
        major: MAJOR,
        receipt_enclave: Some(Bytes([0xe1; 32])),
        scram: "client-first".into(),
    };
    let tpm = p256::SecretKey::from_slice(&[1; 32]).unwrap();
    let offer = Offer {
        scram: "server-final".into(),
        manufacturer: manufacturer(),
        endorsement_key: EndorsementKey::P256(tpm.public_key()),
        firmware: Firmware(3),
        now: TIME,
    };
    let statement = Statement::new(&hello, &offer, &[0xd2; 32]);
    let (tree, receipt_key) = (machine().trees()[&Major(1)].clone(), vec![2u8]);
    let denials = variants!(Denial {
        Malformed,
        NotProved,
        Revoked,
        UnknownFirmware,
        RetiredFirmware,
        NotApproved,
        WrongEpoch { now: TIME },
        TooOften,
        NotDelegated,
        NoRegistry,
        Unavailable,
    });
    Pins::default()
        .message(WIRE, "Hello", hello)
        .message(WIRE, "challenge", Answer::Ok("server-first".to_owned()))
        .message(WIRE, "proof", "client-final".to_owned())
        .message(WIRE, "Offer", Answer::Ok(offer))
        .bytes("Statement::to_sign", statement.to_sign())
        .message(WIRE, "approval", vec![1u8])
        .message(WIRE, "keys", Answer::Ok((tree, receipt_key)))
        .messages(WIRE, denials.map(|(name, denial)| (name, Answer::<()>::Err(denial))))
        .check("provisioning.txt");
}

#[test]
fn a_claim_keeps_its_bytes() {
    let tpm = p256::SecretKey::from_slice(&[1; 32]).unwrap().public_key();
    let evidence = Evidence {
        quote: vec![3],
        endorsement_key: EndorsementKey::P256(tpm),
        certificates: vec![4],
    };
    let (provider, key, scram) = (provider(), PublicKey(Bytes([0xc1; 33])), String::new());
    let hello = Hello {
        cpu: CPU,
        svn: SVN,
        provider,
        pool: None,
        major: MAJOR,
        receipt_enclave: None,
        scram,
    };
    let claim = Claim { hello, key, evidence: evidence.clone() };
    let rejection = Rejection { code: "code".into(), why: "why".into() };
    let provision = Provisioning::Provision(enclave::Request::Describe, Some(evidence.into()));
    Pins::default()
        .bytes("report_data", quoting::report_data(&Description { cpu: CPU, svn: SVN }, &key))
        .bytes("claim_key", ProvisioningKey::new([5; 16]).claim_key())
        .bytes("Claim::to_sign", claim.to_sign(&[0xd2; 32]))
        .message(
            Provisioning::WIRE,
            "Provisioning::Report",
            Provisioning::Report { target: vec![6] },
        )
        .message(Provisioning::WIRE, "Provisioning::Provision", provision)
        .message(quoting::WIRE, "Claim", (claim, Bytes([0xc2; 64])))
        .message(quoting::WIRE, "Rejection", Answer::Ok(quoting::Answer::Err(rejection)))
        .check("quoting.txt");
}

#[test]
fn a_second_key_keeps_its_derivation_and_its_messages() {
    let public = Bytes(SecondKey::secret(&[5; 16]).public());
    let (key, signer) =
        (SecondKey { svn: SVN, public }, p256::ecdsa::SigningKey::from_slice(&[1; 32]).unwrap());
    let warrant = receipt::Warrant::new(&signer, provider().key, &identity(), MAJOR);
    let certificate =
        receipt::SecondKeyCertificate::issue((&signer, warrant), &identity(), MAJOR, &key);
    let status = Status { identity: identity(), horizon: TIME, majors: vec![MAJOR], tpm_writes: 6 };
    let second_key = Some(Certified { public, certificate: vec![3] });
    let keys = (machine().trees()[&Major(1)].clone(), vec![2u8]);
    Pins::default()
        .bytes("SecondKey::request", SecondKey::request(SVN))
        .bytes("certificate", certificate)
        .message(WITH_SECOND_KEY, "approval", (vec![1u8], public))
        .message(WITH_SECOND_KEY, "keys", Answer::Ok((keys, vec![3u8])))
        .message(
            enclave::WIRE,
            "Provisioned",
            Ok::<_, Rejection>(Provisioned { status, second_key }),
        )
        .check("second-key.txt");
}

#[test]
fn a_server_s_pass_keeps_its_bytes() {
    let (fingerprint, silicon) = (Bytes([0xf1; 32]), Silicon::Hardware);
    let schedule = Schedule { origin: Timestamp(1), major: Period(2.try_into().unwrap()) };
    let manufacturer = ManufacturerId { fingerprint, silicon, schedule };
    let minor = Period(5.try_into().unwrap());
    let providers = vec![protocol::Provider { key: PublicKey(Bytes([0xf4; 33])), minor }];
    let terms = Terms { manufacturer, key: PublicKey(Bytes([0xf2; 33])), providers, epochs: 3..4 };
    Pins::default()
        .bytes("Terms::to_sign", terms.to_sign())
        .message(Pass::WIRE, "Pass", Pass { terms, signature: Bytes([0xf3; 64]) })
        .check("pass.txt");
}
