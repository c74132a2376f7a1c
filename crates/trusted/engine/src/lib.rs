//! What the compiler of WASI programs and their runtime must agree on.
//!
//! A package holds its runtime, so nothing here is read by another version.

#![no_std]
#![forbid(unsafe_code)]
#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing)]

use wasmtime::{Config, WasmFeatures};
use zerocopy::{Immutable, IntoBytes, KnownLayout, TryFromBytes};

/// All that a 32-bit address reaches.
pub const RESERVATION: u64 = 1 << 32;
/// Follows the reservation. An access with a larger constant offset is checked by the code.
pub const GUARD: u64 = 32 << 20;

/// WebAssembly 2.0 and what today's toolchains add to it. There is one memory, and one thread.
pub const FEATURES: WasmFeatures = WasmFeatures::WASM2
    .union(WasmFeatures::EXTENDED_CONST)
    .union(WasmFeatures::RELAXED_SIMD)
    .union(WasmFeatures::TAIL_CALL)
    .difference(WasmFeatures::GC_TYPES);

/// What stops a stray access.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(u64)]
pub enum Bounds {
    /// The CPU, since the enclave has no page there. Any trap is then an exception, and final.
    Guarded,
    /// A comparison before each access. A trap then comes back to the runtime, with a backtrace.
    Checked,
}

/// How memory gets its pages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(u64)]
pub enum Pages {
    /// One by one as it grows, which needs SGX2. The CPU clears each.
    OnDemand,
    /// At the launch, with whatever the host put in them.
    AtLaunch,
}

/// Addresses, counted from the start of the annex.
#[derive(Clone, Copy, Debug, TryFromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Span {
    /// The first of them.
    pub offset: u64,
    /// How many there are.
    pub size: u64,
}

/// What the packer tells the runtime. It is encrypted and measured, like the code.
///
/// It starts the annex. The program's name and its first arguments follow, each with a NUL after it.
#[derive(Clone, Copy, Debug, TryFromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Plan {
    /// Wasmtime's compiled module.
    pub artifact: Span,
    /// The runtime's own heap, which holds the files that the program writes.
    pub heap: Span,
    /// The most that the module's memory can become.
    pub memory: Span,
    /// The most bytes that the program's files may add.
    pub file_budget: u64,
    /// The part of the thread's stack that the module may use.
    pub stack: u64,
    /// The length of the arguments.
    pub arguments: u64,
    /// How the module was compiled.
    pub bounds: Bounds,
    /// How `heap` and `memory` grow.
    pub pages: Pages,
}

/// The settings that a compiled module records, and that loading it compares.
pub fn config(bounds: Bounds) -> Config {
    let is_guarded = bounds == Bounds::Guarded;
    let mut config = Config::new();
    config
        .wasm_features(WasmFeatures::all(), false)
        .wasm_features(FEATURES, true)
        .signals_based_traps(is_guarded)
        .memory_reservation(if is_guarded { RESERVATION } else { 0 })
        .memory_guard_size(if is_guarded { GUARD } else { 0 })
        .memory_may_move(!is_guarded)
        .guard_before_linear_memory(false)
        .memory_init_cow(false)
        .native_unwind_info(false)
        .generate_address_map(!is_guarded)
        .debug_symbols(false);
    config
}
