//! The stub and the decryption enclave, under a host that does not keep to the steps.

use std::sync::{Arc, Barrier};
use std::thread;

use failure::{Coded, Kind};
use image::{Claims, SigningKey};
use launch::request::{Introduce, Unlock};
use launch::steps::{self, Stub};
use launch::{Client, Error, Refusal};
use platform::{Enclave, Fault};
use sgx_isa::AttributesFlags;
use unlock::entry::{Mailbox, Status, Step};
use unlock::message::{Hello, Peer, Reply, request_digest};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use crate::support::*;

struct Stage {
    sandbox: Sandbox,
    package: Forgery,
}

impl Stage {
    fn new() -> Self {
        let sandbox = Sandbox::up("");
        Self { package: Forgery::new(&sandbox), sandbox }
    }

    /// One for each version of local attestation.
    fn both() -> [Self; 2] {
        let mut first = Self::new();
        first.package = Forgery::with(&first.sandbox, None);
        [first, Self::new()]
    }

    fn load(&self) -> Enclave {
        steps::load(&*self.sandbox.host("machine-1").cpu().unwrap(), &self.package.signed).unwrap()
    }

    fn daemon(&self) -> Client {
        self.sandbox.host("machine-1").connect().unwrap()
    }

    fn greeted(&self) -> (Enclave, Hello) {
        let peer = Peer::read_from_bytes(&self.daemon().ask(Introduce).unwrap()).unwrap();
        let enclave = self.load();
        let hello = Stub(&enclave).greet(peer, &self.package.authenticator).unwrap();
        (enclave, hello)
    }

    fn reply(&self, hello: &[u8]) -> launch::Result<Reply> {
        let unlock =
            Unlock { authenticator: self.package.authenticator.clone(), hello: hello.into() };
        self.daemon().ask(unlock).map(|reply| Reply::read_from_bytes(&reply).unwrap())
    }
}

#[track_caller]
fn refusal<T>(outcome: launch::Result<T>) -> Error {
    let error = outcome.err().expect("it must be refused");
    assert_eq!(error.code().kind(), Kind::Refused, "{error}");
    error
}

#[track_caller]
fn assert_refused<T>(outcome: launch::Result<T>, expected: Status) {
    let error = refusal(outcome);
    assert!(matches!(error, Error::StubRefused(Some(status)) if status == expected), "{error:?}");
}

#[track_caller]
fn assert_unattested(outcome: launch::Result<Reply>) {
    let error = refusal(outcome);
    assert!(matches!(error, Error::Refused(Refusal::Unattested, _)), "{error:?}");
}

fn gate_is_closed(enclave: Enclave) -> bool {
    let console = Arc::new(Console::default());
    let outcome = steps::run(enclave, &[b"hello"], console.clone());
    assert_eq!(console.printed(), if outcome.is_ok() { Sandbox::GREETING } else { "" }.as_bytes());
    matches!(outcome, Err(Error::ProgramBroken))
}

#[test]
fn the_stub_refuses_a_fake_decryption_enclave_even_with_the_right_key() {
    for stage in Stage::both() {
        let cpu = stage.sandbox.host("machine-1").cpu().unwrap();
        let offer = |key: &SigningKey, product: u16, flags: AttributesFlags| {
            let mut claims = Claims { product, ..Claims::default() };
            claims.attributes.flags |= flags;
            let (fake, enclave) = (probe(key, claims), stage.load());
            let Forgery { authenticator, key, .. } = &stage.package;
            let hello =
                Stub(&enclave).greet(Peer::signed_by(&fake.sigstruct), authenticator).unwrap();
            let input = [key.expose(), &request_digest(authenticator), hello.as_bytes()].concat();
            Stub(&enclave).decrypt(
                &Reply::read_from_bytes(&run_plain(&*cpu, &fake, "impersonate", &input).1).unwrap(),
            )
        };
        let (manufacturer, plain) = (stage.sandbox.manufacturer_key(), AttributesFlags::empty());
        assert!(offer(&manufacturer, protocol::PRODUCT, plain).is_ok());
        assert_refused(offer(&STRANGER, protocol::PRODUCT, plain), Status::BadPeer);
        assert_refused(offer(&manufacturer, protocol::PRODUCT + 1, plain), Status::BadPeer);
        assert_refused(
            offer(&manufacturer, protocol::PRODUCT, AttributesFlags::DEBUG),
            Status::BadPeer,
        );
    }
}

