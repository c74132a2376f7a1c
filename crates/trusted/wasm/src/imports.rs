//! Links WASI, and charges fuel for its calls. A function has streams and a clock, but no files.

use std::io::{self, Cursor, Read};
use std::time::SystemTime;

use protocol::function::MAX_STREAM;
use tree::Packed;
use wasi::{Exit, Function, Host, Output, Process};
use wasmi::{Caller, Error, Extern, FuncType, Linker, StoreLimits, TrapCode, Val, ValType};

use crate::INSTRUCTIONS_PER_FUEL;

/// The fuel for any call, beside one unit per byte that it moves. Reading the clock leaves the enclave.
const CALL_FUEL: u64 = 2000;

/// What a call of a module can see and change, beside its own memory.
pub struct State {
    process: Process<'static, Streams>,
    pub limits: StoreLimits,
}

/// The input and output of a call, which stay in the enclave until it ends, and its clock.
#[derive(Default)]
pub struct Streams {
    stdin: Cursor<Vec<u8>>,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
    overflowed: bool,
    /// The host may give any time, but cannot turn it back in a call.
    latest: u64,
    slept: u64,
}

impl State {
    pub fn new(args: &[String], stdin: Vec<u8>, limits: StoreLimits) -> Self {
        let args = ["function"].into_iter().chain(args.iter().map(String::as_str));
        let streams = Streams { stdin: Cursor::new(stdin), ..Streams::default() };
        let process = Process::new(streams, args.map(Vec::from).collect(), &Packed::default(), 0);
        Self { process, limits }
    }

    pub fn streams(&mut self) -> &mut Streams {
        self.process.host()
    }
}

/// Defines the import, and says whether it is one that we offer with that type.
pub fn link(linker: &mut Linker<State>, module: &str, name: &str, wanted: &FuncType) -> bool {
    let Some(function) = Function::named(name).filter(|_| module == wasi::MODULE) else {
        return false;
    };
    let kind = |letter| if letter == b'I' { ValType::I64 } else { ValType::I32 };
    let result = function.returns_errno().then_some(ValType::I32);
    let signature = FuncType::new(function.params().bytes().map(kind), result);
    let serve = move |caller: Caller<State>, params: &[Val], results: &mut [Val]| {
        results.fill(Val::I32(call(caller, function, params)?.into()));
        Ok(())
    };
    *wanted == signature && linker.func_new(module, name, signature, serve).is_ok()
}

fn call(mut caller: Caller<State>, function: Function, params: &[Val]) -> Result<u16, Error> {
    let number = |param: &Val| param.i64().or(param.i32().map(i64::from)).unwrap_or(0);
    let args: Vec<u64> = params.iter().map(|param| number(param).cast_unsigned()).collect();
    let (memory, state) = match caller.get_export("memory").and_then(Extern::into_memory) {
        Some(memory) => memory.data_and_store_mut(&mut caller),
        None if function.returns_errno() => {
            return Err(Error::new("it uses WASI but exports no memory"));
        }
        None => (&mut [][..], caller.data_mut()),
    };
    let errno = state.process.call(function, memory, &args);
    let errno = errno.map_err(|Exit(status)| Error::i32_exit(status.cast_signed()))?;
    if state.streams().overflowed {
        return Err(Error::new("it printed more than the limit of 4 MiB"));
    }
    let cost = (CALL_FUEL + state.process.take_work()) * INSTRUCTIONS_PER_FUEL;
    caller.set_fuel(caller.get_fuel()?.checked_sub(cost).ok_or(TrapCode::OutOfFuel)?)?;
    Ok(errno)
}

impl Host for Streams {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.stdin.read(into)
    }

    fn write(&mut self, stream: Output, bytes: &[u8]) -> io::Result<usize> {
        if self.stdout.len() + self.stderr.len() + bytes.len() > MAX_STREAM {
            self.overflowed = true;
            return Err(io::ErrorKind::StorageFull.into());
        }
        match stream {
            Output::Standard => self.stdout.extend_from_slice(bytes),
            Output::Error => self.stderr.extend_from_slice(bytes),
        }
        Ok(bytes.len())
    }

    fn now(&mut self) -> u64 {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
        self.latest = self.latest.max(now);
        self.latest.saturating_add(self.slept)
    }

    /// Moves the clock: a call must not hold the enclave without paying fuel.
    fn sleep(&mut self, nanoseconds: u64) {
        self.slept = self.slept.saturating_add(nanoseconds);
    }
}
