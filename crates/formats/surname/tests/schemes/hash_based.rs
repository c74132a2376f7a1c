use std::collections::BTreeSet;
use std::path::Path;
use std::{fs, thread};

use bellerophon_surname::Error;
use bellerophon_surname::winternitz::{Classical, digits, walk};
use bellerophon_surname::{HashKey, Strength, Surnaming};
use tempfile::{TempDir, tempdir};

const MESSAGE: &[u8] = b"an enclave";

pub fn key(strength: Strength) -> (HashKey, TempDir) {
    let dir = tempdir().unwrap();
    (HashKey::generate(&dir.path().join("key"), strength).unwrap(), dir)
}

pub fn leaf(token: &[u8]) -> u32 {
    u32::from_be_bytes(*token.first_chunk().unwrap())
}

fn rewrite(path: &Path, old: &str, new: &str) {
    fs::write(path, fs::read_to_string(path).unwrap().replace(old, new)).unwrap();
}

#[test]
fn each_strength_names_its_author_with_tokens_of_its_size() {
    for (strength, size) in [(Strength::Classical, 2468), (Strength::PostQuantum, 6820)] {
        let [(author, _dir), (stranger, _other_dir)] = [strength; 2].map(key);
        crate::names_its_author(&author, &stranger);
        assert_eq!(author.sign(MESSAGE).unwrap().len(), size);
    }
}

#[test]
fn a_change_to_the_leaf_seed_any_chain_value_or_any_sibling_changes_the_id() {
    for strength in [Strength::Classical, Strength::PostQuantum] {
        let (author, _dir) = key(strength);
        let token = author.sign(MESSAGE).unwrap();
        // The leaf's last byte, and then every value's: all lengths are multiples of 16.
        for at in (3..token.len()).step_by(16) {
            let mut changed = token.clone();
            changed[at] ^= 1;
            assert_ne!(HashKey::surname(MESSAGE, &changed).unwrap(), author.id(), "byte {at}");
        }
        assert_eq!(HashKey::surname(MESSAGE, &token[1..].to_vec()), None);
    }
}

#[test]
fn a_chain_that_is_stepped_forward_changes_the_id() {
    let (author, _dir) = key(Strength::Classical);
    let token = author.sign(MESSAGE).unwrap();
    let values = token[4..].as_chunks::<16>().0;
    let digits = digits::<Classical>(&values[0], 0, MESSAGE);
    for (chain, digit) in digits.into_iter().enumerate().filter(|(_, digit)| *digit < 3) {
        let next =
            walk::<Classical>(&values[0], (0, chain as u16), digit..digit + 1, &values[1 + chain]);
        let mut changed = token.clone();
        changed[20 + 16 * chain..][..16].copy_from_slice(&next);
        assert_ne!(HashKey::surname(MESSAGE, &changed), Some(author.id()));
    }
}

/// Otherwise a message whose digits are all as high as a signed one's could be forged.
#[test]
fn the_checksum_counts_the_steps_that_are_left() {
    for message in 0..50u8 {
        let digits = digits::<Classical>(&[0; 16], 0, &[message]);
        let left: usize = digits[..128].iter().map(|digit| 3 - *digit as usize).sum();
        assert_eq!(digits[128..].iter().fold(0, |sum, digit| 4 * sum + *digit as usize), left);
    }
}

#[test]
fn there_is_no_leaf_1024_and_no_1025th_token() {
    let (author, dir) = key(Strength::Classical);
    rewrite(&dir.path().join("key"), "used = 0", "used = 1023");
    let mut last = author.sign(MESSAGE).unwrap();
    assert_eq!((leaf(&last), HashKey::surname(MESSAGE, &last)), (1023, Some(author.id())));
    assert!(matches!(author.sign(MESSAGE), Err(Error::UsedUp(_))));
    assert_eq!(author.signatures_left().unwrap(), 0);
    for beyond in [1024, u32::MAX] {
        last[..4].copy_from_slice(&beyond.to_be_bytes());
        assert_eq!(HashKey::surname(MESSAGE, &last), None);
    }
}

#[test]
fn no_two_holders_of_one_file_get_the_same_leaf_even_through_a_symbolic_link() {
    let ((first, dir), elsewhere) = (key(Strength::Classical), tempdir().unwrap());
    let link = elsewhere.path().join("link");
    std::os::unix::fs::symlink(dir.path().join("key"), &link).unwrap();
    let second = HashKey::load(&link).unwrap();
    let take = |key: &HashKey| Vec::from_iter((0..8).map(|_| leaf(&key.sign(b"").unwrap())));
    let leaves: BTreeSet<u32> = thread::scope(|scope| {
        let takers = [&first, &second, &first, &second].map(|key| scope.spawn(|| take(key)));
        takers.into_iter().flat_map(|taker| taker.join().unwrap()).collect()
    });
    assert_eq!(leaves, (0..32).collect());
}

#[test]
fn a_file_whose_count_could_go_astray_gives_no_token() {
    let (author, dir) = key(Strength::Classical);
    let (path, link) = (dir.path().join("key"), dir.path().join("link"));
    fs::hard_link(&path, &link).unwrap();
    assert!(matches!(author.sign(MESSAGE), Err(Error::HardLink(_))));
    fs::remove_file(&path).unwrap();
    assert!(matches!(author.sign(MESSAGE), Err(Error::CannotLock(..))));
    HashKey::generate(&path, Strength::Classical).unwrap();
    assert!(matches!(author.sign(MESSAGE), Err(Error::Replaced(_))));

    assert!(HashKey::generate(&path, Strength::Classical).is_err(), "a key is never replaced");
    rewrite(&path, "secret = \"", "secret = \"00");
    assert!(matches!(HashKey::load(&path), Err(Error::BadSecret(_))));
}
