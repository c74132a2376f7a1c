//! The receipt enclave: signs what another enclave asks, with a one-time slot for each signature.
//!
//! One thread holds the signing key and makes slots. The others use each slot once, for a request.

#![forbid(unsafe_code)]

use std::sync::mpsc::{self, Receiver, Sender, SyncSender};
use std::sync::{Mutex, OnceLock};
use std::thread;

use protocol::enclave::WIRE;
use protocol::{Refusal, wire};
use receipts::{Digest, KEY_PURPOSE, Order, Reading, SigningKey, Slot};
use sgx_isa::Report;
use unlock::PayloadKey;
use unlock::attestation::Caller;
use unlock::message::Hello;
use zerocopy::FromBytes;

/// Slots that wait to be read, beside the one that the generator holds.
const READY: usize = 4;

/// An instance serves one key: the first that it is given.
struct Signer {
    key_hash: OnceLock<[u8; 32]>,
    generator: Sender<SigningKey>,
    slots: Mutex<Receiver<Slot>>,
}

fn main() {
    let ((generator, key), (made, slots)) = (mpsc::channel(), mpsc::sync_channel(READY));
    thread::scope(|scope| {
        let _ = thread::Builder::new().spawn_scoped(scope, move || generate(&key, &made));
        let signer = Signer { key_hash: OnceLock::new(), generator, slots: slots.into() };
        runtime::serve_within(wire::MAX_FRAME, |order| signer.sign(order));
    });
}

/// Makes slots ahead of need. It takes no input but the key, so no request can steer it.
fn generate(key: &Receiver<SigningKey>, made: &SyncSender<Slot>) {
    let Ok(key) = key.recv() else { return };
    while let Ok(slot) = key.slot() {
        // The random numbers left on the stack would let the slot be made and read again.
        runtime::wipe_thread();
        if made.send(slot).is_err() {
            return;
        }
    }
}

impl Signer {
    fn sign(&self, Order { authenticator, hello }: Order) -> Result<Vec<u8>, Refusal> {
        let hello = Hello::ref_from_bytes(&hello).map_err(|_| Refusal::Malformed)?;
        let caller =
            Caller::verify(hello, &sdk::link::RECEIPT_REQUEST).map_err(|_| Refusal::Unattested)?;
        let measurement = receipts::measurement(caller.report()).ok_or(Refusal::Policy)?;
        // Every time, so that an instance which is kept alive signs nothing once its key is erased.
        self.bind_to_key(&runtime::unlock(
            authenticator,
            KEY_PURPOSE,
            Report::for_self().mrsigner,
        )?)?;

        let slot =
            self.slots.lock().ok().and_then(|slots| slots.recv().ok()).ok_or(Refusal::Cpu)?;
        let signature = slot.read(&Digest::pick(caller.purpose(), &measurement.0)).sum();
        Ok(WIRE.encode(&Reading { measurement, signature }))
    }

    /// Hands the first key to the generator, and refuses any other key after it.
    fn bind_to_key(&self, seed: &PayloadKey) -> Result<(), Refusal> {
        let hash = unlock::hash("bellerophon held receipt key", &[seed.expose()]);
        let held = self.key_hash.get_or_init(|| {
            let _ = self.generator.send(SigningKey::from_seed(seed.expose()));
            hash
        });
        (*held == hash).then_some(()).ok_or(Refusal::Malformed)
    }
}
