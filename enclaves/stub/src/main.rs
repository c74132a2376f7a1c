//! The stub: the only code of a package that is in clear.
//!
//! It gets the payload key (κ) from the decryption enclave, decrypts the program in place, checks
//! it and its page permissions, and opens the gate through which the program's threads enter.
//! The program's pages are not measured, so nothing but that check may read them.
//! `unlock::entry` has the steps, and what the host may lie about in each.

#![no_std]
#![no_main]
#![allow(unsafe_code)]

mod boundary;

use core::mem::offset_of;
use core::sync::atomic::{AtomicU64, Ordering};

use unlock::attestation::Asker;
use unlock::commitment::{Commitment, Digests};
use unlock::entry::{Mailbox, Status, Step};
use unlock::message::Reply;
use unlock::table::{STACK_SIZE, Table};
use zeroize::Zeroize;

use boundary::{HostBuffer, have_flags};

core::arch::global_asm!(
    include_str!("entry.s"),
    enter = sym enter,
    gate_target = sym GATE_TARGET,
    closed = const Status::Closed as u64,
    stack_size = const STACK_SIZE,
    saved_registers = const unlock::SSA_REGISTER_BYTES,
    table_size = const size_of::<Table>(),
    commitment_size = const size_of::<Commitment>(),
    stub_offset = const offset_of!(Table, stub_offset),
    stack_top = const offset_of!(Table, stack_top),
    relocations = const offset_of!(Table, relocations),
    relocation_count = const offset_of!(Table, relocation_count),
);

unsafe extern "C" {
    safe static TABLE: Table;
    safe static COMMITMENT: Commitment;
    /// The version of local attestation. It is measured, so the host cannot lower it.
    safe static ATTESTATION: u8;
}

/// This much is hashed while it is still in the cache.
const CACHED: usize = 64 << 10;

/// Where the gate sends the program's threads. While it is zero, the gate is closed.
static GATE_TARGET: AtomicU64 = AtomicU64::new(0);
static mut STATE: State = State { next: Some(Step::Greet), asker: None };

struct State {
    /// `None` after the last step, and after any failure.
    next: Option<Step>,
    asker: Option<Asker>,
}

/// The host chooses `step` and `mailbox`. `entry.s` works `base` out from its own address.
extern "C" fn enter(step: u64, mailbox: u64, base: u64) -> Status {
    let state = &raw mut STATE;
    // SAFETY: only this function uses the state, and it never runs twice at once.
    let state = unsafe { &mut *state };
    let outcome = state.step(step, mailbox, base);
    if state.next != Some(Step::Decrypt) {
        state.asker.zeroize();
    }
    outcome.err().unwrap_or(Status::Done)
}

impl State {
    fn step(&mut self, asked: u64, mailbox: u64, base: u64) -> Result<(), Status> {
        let step =
            self.next.take().filter(|next| *next as u64 == asked).ok_or(Status::OutOfOrder)?;
        let host =
            HostBuffer::new(mailbox, base, TABLE.enclave_size.get()).ok_or(Status::BadMailbox)?;
        match step {
            Step::Greet => {
                let greeting =
                    Asker::in_version(ATTESTATION, &host.read().message(), TABLE.purpose());
                let (asker, hello) = greeting.map_err(|_| Status::BadPeer)?;
                host.write(&Mailbox::new(&hello));
                (self.asker, self.next) = (Some(asker), Some(Step::Decrypt));
            }
            Step::Decrypt => {
                decrypt(
                    self.asker.as_ref().ok_or(Status::OutOfOrder)?,
                    &host.read().message(),
                    base,
                )?;
                host.write(&Mailbox::new(&TABLE.ranges));
                self.next = Some(Step::Open);
            }
            Step::Open => {
                check_permissions(base)?;
                GATE_TARGET.store(base + TABLE.program_entry.get(), Ordering::Release);
            }
        }
        Ok(())
    }
}

fn decrypt(asker: &Asker, reply: &Reply, base: u64) -> Result<(), Status> {
    let key = asker.finish(reply, &TABLE.trust).map_err(|_| Status::BadPeer)?;
    let mut digests = Digests::default();
    for (range, digest) in TABLE.ranges.iter().zip(&mut digests).filter(|(it, _)| it.size != 0) {
        let start = (base + range.offset.get()) as *mut u8;
        // SAFETY: the measured table names the program's pages, and no thread has reached them.
        let pages = unsafe { core::slice::from_raw_parts_mut(start, range.size.get() as usize) };
        let (mut cipher, mut hash) = (range.cipher(&key), blake3::Hasher::new());
        for piece in pages.chunks_mut(CACHED) {
            cipher(piece);
            hash.update(piece);
        }
        *digest = hash.finalize().into();
    }
    COMMITMENT.holds(&key, &digests).then_some(()).ok_or(Status::BadKey)
}

fn check_permissions(base: u64) -> Result<(), Status> {
    for range in TABLE.ranges.iter().filter(|range| range.final_flags != 0) {
        let start = base + range.offset.get();
        if !have_flags(start..start + range.size.get(), range.final_flags.get()) {
            return Err(Status::BadPermissions);
        }
    }
    Ok(())
}

/// An exception uses up the thread's one SSA frame, so the stub cannot be entered again.
#[panic_handler]
fn trap(_: &core::panic::PanicInfo) -> ! {
    // SAFETY: the instruction only raises #UD.
    unsafe { core::arch::asm!("ud2", options(noreturn)) }
}

/// The prebuilt `core` names this, though nothing here unwinds.
#[unsafe(no_mangle)]
extern "C" fn rust_eh_personality() {}