#[test]
fn every_byte_of_a_hello_is_bound_and_so_is_its_request() {
    for mut stage in Stage::both() {
        let (_, hello) = stage.greeted();
        assert!(stage.reply(hello.as_bytes()).is_ok());
        for at in 0..size_of::<Hello>() {
            let mut changed = hello.as_bytes().to_vec();
            changed[at] ^= 1;
            assert_unattested(stage.reply(&changed));
        }
        let other_version = Hello { version: 3 - hello.version, ..hello };
        refusal(stage.reply(other_version.as_bytes()));
        stage.package.reseal(&stage.sandbox);
        assert_unattested(stage.reply(hello.as_bytes()));
    }
}

#[test]
fn a_changed_or_replayed_reply_is_refused_for_good() {
    for stage in Stage::both() {
        let earlier = stage.reply(stage.greeted().1.as_bytes()).unwrap();
        assert_refused(Stub(&stage.greeted().0).decrypt(&earlier), Status::BadPeer);
        for at in (0..size_of::<Reply>()).step_by(13) {
            let (enclave, hello) = stage.greeted();
            let mut reply = stage.reply(hello.as_bytes()).unwrap();
            reply.as_mut_bytes()[at] ^= 1;
            assert_refused(Stub(&enclave).decrypt(&reply), Status::BadPeer);
            reply.as_mut_bytes()[at] ^= 1;
            assert_refused(Stub(&enclave).decrypt(&reply), Status::OutOfOrder);
        }
    }
}

/// The fake has the right key and all of the manufacturer's identity, but only in its report's body.
#[test]
fn a_report_with_no_mac_cannot_claim_another_author() {
    let stage = Stage::new();
    let claims = Claims { product: protocol::PRODUCT, ..Claims::default() };
    let (fake, enclave) = (probe(&STRANGER, claims), stage.load());
    let Forgery { authenticator, key, .. } = &stage.package;
    let hello = Stub(&enclave).greet(Peer::signed_by(&fake.sigstruct), authenticator).unwrap();
    let input = [key.expose(), &request_digest(authenticator), hello.as_bytes()].concat();
    let cpu = stage.sandbox.host("machine-1").cpu().unwrap();
    let mut reply =
        Reply::read_from_bytes(&run_plain(&*cpu, &fake, "impersonate", &input).1).unwrap();
    reply.report[128..160].copy_from_slice(&stage.sandbox.manufacturer().mrsigner.0);
    assert_refused(Stub(&enclave).decrypt(&reply), Status::BadPeer);
}

#[test]
fn the_gate_opens_only_after_every_step_and_every_page() {
    let stage = Stage::new();
    let decrypted = || {
        let (enclave, hello) = stage.greeted();
        let ranges = Stub(&enclave).decrypt(&stage.reply(hello.as_bytes()).unwrap()).unwrap();
        (enclave, ranges)
    };
    assert!(gate_is_closed(stage.load()));
    assert!(gate_is_closed(decrypted().0));

    // Pages with their final permissions, but still encrypted.
    let (skipping, _) = stage.greeted();
    Stub(&skipping).restrict(&decrypted().1).unwrap();
    assert_refused(Stub(&skipping).open(), Status::OutOfOrder);
    assert!(gate_is_closed(skipping));

    let checked = decrypted().1.iter().filter(|range| range.final_flags != 0).count();
    assert_eq!(checked, 2, "constants and code");
    // The first, the middle and the last page of each range, alone.
    for (withheld, halves) in (0..checked).flat_map(|range| [0, 1, 2].map(|at| (range, at))) {
        let (enclave, ranges) = decrypted();
        let mut partial: Vec<_> = ranges.into_iter().filter(|it| it.final_flags != 0).collect();
        let mut after = partial[withheld];
        let before = (after.size.get() / 4096 - 1) * halves / 2 * 4096;
        after.offset += before + 4096;
        after.size -= before + 4096;
        partial[withheld].size = before.into();
        partial.push(after);
        partial.retain(|range| range.size != 0);
        Stub(&enclave).restrict(&partial).unwrap();
        assert_refused(Stub(&enclave).open(), Status::BadPermissions);
        Stub(&enclave).restrict(&ranges).unwrap();
        assert_refused(Stub(&enclave).open(), Status::OutOfOrder);
        assert!(gate_is_closed(enclave));
    }

    let (enclave, ranges) = decrypted();
    Stub(&enclave).restrict(&ranges).unwrap();
    Stub(&enclave).open().unwrap();
    assert!(!gate_is_closed(enclave));
}

