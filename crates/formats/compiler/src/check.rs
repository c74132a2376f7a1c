//! Tells a WASI command from the other things that are WebAssembly.

use wasmparser::types::{EntityType, TypesRef};
use wasmparser::{FuncType, Parser, ValType, Validator, WasmFeatures};

use crate::MAX_MODULE;

/// What a file is instead of a command that can run, and the way forward.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each variant's sentence says what it is")]
pub enum Unfit {
    #[error("it is larger than the limit of 512 MiB; strip its debug information")]
    TooLarge,
    #[error("it is a WebAssembly component, for WASI 0.2 or later; build it for wasm32-wasip1")]
    Component,
    #[error("it is not valid WebAssembly: {0}; build or copy it again")]
    Invalid(String),
    #[error(
        "it uses threads, and a WASI program has one; build it for wasm32-wasip1 without them, \
         or as a Rust program for SGX, which has threads"
    )]
    Threads,
    #[error("it has a 64-bit memory; build it for wasm32-wasip1")]
    Memory64,
    #[error(
        "it imports {0:?}, which is not WASI preview 1; build it for wasm32-wasip1, and link all else into it"
    )]
    ForeignImport(String),
    #[error(
        "it is a library and not a command, since it exports no `_start` without parameters; \
         give it a `main`, or pack it as a function"
    )]
    NotACommand,
    #[error("it uses WASI but exports no \"memory\"; link it with --export-memory")]
    HiddenMemory,
    #[error("its memory starts at {0} KiB, which is more than its heap")]
    HeapTooSmall(u64),
    #[error("its arguments must start with its name, and have no NUL")]
    BadArguments,
    #[error("it needs what a WASI program here cannot have: {0}; build it without that")]
    NotCompiled(String),
}

pub fn check(wasm: &[u8], heap: u64) -> Result<(), Unfit> {
    if wasm.len() > MAX_MODULE {
        return Err(Unfit::TooLarge);
    }
    if Parser::is_component(wasm) {
        return Err(Unfit::Component);
    }
    // With every feature, so that what the module is can be said. The compiler allows fewer.
    let types = Validator::new_with_features(WasmFeatures::all()).validate_all(wasm);
    let types = types.map_err(|why| Unfit::Invalid(why.to_string()))?;
    let types = types.as_ref();
    check_memories(types, heap)?;

    let mut uses_memory = false;
    for (module, name, kind) in types.core_imports().into_iter().flatten() {
        let offered = wasi::Function::named(name).filter(|_| module == wasi::MODULE);
        if offered.is_none_or(|offered| function(&types, kind) != Some(&signature(offered))) {
            return Err(Unfit::ForeignImport(format!("{module}.{name}")));
        }
        uses_memory |= !["proc_exit", "sched_yield"].contains(&name);
    }
    let export = |wanted| types.core_exports()?.find(|(name, _)| *name == wanted).map(|it| it.1);
    if export("_start").and_then(|kind| function(&types, kind)) != Some(&FuncType::new([], [])) {
        return Err(Unfit::NotACommand);
    }
    if uses_memory && !matches!(export("memory"), Some(EntityType::Memory(_))) {
        return Err(Unfit::HiddenMemory);
    }
    Ok(())
}

fn check_memories(types: TypesRef, heap: u64) -> Result<(), Unfit> {
    (0..types.memory_count()).map(|index| types.memory_at(index)).try_for_each(
        |memory| match memory {
            _ if memory.shared => Err(Unfit::Threads),
            _ if memory.memory64 => Err(Unfit::Memory64),
            _ if memory.initial << 16 > heap => Err(Unfit::HeapTooSmall(memory.initial << 6)),
            _ => Ok(()),
        },
    )
}

fn function<'a>(types: &'a TypesRef, kind: EntityType) -> Option<&'a FuncType> {
    let EntityType::Func(id) = kind else { return None };
    Some(types[id].unwrap_func())
}

fn signature(function: wasi::Function) -> FuncType {
    let kind = |letter| if letter == b'I' { ValType::I64 } else { ValType::I32 };
    let errno = function.returns_errno().then_some(ValType::I32);
    FuncType::new(function.params().bytes().map(kind), errno)
}
