extern crate std;

mod flaws;
mod refusals;

use std::vec::Vec;

use crate::*;

const MODES: [Mode; 3] = [Mode::Pq, Mode::La, Mode::Hybrid];
const ID: SignerId = SignerId([1; 16]);

fn master() -> MasterKey {
    MasterKey::new([7; 32])
}

fn sign(signer: &mut Signer, batch: &[&str]) -> Vec<u8> {
    signer.sign(batch, |_| true).unwrap().to_vec()
}

fn verifier(mode: Mode, id: SignerId) -> Verifier {
    Verifier::new(Oracle::new(&master()).key(), mode, id, 0)
}

/// With an honest oracle.
fn check(verifier: &mut Verifier, batch: &[&str], signature: &[u8]) -> Result<u64, Error> {
    let reply = Oracle::new(&master()).reply(&verifier.request(signature)?)?;
    verifier.verify(batch, signature, &reply)
}

fn verdict(mode: Mode, batch: &[&str], signature: &[u8]) -> Result<u64, Error> {
    check(&mut verifier(mode, ID), batch, signature)
}
