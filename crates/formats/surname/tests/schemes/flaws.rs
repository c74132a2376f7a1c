//! Searches run at a width that a test can afford.

use std::collections::HashMap;
use std::fs;

use aes::Aes256;
use aes::cipher::{BlockCipherEncrypt, KeyInit};
use bellerophon_surname::winternitz::{
    self, Classical, Link, Parameters, PostQuantum, Signer, Tree, digits, walk,
};
use bellerophon_surname::{HashKey, Strength, Surnaming};
use sha2::{Digest, Sha256};

use crate::hash_based::{key, leaf};

const LINK: Link = Link { leaf: 0, chain: 0, step: 0 };

/// The paper's f4 passes everything through half its width: 16 bits here, for its 128.
#[test]
fn f4_is_only_half_as_wide_as_its_values() {
    fn padded<const N: usize>(start: &[u8]) -> [u8; N] {
        std::array::from_fn(|at| start.get(at).copied().unwrap_or(0))
    }
    let aes = |key: &[u8]| {
        let mut block = [0; 16].into();
        Aes256::new(&padded(key).into()).encrypt_block(&mut block);
        [block[0], block[1]]
    };
    let f4 = |x: u32| {
        let u = aes(&x.to_le_bytes());
        [u, aes(&u)].concat()
    };
    let ours = |x: u32| PostQuantum::step(&[0; 32], LINK, &padded(&x.to_le_bytes()))[..4].to_vec();
    let steps_back = |f: &dyn Fn(u32) -> Vec<u8>| {
        let target = f(u32::MAX);
        (0..1 << 18).any(|guess| f(guess) == target)
    };
    assert!(steps_back(&f4));
    assert!(!steps_back(&ours));
}

/// Chain values of 24 bits. With `TWEAKED` off, every link has the same f, as in the paper.
struct Narrow<const TWEAKED: bool>;

impl<const TWEAKED: bool> Parameters for Narrow<TWEAKED> {
    type Hash = Sha256;
    type Value = [u8; 3];

    fn step(_: &[u8; 3], link: Link, &[a, b, c]: &[u8; 3]) -> [u8; 3] {
        let value = [a, b, c, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];
        *Classical::step(&[0; 16], if TWEAKED { link } else { LINK }, &value).first_chunk().unwrap()
    }
}

/// How many published chain values 2¹⁴ guesses step back from. One target alone needs 2²⁴.
fn stepped_back<P: Parameters<Value = [u8; 3]>>() -> usize {
    let (tree, mut targets) = (Tree::<P>::new(b"secret"), HashMap::new());
    for leaf in 0..200 {
        let token = tree.token(leaf, b"");
        assert_eq!(winternitz::surname::<P>(b"", &token), Some(tree.id()));
        let values = token[4..].as_chunks::<3>().0;
        for ((chain, digit), value) in
            (0..).zip(digits::<P>(&values[0], leaf, b"")).zip(&values[1..])
        {
            targets.extend(digit.checked_sub(1).map(|step| (*value, Link { leaf, chain, step })));
        }
    }
    let helps = |guess: &[u8; 3]| {
        let image = P::step(&[0; 3], LINK, guess);
        targets.get(&image).is_some_and(|link| P::step(&[0; 3], *link, guess) == image)
    };
    (0..1u16 << 14).map(|guess| [0, guess as u8, (guess >> 8) as u8]).filter(helps).count()
}

#[test]
fn one_search_attacks_all_untweaked_chains_at_once() {
    assert!(stepped_back::<Narrow<false>>() >= 10);
    assert_eq!(stepped_back::<Narrow<true>>(), 0);
}

/// A token for `wanted`, from the earliest value of each chain that `signed` shows on its first leaf.
fn forge(signed: &[(Vec<u8>, Vec<u8>)], wanted: &[u8]) -> Option<Vec<u8>> {
    let mut forged = signed[0].1.clone();
    let (seed, at) = (*forged[4..].first_chunk().unwrap(), leaf(&forged));
    for (chain, digit) in digits::<Classical>(&seed, at, wanted).into_iter().enumerate() {
        let shown = signed.iter().map(|(message, token)| {
            let value = token[20..].as_chunks::<16>().0[chain];
            (digits::<Classical>(&seed, leaf(token), message)[chain], value)
        });
        let (earliest, value) = shown.min().filter(|(earliest, _)| *earliest <= digit)?;
        let value = walk::<Classical>(&seed, (at, chain as u16), earliest..digit, &value);
        forged[20 + 16 * chain..][..16].copy_from_slice(&value);
    }
    Some(forged)
}

#[test]
fn a_key_file_that_is_restored_allows_forgery() {
    let is_forged = |restoring: bool| {
        let (author, dir) = key(Strength::Classical);
        let (path, backup) = (dir.path().join("key"), fs::read(dir.path().join("key")).unwrap());
        let sign = |message: u8| {
            if restoring {
                fs::write(&path, &backup).unwrap();
            }
            (vec![message], author.authorize(&[message]).unwrap())
        };
        let signed = Vec::from_iter((0..24).map(sign));
        let mut wanted = (0..).map(|attempt| format!("a stranger's enclave {attempt}"));
        let forged = wanted.find_map(|it| Some((forge(&signed, it.as_bytes())?, it))).unwrap();
        HashKey::surname(forged.1.as_bytes(), &forged.0) == Some(author.id())
    };
    assert!(is_forged(true));
    assert!(!is_forged(false));
}

/// We ship no BLS scheme. This shows why the paper's is not one.
#[test]
fn the_paper_s_bls_surname_is_the_same_for_every_author() {
    use blst::min_sig::{PublicKey, SecretKey, Signature};
    use blst::{blst_fp12, blst_p1_affine, blst_p2_affine};

    let key = |seed: &[u8]| SecretKey::key_gen(&Sha256::digest(seed), &[]).unwrap();
    let one =
        SecretKey::from_bytes(&std::array::from_fn::<u8, 32, _>(|at| (at == 31).into())).unwrap();
    let sign = |key: &SecretKey| key.sign(b"an enclave", b"test", &[]);
    let pairing = |p: Signature, q: PublicKey| {
        blst_fp12::miller_loop(&blst_p2_affine::from(q), &blst_p1_affine::from(p)).final_exp()
    };
    // Whether the ratio is one. Signing with 1 gives the message's point, and its public key is Q.
    let paper = |public, token| pairing(token, one.sk_to_pk()) == pairing(sign(&one), public);
    let mended = |public, token| (public, paper(public, token));
    let [(author, token), (stranger, forged)] =
        [key(b"author"), key(b"stranger")].map(|key| (key.sk_to_pk(), sign(&key)));
    assert!(paper(author, token) && paper(stranger, forged));
    assert_ne!(mended(author, forged), mended(author, token));
}
