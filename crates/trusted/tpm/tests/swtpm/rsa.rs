//! An RSA key vouches for the P-256 key of its own TPM, and of no other.

use bellerophon_tpm::{Error, RsaKey};
use tpm_device::vendor::keep_rsa_key;
use tpm2_protocol::data::TpmCc;

use crate::bench::*;

fn with_rsa_key() -> (Bench, RsaKey) {
    let bench = Bench::new();
    let key = keep_rsa_key(&mut &bench).unwrap();
    (bench, key)
}

#[test]
fn it_vouches_for_its_own_tpm_alone_and_leaves_nothing_loaded() {
    let ((mut ours, rsa), (other, _)) = (with_rsa_key(), with_rsa_key());
    ours.cut_power();
    rsa.vouch_for(&ours.key, &mut &ours).unwrap();
    assert_fails!(rsa.vouch_for(&other.key, &mut &ours), Error::WrongTpm);
    assert_fails!(rsa.vouch_for(&other.key, &mut &other), Error::Refused { .. });
    assert_eq!([ours.loaded(), other.loaded()], [(0, 0); 2]);

    let made = ours.logged(TpmCc::CreatePrimary).len();
    assert_eq!(keep_rsa_key(&mut &ours).unwrap(), rsa);
    assert_eq!(ours.logged(TpmCc::CreatePrimary).len(), made);
}

#[test]
fn a_relay_cannot_put_another_key_into_the_reply() {
    let ((genuine, rsa), software) = (with_rsa_key(), Bench::new());
    let [real, false_one] = [&genuine, &software].map(|it| it.key.to_bytes());
    let mut relay = Relay(|command: &[u8]| {
        let mut reply = genuine.send(command);
        for half in [1..33, 33..65] {
            if let Some(at) = find(&reply, &real[half.clone()]) {
                reply[at..at + 32].copy_from_slice(&false_one[half]);
            }
        }
        Ok(reply)
    });
    assert_fails!(rsa.vouch_for(&software.key, &mut relay), Error::Forged);
}

#[test]
fn a_short_modulus_is_no_key() {
    for modulus in [&[0xff; 255][..], &[0x7f; 256], &[]] {
        assert!(RsaKey::from_bytes(modulus).is_err());
        let encoded = postcard::to_allocvec(&modulus).unwrap();
        assert!(postcard::from_bytes::<RsaKey>(&encoded).is_err());
    }
}
