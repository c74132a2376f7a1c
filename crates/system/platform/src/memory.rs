//! The address range that an enclave occupies.

use std::ffi::{c_int, c_void};
use std::ptr;

use sgx_isa::SecinfoFlags;

use crate::Error;

/// A range of addresses, aligned to its size as ECREATE requires.
pub struct Reservation {
    mapping: u64,
    pub base: u64,
    pub size: u64,
}

impl Reservation {
    /// Reserves inaccessible addresses. `size` is a power of two.
    pub fn new(size: u64) -> Result<Self, Error> {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: a new mapping at an address of the kernel's choice disturbs nothing.
        let mapping = unsafe { libc::mmap(ptr::null_mut(), 2 * size as usize, 0, flags, -1, 0) };
        if mapping == libc::MAP_FAILED {
            return Err(Error::last_os("reserve addresses for the enclave"));
        }
        let mapping = mapping as u64;
        Ok(Self { mapping, base: mapping.next_multiple_of(size), size })
    }

    /// The address of `size` bytes at `offset`, if they lie inside.
    pub fn at(&self, offset: u64, size: u64) -> Result<*mut c_void, Error> {
        let inside = offset.checked_add(size).is_some_and(|end| end <= self.size);
        let address = inside.then(|| (self.base + offset) as *mut c_void);
        address.ok_or(Error::Invalid("pages lie outside it"))
    }

    /// Sets the page tables' permissions.
    pub fn protect(&self, offset: u64, size: u64, protection: c_int) -> Result<(), Error> {
        // SAFETY: the pages are this reservation's, and no Rust reference points into it.
        match unsafe { libc::mprotect(self.at(offset, size)?, size as usize, protection) } {
            0 => Ok(()),
            _ => Err(Error::last_os("set the enclave's page permissions")),
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `new` made, and whoever could enter it borrows `self`.
        unsafe { libc::munmap(self.mapping as *mut c_void, 2 * self.size as usize) };
    }
}

/// SECINFO and `mmap` number read, write and execute alike.
pub fn protection(flags: SecinfoFlags) -> c_int {
    const _: () = assert!(libc::PROT_READ == 1 && libc::PROT_WRITE == 2 && libc::PROT_EXEC == 4);
    flags.bits() as c_int & 0b111
}
