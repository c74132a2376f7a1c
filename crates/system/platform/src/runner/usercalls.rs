//! The calls of the Fortanix ABI, from registers to Rust and back.

use std::io::{self, ErrorKind};
use std::ptr::null_mut;
use std::slice;
use std::sync::Arc;
use std::time::SystemTime;

use fortanix_sgx_abi::{ByteBuffer, Error};

use super::streams::Descriptor;
use super::{Process, Stream};
use crate::Registers;

// The standard library uses neither read_alloc (2) nor async_queues (16).
const READ: u64 = 1;
const WRITE: u64 = 3;
const FLUSH: u64 = 4;
const CLOSE: u64 = 5;
const BIND: u64 = 6;
const ACCEPT: u64 = 7;
const CONNECT: u64 = 8;
const LAUNCH_THREAD: u64 = 9;
pub const EXIT: u64 = 10;
const WAIT: u64 = 11;
const SEND: u64 = 12;
const TIME: u64 = 13;
const ALLOC: u64 = 14;
const FREE: u64 = 15;

/// The registers of the main thread's first entry. The enclave frees what they point to.
pub fn arguments(args: &[&[u8]]) -> Registers {
    let buffers: Vec<ByteBuffer> = args.iter().map(|arg| give(arg)).collect();
    [copy_out(&buffers) as u64, args.len() as u64, 0, 0, 0]
}

impl Process {
    /// Serves one call, and returns its two results.
    pub(super) fn usercall(self: &Arc<Self>, thread: usize, call: Registers) -> (u64, u64) {
        if call[0] == TIME {
            let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
            return (now.as_nanos() as u64, 0);
        }
        // SAFETY: the enclave could touch any of our memory itself, so its pointers add no risk.
        match unsafe { self.fallible(thread, call) } {
            Ok(value) => (0, value),
            Err(error) => (code(error.kind()) as u64, 0),
        }
    }

    /// # Safety
    ///
    /// The call's pointers are valid as the ABI describes them.
    unsafe fn fallible(self: &Arc<Self>, thread: usize, call: Registers) -> io::Result<u64> {
        let [number, a, b, c, d] = call;
        let Self { descriptors, scheduler, .. } = &**self;
        let bytes = |address: u64, length: u64| match length {
            0 => &mut [][..],
            // SAFETY: the caller vouches for the buffer.
            _ => unsafe { slice::from_raw_parts_mut(address as *mut u8, length as usize) },
        };
        let address = || str::from_utf8(bytes(a, b)).map_err(|_| ErrorKind::InvalidInput);
        let name = |place: u64, text: &str| {
            // SAFETY: the caller vouches that the place is null or a ByteBuffer.
            if let Some(place) = unsafe { (place as *mut ByteBuffer).as_mut() } {
                *place = give(text.as_bytes());
            }
        };
        let opened = |(stream, [local, peer]): (Arc<dyn Stream>, [String; 2]), places: [u64; 2]| {
            name(places[0], &local);
            name(places[1], &peer);
            descriptors.add(Descriptor::Stream(stream))
        };
        Ok(match number {
            READ => descriptors.stream(a)?.read(bytes(b, c))? as u64,
            WRITE => descriptors.stream(a)?.write(bytes(b, c))? as u64,
            FLUSH => descriptors.stream(a).map(|_| 0)?,
            CLOSE => {
                descriptors.close(a);
                0
            }
            BIND => {
                let (listener, local) = descriptors.world.bind(address()?)?;
                name(c, &local);
                descriptors.add(Descriptor::Listener(listener))
            }
            ACCEPT => opened(descriptors.listener(a)?.accept()?, [b, c]),
            CONNECT => opened(descriptors.world.connect(address()?)?, [c, d]),
            LAUNCH_THREAD => {
                let free = scheduler.claim().inspect_err(|_| descriptors.world.out_of_threads())?;
                self.start(free, [0; 5]).inspect_err(|_| scheduler.release(free)).map(|()| 0)?
            }
            WAIT => scheduler.wait(thread, a, b)?,
            SEND => scheduler.send(a, b).map(|()| 0)?,
            ALLOC => allocate(a as usize, b as usize)? as u64,
            FREE => {
                // An empty buffer was never allocated.
                if b > 0 {
                    // SAFETY: the caller vouches that it came from `allocate`.
                    unsafe { libc::free(a as *mut _) };
                }
                0
            }
            _ => return Err(ErrorKind::Other.into()),
        })
    }
}

/// From C's allocator, because the enclave frees with another alignment than it asked for.
fn allocate(size: usize, alignment: usize) -> io::Result<*mut u8> {
    let mut memory = null_mut();
    // SAFETY: the function checks its arguments, and writes only to `memory`.
    match unsafe { libc::posix_memalign(&mut memory, alignment.max(8), size) } {
        0 => Ok(memory.cast()),
        error => Err(io::Error::from_raw_os_error(error)),
    }
}

fn copy_out<T: Copy>(items: &[T]) -> *const T {
    if items.is_empty() {
        return null_mut();
    }
    let memory = allocate(size_of_val(items), align_of::<T>()).expect("out of memory").cast::<T>();
    // SAFETY: the memory is new, aligned, and as long as `items`.
    unsafe { memory.copy_from_nonoverlapping(items.as_ptr(), items.len()) };
    memory
}

fn give(bytes: &[u8]) -> ByteBuffer {
    ByteBuffer { data: copy_out(bytes), len: bytes.len() }
}

/// The enclave's library aborts on any code but these.
fn code(kind: ErrorKind) -> Error {
    match kind {
        ErrorKind::NotFound => Error::NotFound,
        ErrorKind::PermissionDenied => Error::PermissionDenied,
        ErrorKind::ConnectionRefused => Error::ConnectionRefused,
        ErrorKind::ConnectionReset => Error::ConnectionReset,
        ErrorKind::ConnectionAborted => Error::ConnectionAborted,
        ErrorKind::NotConnected => Error::NotConnected,
        ErrorKind::AddrInUse => Error::AddrInUse,
        ErrorKind::AddrNotAvailable => Error::AddrNotAvailable,
        ErrorKind::BrokenPipe => Error::BrokenPipe,
        ErrorKind::WouldBlock => Error::WouldBlock,
        ErrorKind::InvalidInput => Error::InvalidInput,
        ErrorKind::TimedOut => Error::TimedOut,
        ErrorKind::Interrupted => Error::Interrupted,
        _ => Error::Other,
    }
}
