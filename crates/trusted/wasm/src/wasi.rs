//! WASI preview 1, with arguments, standard streams, random bytes and the host's clock.
//!
//! There are no other descriptors. The calls on files exist, because toolchains import
//! them unasked, and fail. Those on sockets do not exist.

use std::io::{Cursor, Read};
use std::time::SystemTime;

use protocol::function::MAX_STREAM;
use wasmi::{Caller, Error, Extern, FuncType, Linker, StoreLimits, TrapCode, Val, ValType};

const MODULE: &str = "wasi_snapshot_preview1";
/// The fuel for any call, beside one unit per byte that it moves. Reading the clock leaves the enclave.
const CALL_FUEL: u64 = 2000;

/// What a call of a module can see and change, beside its own memory.
pub struct Process {
    /// Each ends in NUL.
    args: Vec<Vec<u8>>,
    stdin: Cursor<Vec<u8>>,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
    pub limits: StoreLimits,
    /// The last reading of the clock. The host may give any time, but cannot turn it back in a call.
    clock: u64,
}

#[derive(Clone, Copy)]
enum Errno {
    BadDescriptor = 8,
    Fault = 21,
    TooLarge = 22,
    Invalid = 28,
    Io = 29,
}

type Answer = Result<(), Errno>;
type Function = fn(&mut Guest, [u64; 4]) -> Answer;

struct Guest<'a> {
    memory: &'a mut [u8],
    process: &'a mut Process,
    bytes_moved: u64,
}

/// Each function's parameters (`i` for i32, `I` for i64), and what it does with the first four.
fn find(name: &str) -> Option<(&'static str, Function)> {
    let no_file: Function = |_, _| Err(Errno::BadDescriptor);
    Some(match name {
        "args_get" => ("ii", |guest, [pointers, text, ..]| guest.args_get(pointers, text)),
        "args_sizes_get" => ("ii", |guest, [count, size, ..]| {
            guest.bytes_moved += guest.process.args.len() as u64;
            guest.put_u32(count, guest.process.args.len() as u64)?;
            guest.put_u32(size, guest.process.args.iter().map(|arg| arg.len() as u64).sum())
        }),
        "environ_get" => ("ii", |_, _| Ok(())),
        "environ_sizes_get" => {
            ("ii", |guest, [count, size, ..]| guest.put_u32(count, 0).and(guest.put_u32(size, 0)))
        }
        "clock_res_get" => ("ii", |guest, [_, at, ..]| guest.put(at, &1u64.to_le_bytes())),
        "clock_time_get" => ("iIi", |guest, [_, _, at, _]| {
            let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
            guest.process.clock = guest.process.clock.max(now);
            guest.put(at, &guest.process.clock.to_le_bytes())
        }),
        "random_get" => ("ii", |guest, [at, length, ..]| {
            // RDRAND is far slower than a copy.
            guest.bytes_moved += 8 * length;
            getrandom::fill(guest.slice(at, length)?).map_err(|_| Errno::Io)
        }),
        "fd_read" => ("iiii", |guest, params| guest.fd_read(params)),
        "fd_write" => ("iiii", |guest, params| guest.fd_write(params)),
        "fd_close" => ("i", |_, [fd, ..]| standard(fd)),
        "fd_fdstat_set_flags" => ("ii", |_, [fd, ..]| standard(fd)),
        // A stream of unknown type, with no flags and every right.
        "fd_fdstat_get" => ("ii", |guest, [fd, at, ..]| {
            standard(fd).and_then(|()| guest.put(at, [[0; 8], [0xff; 8], [0; 8]].as_flattened()))
        }),
        "poll_oneoff" => ("iiii", |guest, params| guest.poll_oneoff(params)),
        "sched_yield" => ("", |_, _| Ok(())),
        "fd_datasync" | "fd_sync" => ("i", no_file),
        "fd_filestat_get" | "fd_prestat_get" | "fd_renumber" | "fd_tell" => ("ii", no_file),
        "fd_prestat_dir_name"
        | "path_create_directory"
        | "path_remove_directory"
        | "path_unlink_file" => ("iii", no_file),
        "path_filestat_get" | "path_symlink" => ("iiiii", no_file),
        "path_readlink" | "path_rename" => ("iiiiii", no_file),
        "path_link" => ("iiiiiii", no_file),
        "path_open" => ("iiiiiIIii", no_file),
        "path_filestat_set_times" => ("iiiiIIi", no_file),
        "fd_pread" | "fd_pwrite" | "fd_readdir" => ("iiiIi", no_file),
        "fd_advise" | "fd_filestat_set_times" => ("iIIi", no_file),
        "fd_allocate" | "fd_fdstat_set_rights" => ("iII", no_file),
        "fd_filestat_set_size" => ("iI", no_file),
        "fd_seek" => ("iIii", no_file),
        _ => return None,
    })
}

/// Defines the import, and says whether it is one that we offer with that type.
pub fn link(linker: &mut Linker<Process>, module: &str, name: &str, wanted: &FuncType) -> bool {
    if (module, name) == (MODULE, "proc_exit") {
        let exit = |status: i32| Err::<(), _>(Error::i32_exit(status));
        return *wanted == FuncType::new([ValType::I32], [])
            && linker.func_wrap(module, name, exit).is_ok();
    }
    let Some((params, function)) = find(name).filter(|_| module == MODULE) else { return false };
    let params = params.bytes().map(|kind| if kind == b'I' { ValType::I64 } else { ValType::I32 });
    let signature = FuncType::new(params, [ValType::I32]);
    let serve = move |caller: Caller<Process>, params: &[Val], results: &mut [Val]| {
        results.fill(Val::I32(call(caller, function, params)?));
        Ok(())
    };
    *wanted == signature && linker.func_new(module, name, signature, serve).is_ok()
}

