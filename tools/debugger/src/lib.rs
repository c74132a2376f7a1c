//! Runs a program in a debug enclave on the emulated CPU, and says where and why it failed.

#![forbid(unsafe_code)]

mod symbols;
mod unwind;
mod watcher;
mod world;

use std::sync::Arc;

use image::{Claims, Elf, Image, SigningKey};
use platform::Enclave;
use platform::emulator::{Emulator, Fuses};
use platform::runner::{self, Exit};
use sgx_isa::AttributesFlags;

use watcher::Watcher;
use world::Workshop;

/// The standard library calls this for somewhere to write a panic's message.
const MESSAGE_HOOK: &str = "take_debug_panic_buf_ptr";
const INT3: u8 = 0xcc;

/// A program in clear, and the files that name its code.
pub struct Subject {
    /// What is loaded.
    pub image: Image<'static>,
    /// The ELF that the image was made from.
    pub elf: Vec<u8>,
    /// The WebAssembly that it runs, if the ELF is a runtime.
    pub module: Option<Vec<u8>>,
    /// Its volumes and state.
    pub services: launch::Services,
}

/// What the debugger has to say, as it happens.
pub enum Event {
    /// A panic, a trap or a fault, with its backtrace.
    Report(String),
    /// The program wanted more of something than it has.
    Lacks(Resource),
}

/// What a program is given a fixed amount of.
#[allow(missing_docs)]
pub enum Resource {
    Heap,
    Stack,
    Threads,
    RoomForFiles,
}

/// How the program ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    /// With this status.
    Status(u8),
    /// With an abort, a trap or a fault.
    Stopped,
}

/// Why a program could not be started.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each variant's sentence says what it is")]
pub enum Error {
    #[error("it has been stripped of its symbols; name its crate's folder instead")]
    Stripped,
    #[error(transparent)]
    Image(#[from] image::Error),
    #[error(transparent)]
    Cpu(#[from] platform::Error),
}

/// A CPU that no manufacturer knows, and a key of nobody's.
pub struct Debugger {
    key: SigningKey,
    tell: fn(Event),
}

impl Debugger {
    /// One that passes each event to `tell`.
    pub fn new(tell: fn(Event)) -> Self {
        Self { key: SigningKey::generate(), tell }
    }

    /// Runs `subject` to its end, on this process's streams. `args` starts with its name.
    pub fn run(&self, subject: Subject, args: &[&[u8]]) -> Result<Ending, Error> {
        let Subject { image, elf, module, services } = subject;
        let file = Elf::parse(&elf)?;
        let hook = file.symbol(MESSAGE_HOOK).map_err(|_| Error::Stripped)?.start;
        let image = patch(image, [(file.symbol("DEBUG")?.start, 1), (hook, INT3)])?;
        let mut claims = Claims::default();
        claims.attributes.flags |= AttributesFlags::DEBUG;

        let watcher = Arc::new(Watcher::new(elf, hook, image.threads().collect(), self.tell));
        let cpu = Emulator::new(Fuses::generate([0; 16])).with_debugger(watcher.clone());
        let enclave = Enclave::load(&cpu, &self.key.sign(image, claims))?;
        let threads = enclave.threads().len();
        let module = module.unwrap_or_default().into();
        let world = Arc::new(Workshop { module, services: services.into(), tell: self.tell });
        Ok(match runner::run(enclave, threads, args, world) {
            Exit::Success => Ending::Status(0),
            _ => watcher.status().map_or(Ending::Stopped, Ending::Status),
        })
    }
}

fn patch(image: Image<'static>, bytes: [(u64, u8); 2]) -> Result<Image<'static>, image::Error> {
    let mut regions = image.into_regions();
    for (offset, byte) in bytes {
        let place = regions.iter_mut().find_map(|region| {
            let within = offset.checked_sub(region.offset)?;
            region.measured_mut()?.get_mut(within as usize)
        });
        *place.ok_or(image::Error::Damaged("a symbol lies outside its segments"))? = byte;
    }
    Image::new(regions)
}
