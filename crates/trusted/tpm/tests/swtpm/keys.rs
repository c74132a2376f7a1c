//! The endorsement key, and the key that it vouches for.

use bellerophon_tpm::{Curve, EndorsementKey, Error, Session};
use tpm2_protocol::TpmUnmarshal;
use tpm2_protocol::data::{Tpm2bPublic, TpmCc, TpmaObject};

use crate::bench::*;

/// Where the public area starts in a reply to CreatePrimary.
const PUBLIC: usize = 18;

fn public(reply: &[u8]) -> Tpm2bPublic {
    Tpm2bPublic::unmarshal(&reply[PUBLIC..]).unwrap().0
}

#[test]
fn keys_survive_encoding_and_bad_points_are_refused() {
    for (curve, size) in [(Curve::P256, 65), (Curve::P384, 97)] {
        let key = Bench::on(curve).key;
        let mut bytes = key.to_bytes();
        assert_eq!(bytes.len(), size);
        assert_eq!(EndorsementKey::from_bytes(&bytes).unwrap(), key);
        let encoded = postcard::to_allocvec(&key).unwrap();
        assert_eq!(encoded[1..], bytes);
        assert_eq!(postcard::from_bytes::<EndorsementKey>(&encoded).unwrap(), key);

        let compressed = [&[2], &bytes[1..=size / 2]].concat();
        bytes[size - 1] ^= 1;
        for bad in [&bytes[..], &compressed, &[0], &[]] {
            assert_fails!(EndorsementKey::from_bytes(bad), Error::Invalid(_));
        }
    }
}

#[test]
fn another_tpm_is_refused() {
    let (enrolled, other) = (Bench::new(), Bench::new());
    assert_fails!(Session::open(&other, &enrolled.key), Error::WrongTpm);
    assert_eq!(other.loaded(), (0, 0));
}

#[test]
fn another_tpm_is_refused_even_if_it_shows_the_enrolled_key() {
    let (enrolled, other) = (Bench::new(), Bench::new());
    let result = enrolled.open_via(|command| {
        let mut reply = other.send(command);
        for (real, shown) in
            other.key.to_bytes()[1..].chunks(32).zip(enrolled.key.to_bytes()[1..].chunks(32))
        {
            if let Some(at) = find(&reply, real) {
                reply[at..at + 32].copy_from_slice(shown);
            }
        }
        Ok(reply)
    });
    assert_fails!(result, Error::Refused { command: TpmCc::CreatePrimary, .. });
    assert_eq!(other.loaded(), (0, 0));
}

#[test]
fn a_key_that_does_not_match_its_template_is_refused() {
    let bench = Bench::new();
    let mut relay = Relay(|command: &[u8]| {
        let mut reply = bench.send(command);
        if is(command, TpmCc::CreatePrimary) {
            reply[PUBLIC + 7] ^= 1; // The attribute RESTRICTED.
        }
        Ok(reply)
    });
    assert_fails!(EndorsementKey::read(&mut relay, Curve::P256), Error::Forged);
    assert_eq!(bench.loaded(), (0, 0));
}

#[test]
fn a_point_on_the_other_curve_is_refused() {
    let bench = Bench::on(Curve::P384);
    let other = bench.key.to_bytes();
    let mut relay = Relay(|command: &[u8]| {
        let reply = bench.send(command);
        if !is(command, TpmCc::CreatePrimary) {
            return Ok(reply);
        }
        // The public area ends with the point: two sized coordinates of 32 bytes.
        let template = &reply[PUBLIC + 2..][..usize::from(reply[PUBLIC + 1]) - 2 * 34];
        let area = sized(&[template, &sized(&other[1..49]), &sized(&other[49..])].concat());
        let body = [&reply[10..14], &(area.len() as u32).to_be_bytes(), &area].concat();
        Ok(message(0x8002, 0, &body))
    });
    assert_fails!(EndorsementKey::read(&mut relay, Curve::P256), Error::Forged);
}

#[test]
fn a_substituted_null_key_is_refused() {
    let bench = Bench::new();
    drop(bench.open());
    let (_, earlier) = bench.logged(TpmCc::CreatePrimary).pop().unwrap();
    let area = PUBLIC..PUBLIC + 2 + usize::from(earlier[PUBLIC + 1]);
    bench.log.take();
    let result = bench.open_via(|command| {
        let mut reply = bench.send(command);
        if creates_null_key(command) {
            reply[area.clone()].copy_from_slice(&earlier[area.clone()]);
        }
        Ok(reply)
    });
    assert_fails!(result, Error::Forged);
    assert_eq!(bench.logged(TpmCc::StartAuthSession).len(), 1, "nothing is salted to it");
    assert_eq!(bench.loaded(), (0, 0));
}

#[test]
fn the_working_session_is_salted_to_a_new_restricted_null_key() {
    let bench = Bench::filled();
    let salt_key = || {
        bench.log.take();
        bench.open().read(INDEX, &auth()).unwrap();
        // Handles are reused, so look for the latest command that loaded each.
        let log = bench.log.take();
        let loader = |before: usize, code, handle| {
            let loads = |(command, reply): &(Vec<u8>, Vec<u8>)| {
                is(command, code) && word(reply, 10) == handle
            };
            log[..before].iter().rposition(loads).unwrap()
        };
        let read = log.iter().position(|(command, _)| is(command, TpmCc::NvRead)).unwrap();
        let start = loader(read, TpmCc::StartAuthSession, word(&log[read].0, 22));
        let (command, reply) = &log[loader(start, TpmCc::CreatePrimary, word(&log[start].0, 10))];
        assert!(creates_null_key(command));
        public(reply)
    };
    let (first, second) = (salt_key(), salt_key());
    assert_ne!(first.unique, second.unique);
    let confined =
        TpmaObject::RESTRICTED | TpmaObject::FIXED_TPM | TpmaObject::SENSITIVE_DATA_ORIGIN;
    assert!(first.object_attributes.contains(confined));
}
