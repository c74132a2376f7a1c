//! The vectors, and seeded changes to them.

use bellerophon_formats::{VECTORS, judge};
use documents::{Card, Document};
use fastrand::Rng;
use protocol::{Bytes, CpuId, Firmware, Period, PublicKey, Silicon};

#[test]
fn each_vector_has_the_outcome_that_its_name_states() {
    for (format, vectors) in &*VECTORS {
        assert!(vectors.len() > 3, "{format}");
        for (name, bytes) in vectors {
            assert_eq!(judge(format, bytes), name.split_once("--").unwrap().0, "{format}/{name}");
        }
    }
}

#[test]
fn no_byte_of_a_package_input_or_result_can_change_or_be_cut() {
    for (name, bytes) in VECTORS["package"].iter().filter(|(name, _)| name.starts_with("opens")) {
        for at in 0..bytes.len() {
            let mut changed = bytes.clone();
            changed[at] ^= 1 << (at % 8);
            assert_ne!(judge("package", &changed), "opens", "{name}, byte {at}");
            assert_ne!(judge("package", &bytes[..at]), "opens", "{name}, cut to {at}");
        }
    }
}

/// The judges hold the properties.
#[test]
fn random_damage_breaks_no_rule_of_any_format() {
    let mut rng = Rng::with_seed(1);
    for (format, vectors) in &*VECTORS {
        let pick = |rng: &mut Rng| rng.choice(vectors.values()).unwrap();
        let mut verdicts = std::collections::BTreeSet::new();
        for _ in 0..400 {
            let (mut bytes, other) = (pick(&mut rng).clone(), pick(&mut rng));
            let at = rng.usize(..=bytes.len());
            let (run, from) = (at..bytes.len().min(at + rng.usize(..9)), rng.usize(..=other.len()));
            match rng.u8(..5) {
                0 => rng.fill(&mut bytes[run]),
                1 => bytes[run].fill(rng.choice([0, 0x7f, 0x80, 0xff]).unwrap()),
                2 => drop(bytes.drain(run)),
                3 => drop(bytes.splice(at..at, other[from..].iter().copied().take(8))),
                _ => drop(bytes.splice(at.., other[at.min(other.len())..].iter().copied())),
            }
            verdicts.insert(judge(format, &bytes));
        }
        assert!(verdicts.len() > 1, "the changes to {format} reach only {verdicts:?}");
    }
}

#[test]
fn a_card_reads_back_whatever_its_pool_is_called() {
    let (mut rng, file) = (Rng::with_seed(1), tempfile::NamedTempFile::new().unwrap());
    let letters: Vec<char> = "\"'\\#=[]{}é \u{2028}\u{feff}a0".chars().collect();
    for _ in 0..300 {
        let name: String = (0..rng.usize(1..20)).map(|_| rng.choice(&letters).unwrap()).collect();
        let card = Card {
            manufacturer: Bytes([rng.u8(..); _]),
            silicon: Silicon::Emulated,
            provider_key: PublicKey(Bytes([rng.u8(..); _])),
            minor: Period(rng.u32(1..).try_into().unwrap()),
            firmware: Firmware(rng.u32(..)),
            cpu: CpuId(Bytes([rng.u8(..); _])),
            pool: Some(name.try_into().unwrap()),
            ml_kem_key: rng.bool().then(|| Bytes([rng.u8(..); _])),
            ml_kem_certificate: vec![rng.u8(..); rng.usize(..3)],
        };
        std::fs::write(&file, card.to_text()).unwrap();
        assert!(Card::load(file.path()).unwrap() == card, "{}", *card.to_text());
    }
}