#[test]
#[allow(unsafe_code)]
fn the_mailbox_must_be_aligned_and_outside_the_enclave() {
    let stage = Stage::new();
    let mut buffer = [0u64; 100];
    let outside = buffer.as_mut_ptr() as u64;
    let size = stage.package.signed.image.size();
    let greet = |address: &dyn Fn(u64) -> u64| {
        let enclave = stage.load();
        let registers = [Step::Greet as u64, address(enclave.base()), 1, 1, 1];
        // SAFETY: the stub either refuses the address, or writes to `buffer`.
        unsafe { enclave.enter(*enclave.threads().last().unwrap(), registers) }.unwrap()
    };
    let left_with = |status: Status| [0, status as u64, 0, 0, 0];
    assert_eq!(greet(&|_| outside), left_with(Status::Done));
    let bad: [&dyn Fn(u64) -> u64; _] = [
        &|_| outside + 4,
        &|base| base,
        &|base| base - size_of::<Mailbox>() as u64 + 8,
        &|base| base + size - 8,
        &|_| u64::MAX - 7,
    ];
    for address in bad {
        assert_eq!(greet(address), left_with(Status::BadMailbox));
    }
}

#[test]
fn a_step_out_of_turn_or_taken_twice_is_final_on_any_thread() {
    let stage = Stage::new();
    let elsewhere = |work: &(dyn Fn() + Sync)| thread::scope(|scope| drop(scope.spawn(work)));
    for (done, wrong) in (0..=3).flat_map(|done| (0..=4).map(move |wrong| (done, wrong))) {
        let (enclave, hello) =
            if done == 0 { (stage.load(), Hello::new_zeroed()) } else { stage.greeted() };
        if done > 1 {
            let reply = stage.reply(hello.as_bytes()).unwrap();
            elsewhere(&|| {
                Stub(&enclave).restrict(&Stub(&enclave).decrypt(&reply).unwrap()).unwrap()
            });
        }
        if done > 2 {
            elsewhere(&|| Stub(&enclave).open().unwrap());
        }
        if wrong == done + 1 && done < 3 {
            continue;
        }
        for step in [wrong, done + 1] {
            elsewhere(&|| {
                let mut mailbox = [7; 80];
                assert_eq!(enclave.exchange(step, &mut mailbox), Ok(Status::OutOfOrder as u64));
                assert_eq!(mailbox, [7; 80]);
            });
        }
        assert_eq!(gate_is_closed(enclave), done < 3);
    }
}

#[test]
fn of_threads_that_enter_at_once_one_takes_the_step() {
    let stage = Stage::new();
    let (enclave, start) = (stage.load(), Barrier::new(8));
    let greet = || {
        start.wait();
        enclave.exchange(Step::Greet as u64, &mut [0; 80])
    };
    let mut outcomes = thread::scope(|scope| {
        [(); 8].map(|()| scope.spawn(greet)).map(|it| it.join().unwrap()).to_vec()
    });
    outcomes.retain(|it| ![Err(Fault::Entry), Ok(Status::OutOfOrder as u64)].contains(it));
    assert_eq!(outcomes, [Ok(Status::Done as u64)]);
}

#[test]
#[allow(unsafe_code)]
fn no_thread_of_the_program_reaches_the_stub_or_passes_the_gate() {
    let stage = Stage::new();
    let (enclave, _) = stage.greeted();
    let (_, program) = enclave.threads().split_last().unwrap();
    for (tcs, step) in program.iter().flat_map(|tcs| [0, 1, 2, 3].map(|step| (*tcs, step))) {
        // SAFETY: the only pointer is into the enclave.
        let left = unsafe { enclave.enter(tcs, [step, enclave.base(), 0, 0, 0]) };
        assert_eq!(left, Ok([0, Status::Closed as u64, 0, 0, 0]));
    }
}
