//! One of ML-KEM-768's three steps, on the inputs of a test vector.

// NIST's vectors have keys in the expanded form, which the product never stores.
#![allow(deprecated)]

use std::io;

use bellerophon_lattice::SecretKey;
use ml_kem::{Decapsulate, DecapsulationKey768, EncapsulationKey768};
use zerocopy::FromBytes;

pub fn answer(job: &str) -> io::Result<Vec<u8>> {
    Ok(match job {
        "ml-kem-keyGen" => SecretKey::from_seed(&read()?).public().into(),
        "ml-kem-encapsulation" => {
            let key = EncapsulationKey768::new(&read::<1184>()?.into()).unwrap();
            let (ciphertext, secret) = key.encapsulate_deterministic(&read::<32>()?.into());
            [&ciphertext[..], &secret].concat()
        }
        "ml-kem-decapsulation" => {
            let key = DecapsulationKey768::from_expanded(&read::<2400>()?.into()).unwrap();
            key.decapsulate(&read::<1088>()?.into()).to_vec()
        }
        other => panic!("unknown probe {other}"),
    })
}

fn read<const N: usize>() -> io::Result<[u8; N]> {
    FromBytes::read_from_io(io::stdin())
}
