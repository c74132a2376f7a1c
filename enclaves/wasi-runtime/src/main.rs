//! Runs the WASI command that the packer compiled into this enclave. It has no compiler.
//!
//! The enclave has one thread, and the packer's [`Plan`] says where everything lies.

mod arena;
mod embedding;
mod report;

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use engine::Plan;
use sdk::table;
use tree::Packed;
use wasi::{Function, Output, Process};
use wasmtime::{Caller, Extern, ExternType, Func, Instance, Module, Store, Val, format_err};
use zerocopy::TryFromBytes;

/// More than any function of WASI takes.
const MAX_ARGUMENTS: usize = 10;

static PACKED: LazyLock<Option<Packed>> =
    LazyLock::new(|| Packed::parse(table::entry(table::FILES).unwrap_or_default()));

struct State {
    process: Process<'static, Host>,
    memory: Option<wasmtime::Memory>,
}

/// The program's streams and its clock are the host's, and the host may lie about each.
struct Host;

fn main() {
    if let Err(error) = run() {
        report::trap(&error);
        std::process::abort()
    }
}

/// The plan, and the arguments that follow it. The allocator calls this, so it must not allocate.
fn plan() -> (Plan, &'static [u8]) {
    let plan = Plan::try_read_from_prefix(table::entry(table::PLAN).unwrap_or_default());
    plan.unwrap_or_else(|_| std::process::abort())
}

fn run() -> wasmtime::Result<()> {
    let (plan, fixed) = plan();
    let module = embedding::load(&plan)?;
    let mut args = Vec::from_iter(fixed.split(|byte| *byte == 0).map(Vec::from));
    args.pop();
    // The host's arguments come last, so that it cannot give an interpreter another script.
    args.extend(std::env::args_os().skip(1).map(OsString::into_encoded_bytes));
    let packed = PACKED.as_ref().ok_or_else(|| format_err!("its files do not parse"))?;
    let process = Process::new(Host, args, packed, plan.file_budget as usize);
    let mut store = Store::new(module.engine(), State { process, memory: None });
    let imports = imports(&mut store, &module)?;
    let instance = Instance::new(&mut store, &module, &imports)?;
    instance.get_typed_func::<(), ()>(&mut store, "_start")?.call(&mut store, ())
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
    // A status has eight bits, and a failure must not pass for a success.
    Ok(answer
        .unwrap_or_else(|wasi::Exit(status)| sdk::exit((status as u8).max((status != 0).into()))))
}

impl wasi::Host for Host {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        io::stdin().read(into)
    }

    fn write(&mut self, stream: Output, bytes: &[u8]) -> io::Result<usize> {
        let send = |out: &mut dyn Write| out.write_all(bytes).and_then(|()| out.flush());
        match stream {
            Output::Standard => send(&mut io::stdout()),
            Output::Error => send(&mut io::stderr()),
        }
        .map(|()| bytes.len())
    }

    fn now(&mut self) -> u64 {
        SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64
    }

    fn sleep(&mut self, nanoseconds: u64) {
        std::thread::sleep(Duration::from_nanos(nanoseconds));
    }
}
