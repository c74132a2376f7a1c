//! Surnames, HASES and receipts.

use std::hint::black_box;
use std::time::Duration;

use aes::Aes128;
use aes::cipher::{BlockCipherEncrypt, KeyInit};
use anyhow::{Context, Result, ensure};
use clock::{Clock, SystemClock};
use crypto_bigint::modular::{FixedMontyForm, FixedMontyParams};
use crypto_bigint::{Odd, U256, U3072};
use disk::Access;
use documents::Published;
use encryptor::Package;
use hases::{MasterKey, Mode, SignerId};
use ml_dsa::{ExpandedSigningKey, MlDsa65};
use protocol::Bytes;
use receipt::{Expected, Receipt, Verifier};
use sha2::{Digest, Sha256};
use surname::winternitz::{self, Classical, Link, Parameters, PostQuantum, Signer, Tree};
use surname::{PKCS1_PAD, RsaKey, Surnaming};

use crate::cloud::Cloud;
use crate::harness::{Table, cpu, take_turns, wall};

/// As long as what a SIGSTRUCT signs.
const MESSAGE: [u8; 256] = [7; 256];
/// These take microseconds, and ML-DSA's time depends on its message. So a round is a mean.
const CALLS: u32 = 200;

/// The mean time of `work`, which gets the same messages of 32 bytes in every round.
fn mean<T>(mut work: impl FnMut([u8; 32]) -> Result<T>) -> impl FnMut() -> Result<Duration> {
    move || {
        let mut call = |number| work(black_box([number as u8; 32])).map(|it| drop(black_box(it)));
        Ok(cpu(|| (0..CALLS).try_for_each(&mut call))? / CALLS)
    }
}

pub fn surnames(_: &Cloud, table: &mut Table) -> Result<()> {
    let key = RsaKey::generate();
    let (token, id) = (key.authorize(&MESSAGE)?, Some(key.id()));
    let mut qvrsa = mean(|_| {
        ensure!(RsaKey::surname(&MESSAGE, black_box(&token)) == id, "the wrong name");
        Ok(())
    });
    // Each token brings its own modulus. The crate exponentiates in Montgomery form, and the
    // baseline takes only the steps that 3 needs. Two long divisions are reported beside it.
    let cubing = |cube: fn(U3072, Odd<U3072>) -> U3072| {
        let token = &token;
        mean(move |_| {
            let [n, s] =
                black_box([token.modulus, token.signature]).map(|it| U3072::from_le_slice(&it));
            let hash = U256::from_be_slice(&Sha256::digest(MESSAGE)).resize();
            let pad = cube(s, Odd::new(n).into_option().context("even")?).wrapping_sub(&hash);
            ensure!(*pad.to_be_bytes() == PKCS1_PAD, "the wrong pad");
            Ok(Sha256::digest(token.modulus))
        })
    };
    let mut montgomery = cubing(|s, n| {
        let s = FixedMontyForm::new(&s, &FixedMontyParams::new_vartime(n));
        (s.square() * s).retrieve()
    });
    let mut dividing =
        cubing(|s, n| s.square_mod_vartime(n.as_nz_ref()).mul_mod_vartime(&s, n.as_nz_ref()));
    table.compare("qvrsa", 0.5, 101, [&mut qvrsa, &mut montgomery])?;
    table.add("qvrsa-division", None, take_turns(101, [&mut qvrsa, &mut dividing])?);

    table.add("surname-hash", None, take_turns(21, [&mut hash_based::<Classical>(), &mut qvrsa])?);
    table.add(
        "surname-hash-pq",
        None,
        take_turns(21, [&mut hash_based::<PostQuantum>(), &mut qvrsa])?,
    );
    table.add(
        "surname-paper-aes",
        None,
        take_turns(21, [&mut hash_based::<PaperAes>(), &mut qvrsa])?,
    );
    Ok(())
}