fn call(mut caller: Caller<Process>, function: Function, params: &[Val]) -> Result<i32, Error> {
    let number =
        |index: usize| params.get(index).and_then(Val::i32).map_or(0, |n| n.cast_unsigned().into());
    let memory = caller.get_export("memory").and_then(Extern::into_memory);
    let (memory, process) = memory
        .ok_or(Error::new("it uses WASI but exports no memory"))?
        .data_and_store_mut(&mut caller);
    let mut guest = Guest { memory, process, bytes_moved: 0 };
    let answer = function(&mut guest, [0, 1, 2, 3].map(number));
    let cost = CALL_FUEL + guest.bytes_moved;
    caller.set_fuel(caller.get_fuel()?.checked_sub(cost).ok_or(TrapCode::OutOfFuel)?)?;
    match answer {
        Err(Errno::TooLarge) => Err(Error::new("it printed more than the limit of 4 MiB")),
        answer => Ok(answer.map_or_else(|errno| errno as i32, |()| 0)),
    }
}

fn standard(fd: u64) -> Answer {
    if fd <= 2 { Ok(()) } else { Err(Errno::BadDescriptor) }
}

impl Process {
    pub fn new(args: &[String], stdin: Vec<u8>, limits: StoreLimits) -> Self {
        let args = ["function"].into_iter().chain(args.iter().map(String::as_str));
        let args = args.map(|arg| [arg.as_bytes(), &[0]].concat()).collect();
        Self {
            args,
            stdin: Cursor::new(stdin),
            stdout: Vec::new(),
            stderr: Vec::new(),
            limits,
            clock: 0,
        }
    }
}

/// Addresses and lengths come from 32-bit numbers, so their sums and products cannot wrap here.
impl Guest<'_> {
    fn slice(&mut self, at: u64, length: u64) -> Result<&mut [u8], Errno> {
        let slice = self.memory.get_mut(at as usize..(at + length) as usize).ok_or(Errno::Fault)?;
        self.bytes_moved += length;
        Ok(slice)
    }

    fn get<const N: usize>(&mut self, at: u64) -> Result<[u8; N], Errno> {
        self.slice(at, N as u64)?.try_into().map_err(|_| Errno::Fault)
    }

    fn put(&mut self, at: u64, bytes: &[u8]) -> Answer {
        self.slice(at, bytes.len() as u64).map(|place| place.copy_from_slice(bytes))
    }

    fn put_u32(&mut self, at: u64, value: u64) -> Answer {
        self.put(at, &(value as u32).to_le_bytes())
    }

    /// The address and length in the `index`th iovec.
    fn vector(&mut self, vectors: u64, index: u64) -> Result<(u64, u64), Errno> {
        let both = u64::from_le_bytes(self.get(vectors + 8 * index)?);
        Ok((both & 0xffff_ffff, both >> 32))
    }

    fn args_get(&mut self, pointers: u64, mut text: u64) -> Answer {
        // Lent, not copied: a call that fails at once has paid for no copy.
        let args = std::mem::take(&mut self.process.args);
        let answer = (pointers..).step_by(4).zip(&args).try_for_each(|(pointer, arg)| {
            self.put_u32(pointer, text)?;
            self.put(text, arg).map(|()| text += arg.len() as u64)
        });
        self.process.args = args;
        answer
    }

    fn fd_read(&mut self, [fd, vectors, count, read]: [u64; 4]) -> Answer {
        if fd != 0 {
            return Err(Errno::BadDescriptor);
        }
        let before = self.process.stdin.position();
        for index in 0..count {
            let (at, length) = self.vector(vectors, index)?;
            let place =
                self.memory.get_mut(at as usize..(at + length) as usize).ok_or(Errno::Fault)?;
            self.bytes_moved += self.process.stdin.read(place).map_err(|_| Errno::Io)? as u64;
        }
        self.put_u32(read, self.process.stdin.position() - before)
    }

    fn fd_write(&mut self, [fd, vectors, count, written]: [u64; 4]) -> Answer {
        let mut total = 0;
        for index in 0..count {
            let (at, length) = self.vector(vectors, index)?;
            let bytes = self.memory.get(at as usize..(at + length) as usize).ok_or(Errno::Fault)?;
            let Process { stdout, stderr, .. } = &mut *self.process;
            if stdout.len() + stderr.len() + bytes.len() > MAX_STREAM {
                return Err(Errno::TooLarge);
            }
            match fd {
                1 => stdout.extend_from_slice(bytes),
                2 => stderr.extend_from_slice(bytes),
                _ => return Err(Errno::BadDescriptor),
            }
            total += length;
        }
        self.put_u32(written, total)
    }

    /// Every event has happened at once: streams never block, and a call must not sleep unpaid.
    fn poll_oneoff(&mut self, [subscriptions, events, count, happened]: [u64; 4]) -> Answer {
        if count == 0 {
            return Err(Errno::Invalid);
        }
        for index in 0..count {
            let [user_data @ .., kind] = self.get::<9>(subscriptions + 48 * index)?;
            self.put(events + 32 * index, &[&user_data[..], &[0, 0, kind], &[0; 21]].concat())?;
        }
        self.put_u32(happened, count)
    }
}
