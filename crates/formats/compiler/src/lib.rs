//! Compiles a WASI command to machine code, and lays it out beside its runtime.

mod check;
mod layout;
mod null_calls;

use encryptor::Annex;
use engine::{Bounds, Pages};
use image::Sizes;
use wasmtime::Engine;

pub use check::Unfit;

const MAX_MODULE: usize = 512 << 20;

/// What the runtime itself may need of the stack, below the module's deepest frame.
const RUNTIME_STACK: u64 = 256 << 10;

/// A `wasm32-wasip1` command that fits in its sizes.
pub struct Command<'a> {
    wasm: &'a [u8],
    sizes: Sizes,
    /// Its name, and what goes before the host's arguments, each with a NUL after it.
    arguments: Vec<u8>,
}

/// Where a command is to run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Target {
    /// In a package, at full speed.
    Sgx2,
    /// In a package, on a CPU that cannot add pages to a running enclave.
    Sgx1,
    /// In a debug enclave, where a trap has a backtrace.
    Development,
}

impl<'a> Command<'a> {
    /// Checks `wasm`. The heap is the most for its memory, and the most for the files that it writes.
    pub fn new(
        wasm: &'a [u8],
        sizes: Sizes,
        arguments: &[impl AsRef<[u8]>],
    ) -> Result<Self, Unfit> {
        let words = || arguments.iter().map(AsRef::as_ref);
        if arguments.is_empty() || words().any(|word| word.contains(&0)) {
            return Err(Unfit::BadArguments);
        }
        check::check(wasm, sizes.heap())?;
        let arguments = words().flat_map(|word| word.iter().chain(&[0])).copied().collect();
        Ok(Self { wasm, sizes, arguments })
    }

    /// The Rust program that runs it.
    pub fn runtime(&self) -> Result<image::Program<'static>, image::Error> {
        // It brings its own heap. This one is for the standard library's few blocks.
        let sizes = Sizes::new(256 << 10, self.sizes.stack() + RUNTIME_STACK, 1)?;
        image::Program::parse(images::WASI_RUNTIME, sizes)
    }

    /// Compiles it, on every core. `files` is the number of packed files and folders.
    pub fn compile(&self, target: Target, files: usize) -> Result<Annex, Unfit> {
        let (bounds, pages) = match target {
            Target::Sgx2 => (Bounds::Guarded, Pages::OnDemand),
            Target::Sgx1 => (Bounds::Checked, Pages::AtLaunch),
            Target::Development => (Bounds::Checked, Pages::OnDemand),
        };
        let artifact = engine(bounds).and_then(|engine| match bounds {
            Bounds::Guarded => engine.precompile_module(&null_calls::guard(self.wasm)?),
            Bounds::Checked => engine.precompile_module(self.wasm),
        });
        let artifact = artifact.map_err(|why| Unfit::NotCompiled(why.root_cause().to_string()))?;
        Ok(layout::annex(self, artifact, bounds, pages, files))
    }
}

#[allow(unsafe_code)]
fn engine(bounds: Bounds) -> wasmtime::Result<Engine> {
    let mut config = engine::config(bounds);
    config.target("x86_64-fortanix-unknown-sgx")?;
    // These turn an access that is out of bounds into one at address zero, which is the host's.
    for flag in ["enable_heap_access_spectre_mitigation", "enable_table_access_spectre_mitigation"]
    {
        // SAFETY: each check stays, as a branch to a trap.
        unsafe { config.cranelift_flag_set(flag, "false") };
    }
    for feature in images::CPU_FEATURES.split(',') {
        let flags: &[&str] = match feature {
            "ssse3" => &["has_sse3", "has_ssse3"],
            "sse4.1" => &["has_sse41"],
            "avx2" => &["has_sse42", "has_avx", "has_avx2"],
            "bmi1" => &["has_bmi1"],
            "bmi2" => &["has_bmi2"],
            "fma" => &["has_fma"],
            "lzcnt" => &["has_lzcnt"],
            "popcnt" => &["has_popcnt"],
            _ => &[],
        };
        for flag in flags {
            // SAFETY: this engine runs nothing, and every enclave of this build assumes the feature.
            unsafe { config.cranelift_flag_enable(flag) };
        }
    }
    Engine::new(&config)
}
