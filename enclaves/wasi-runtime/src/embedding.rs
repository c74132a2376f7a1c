//! What Wasmtime needs of a platform: a place for code, a linear memory, and a few symbols.

#![allow(unsafe_code)]

use std::ptr::{self, NonNull, null_mut};
use std::sync::atomic::{AtomicPtr, Ordering};
use std::sync::{Arc, Mutex};

use engine::Plan;
use wasmtime::{CustomCodeMemory, Engine, LinearMemory, MemoryCreator, MemoryType, Module};
use wasmtime::{Result, format_err};

use crate::arena::{self, Arena};
use crate::report;

std::arch::global_asm!(include_str!("bulk.s"));

static LOCALS: [AtomicPtr<u8>; 2] = [const { AtomicPtr::new(null_mut()) }; 2];

/// The code is executable already.
struct InPlace;

/// The one memory, until the module takes it.
struct Unclaimed(Mutex<Option<Memory>>);

struct Memory(Arena);

/// The module, read where it lies. This is called once.
pub fn load(plan: &Plan) -> Result<Module> {
    let mut config = engine::config(plan.bounds);
    // SAFETY: no other code makes an arena of this span.
    let memory = Memory(unsafe { Arena::new(plan.memory, plan.pages) });
    config
        .max_wasm_stack(plan.stack as usize)
        // Unused, but it may not be the smaller.
        .async_stack_size(plan.stack as usize)
        .with_custom_code_memory(Some(Arc::new(InPlace)))
        .with_host_memory(Arc::new(Unclaimed(Mutex::new(Some(memory)))));
    // SAFETY: CPUID faults in an enclave. The compiler used only features that this code uses too.
    unsafe { config.detect_host_feature(|_| Some(true)) };
    let start = ptr::with_exposed_provenance_mut(arena::address(plan.artifact));
    let artifact = NonNull::new(ptr::slice_from_raw_parts_mut(start, plan.artifact.size as usize));
    let artifact = artifact.ok_or_else(|| format_err!("it has no module"))?;
    // SAFETY: the packer compiled these bytes, the stub has authenticated them, and nothing writes to them.
    unsafe { Module::deserialize_raw(&Engine::new(&config)?, artifact) }
}

impl CustomCodeMemory for InPlace {
    fn required_alignment(&self) -> usize {
        1
    }

    fn publish_executable(&self, _: *const u8, _: usize) -> Result<()> {
        Ok(())
    }

    fn unpublish_executable(&self, _: *const u8, _: usize) -> Result<()> {
        Ok(())
    }
}

// SAFETY: the memory starts as zeros and never moves. For guarded code, the packer has left the
// rest of the reservation and its guard inside the enclave, with no pages.
unsafe impl MemoryCreator for Unclaimed {
    fn new_memory(
        &self,
        _: MemoryType,
        minimum: usize,
        _: Option<usize>,
        _: Option<usize>,
        _: usize,
    ) -> Result<Box<dyn LinearMemory>, String> {
        let memory = self.0.lock().ok().and_then(|mut memory| memory.take());
        let mut memory = memory.ok_or("it has a second memory")?;
        memory.grow_to(minimum).map_err(|why| why.to_string())?;
        Ok(Box::new(memory))
    }
}

// SAFETY: the packer gives this program one thread.
unsafe impl Sync for Memory {}

// SAFETY: as for `Unclaimed`.
unsafe impl LinearMemory for Memory {
    fn byte_size(&self) -> usize {
        self.0.used()
    }

    fn byte_capacity(&self) -> usize {
        self.0.capacity()
    }

    fn grow_to(&mut self, size: usize) -> Result<()> {
        self.0.grow(size.saturating_sub(self.0.used())).map(drop).ok_or_else(|| {
            report::memory_is_full();
            format_err!("its memory is full")
        })
    }

    fn as_ptr(&self) -> *mut u8 {
        self.0.start()
    }
}

#[unsafe(no_mangle)]
extern "C" fn wasmtime_tls_get(slot: usize) -> *mut u8 {
    LOCALS.get(slot).map_or(null_mut(), |local| local.load(Ordering::Relaxed))
}

#[unsafe(no_mangle)]
extern "C" fn wasmtime_tls_set(slot: usize, value: *mut u8) {
    LOCALS.get(slot).inspect(|local| local.store(value, Ordering::Relaxed));
}

/// The thread has one SSA frame, so an exception ends the program, and no handler could run.
#[unsafe(no_mangle)]
extern "C" fn wasmtime_init_traps(_handler: usize) -> i32 {
    0
}
