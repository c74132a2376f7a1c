//! NIST's ACVP vectors for ML-KEM-768, inside an enclave.

use std::{env, fs};

use fuses::Fuses;
use image::Claims;
use platform::emulator::Emulator;
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::support::*;

/// Runs each step in an enclave of its own.
fn in_an_enclave() -> impl Fn(&str, &[u8]) -> Vec<u8> {
    let cpu = Emulator::new(Fuses::generate([1; 16]));
    let signed = probe(&DEVELOPER, Claims::default());
    move |step, input| run_plain(&cpu, &signed, &format!("ml-kem-{step}"), input).1
}

/// Case 26 of ML-KEM-keyGen-FIPS203: d and z, and SHA-256 of its encapsulation key.
#[test]
fn a_seed_of_nist_s_gives_its_key() {
    let seed = "e34a701c4c87582f42264ee422d3c684d97611f2523efe0c998af05056d693dc\
                a85768f3486bd32a01bf9a8f21ea938e648eae4e5448c34c3eb88820b159eedd";
    let key = in_an_enclave()("keyGen", &hex::decode(seed).unwrap());
    assert_eq!(
        hex::encode(Sha256::digest(key)),
        "7799c9d8eef172aa78c073514f2f039c240de8c5cb61bca82ba0bc46041ce279"
    );
}

#[test]
fn every_vector_of_nist_s_passes() {
    let Some(folder) = env::var_os("ML_KEM_VECTORS") else {
        return eprintln!("skipped: ML_KEM_VECTORS names no folder with NIST's files");
    };
    let (run, mut passed) = (in_an_enclave(), [0; 3]);
    for file in fs::read_dir(folder).unwrap() {
        let all: Value = serde_json::from_slice(&fs::read(file.unwrap().path()).unwrap()).unwrap();
        let groups = all["testGroups"].as_array().unwrap().iter();
        for group in groups.filter(|group| group["parameterSet"] == "ML-KEM-768") {
            let step = group["function"].as_str().unwrap_or("keyGen");
            let (count, inputs, outputs): (_, &[_], &[_]) = match step {
                "keyGen" => (&mut passed[0], &["d", "z"], &["ek"]),
                "encapsulation" => (&mut passed[1], &["ek", "m"], &["c", "k"]),
                "decapsulation" => (&mut passed[2], &["dk", "c"], &["k"]),
                _ => continue,
            };
            for case in group["tests"].as_array().unwrap() {
                let field = |name: &&str| case[name].as_str().or(group[name].as_str()).unwrap();
                let joined =
                    |names: &[&str]| hex::decode(String::from_iter(names.iter().map(field)));
                let (input, expected) = (joined(inputs).unwrap(), joined(outputs).unwrap());
                assert!(run(step, &input) == expected, "{step}, case {}", case["tcId"]);
                *count += 1;
            }
        }
    }
    println!("keys, encapsulations and decapsulations: {passed:?}");
    assert!(!passed.contains(&0));
}
