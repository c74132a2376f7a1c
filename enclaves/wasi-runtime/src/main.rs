//! Runs the WASI command that the packer compiled into this enclave. It has no compiler.
//!
//! The enclave has one thread, and the packer's plan says where everything lies.

mod arena;
mod embedding;
mod host;
mod report;

use std::ffi::OsString;
use std::sync::LazyLock;

use sdk::table;
use tree::{Packed, Tree};
use wasi::{Function, Process};
use wasmtime::{Caller, Extern, ExternType, Func, Instance, Module, Store, Val, format_err};

use host::Host;

/// More than any function of WASI takes.
const MAX_ARGUMENTS: usize = 10;

static PACKED: LazyLock<Option<Packed>> =
    LazyLock::new(|| Packed::parse(table::entry(table::FILES).unwrap_or_default()));

struct State {
    process: Process<'static, Host>,
    memory: Option<wasmtime::Memory>,
}

fn main() {
    if let Err(error) = run() {
        report::trap(&error);
        std::process::abort()
    }
}

fn run() -> wasmtime::Result<()> {
    let (plan, fixed) = arena::plan();
    let module = embedding::load(&plan)?;
    let mut args = Vec::from_iter(fixed.split(|byte| *byte == 0).map(Vec::from));
    args.pop();
    // The host's arguments come last, so that it cannot give an interpreter another script.
    args.extend(std::env::args_os().skip(1).map(OsString::into_encoded_bytes));
    let packed = PACKED.as_ref().ok_or_else(|| format_err!("its files do not parse"))?;
    let mut tree = Tree::new(packed, plan.file_budget as usize);
    // The host has been told why.
    let host = Host::mount(&mut tree).unwrap_or_else(|_| std::process::abort());
    let process = Process::with_tree(host, args, packed, tree);
    let mut store = Store::new(module.engine(), State { process, memory: None });
    let imports = imports(&mut store, &module)?;
    let instance = Instance::new(&mut store, &module, &imports)?;
    instance.get_typed_func::<(), ()>(&mut store, "_start")?.call(&mut store, ())?;
    store.data_mut().process.commit();
    Ok(())
}

/// The packer has checked each import's name and type.
fn imports(store: &mut Store<State>, module: &Module) -> wasmtime::Result<Vec<Extern>> {
    let define = |import: wasmtime::ImportType| match (import.ty(), Function::named(import.name()))
    {
        (ExternType::Func(kind), Some(function)) => {
            let serve = move |caller: Caller<State>, params: &[Val], results: &mut [Val]| {
                call(caller, function, params).map(|errno| results.fill(Val::I32(errno.into())))
            };
            Ok(Func::new(&mut *store, kind, serve).into())
        }
        _ => Err(format_err!("it imports what WASI lacks")),
    };
    module.imports().map(define).collect()
}

fn call(mut caller: Caller<State>, function: Function, params: &[Val]) -> wasmtime::Result<u16> {
    let mut args = [0; MAX_ARGUMENTS];
    for (arg, param) in args.iter_mut().zip(params) {
        *arg = match *param {
            Val::I32(number) => number.cast_unsigned().into(),
            Val::I64(number) => number.cast_unsigned(),
            _ => 0,
        };
    }
    if caller.data().memory.is_none() {
        caller.data_mut().memory = caller.get_export("memory").and_then(Extern::into_memory);
    }
    let (memory, State { process, .. }) = match caller.data().memory {
        Some(memory) => memory.data_and_store_mut(&mut caller),
        None => (&mut [][..], caller.data_mut()),
    };
    let answer = process.call(function, memory, args.get(..params.len()).unwrap_or_default());
    if process.ran_out_of_space() {
        report::files_are_full();
    }
    Ok(answer.unwrap_or_else(|wasi::Exit(status)| {
        process.commit();
        // A status has eight bits, and a failure must not pass for a success.
        sdk::exit((status as u8).max((status != 0).into()))
    }))
}