fn hash_based<P: Parameters>() -> impl FnMut() -> Result<Duration> {
    let tree = Tree::<P>::new(&[1; 32]);
    let (tokens, id) =
        (Vec::from_iter((0..CALLS).map(|leaf| tree.token(leaf, &MESSAGE))), tree.id());
    mean(move |[leaf, ..]| {
        let name = winternitz::surname::<P>(&MESSAGE, &tokens[usize::from(leaf)]);
        ensure!(name.as_ref() == Some(&id), "the wrong name");
        Ok(())
    })
}

/// The paper's chains: AES, with no tweak. They are here only to show what our mend costs.
struct PaperAes;

impl Parameters for PaperAes {
    type Hash = Sha256;
    type Value = [u8; 16];

    fn step(_: &[u8; 16], _: Link, value: &[u8; 16]) -> [u8; 16] {
        static FIXED: std::sync::LazyLock<Aes128> =
            std::sync::LazyLock::new(|| Aes128::new(&[0; 16].into()));
        let mut block = (*value).into();
        FIXED.encrypt_block(&mut block);
        std::array::from_fn(|at| block[at] ^ value[at])
    }
}

pub fn hases(cloud: &Cloud, table: &mut Table) -> Result<()> {
    let signer = |mode| MasterKey::new([1; 32]).signer(mode, SignerId([2; 16]));
    let in_memory = |mode| {
        let mut signer = signer(mode);
        mean(move |message| Ok(signer.sign(&[message], |state| !black_box(state).is_empty())?))
    };
    let ed25519 = ed25519_dalek::SigningKey::from_bytes(&[3; 32]);
    let mut ed25519 = mean(|message| Ok(ed25519_dalek::Signer::sign(&ed25519, &message)));
    table.compare("la-hases", 1.0 / 8.0, 51, [&mut in_memory(Mode::La), &mut ed25519])?;

    let ml_dsa = ExpandedSigningKey::<MlDsa65>::from_seed(&[4; 32].into());
    let mut ml_dsa = mean(|message| Ok(ml_dsa.sign_deterministic(&message, &[])?));
    table.compare("pq-hases", 1.0 / 20.0, 21, [&mut in_memory(Mode::Pq), &mut ml_dsa])?;

    let (mut signer, path) = (signer(Mode::La), cloud.target.join("hases-state"));
    let store = |state: &hases::State| {
        disk::write(&path, Access::Private, |out| out.write_all(state)).is_ok()
    };
    let mut on_disk = || wall(|| Ok(signer.sign(&[[0; 32]], store)?));
    table.add("la-hases-stored", None, take_turns(201, [&mut on_disk, &mut ed25519])?);
    Ok(std::fs::remove_file(path)?)
}

/// From the bytes of a receipt that the real enclave gave, with both its ECDSA signatures.
pub fn receipt(cloud: &Cloud, table: &mut Table) -> Result<()> {
    cloud.pack("vouch")?;
    let (file, package) =
        (cloud.output("vouch", "nonce")?, std::fs::read(cloud.join("vouch.pkg"))?);
    let measurement = Bytes(Package::parse(&package)?.enclave()?.image.mrenclave());
    let verifier = Verifier::new(&Published::load(&cloud.join("manufacturer.toml"))?.manufacturer);
    let now = SystemClock.now();
    let expected = Expected { measurement, nonce: b"nonce", made: now..=now };
    let mut verify = || {
        cpu(|| {
            let (receipt, result) = Receipt::parse(&file).context("it does not parse")?;
            Ok(verifier.verify(&receipt, result, &expected)?)
        })
    };
    table.compare("receipt", 4.0, 501, [&mut verify, &mut crate::unlock::pairing])?;

    let key = receipt::SigningKey::from_seed(&[5; 32]);
    let mut generate = || cpu(|| key.slot().ok().context("no random numbers"));
    table.add("receipt-slot", None, take_turns(51, [&mut generate, &mut crate::unlock::pairing])?);
    Ok(())
}
