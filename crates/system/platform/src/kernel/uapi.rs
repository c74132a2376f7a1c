//! The structures and ioctls of `asm/sgx.h`.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;

use libc::{_IOW, _IOWR, Ioctl};

/// Makes enclaves.
pub const ENCLAVE_DEVICE: &str = "/dev/sgx_enclave";
/// Lets an enclave have the provisioning key.
pub const PROVISION_DEVICE: &str = "/dev/sgx_provision";
pub const PAGE_MEASURE: u64 = 1;
const MAGIC: u32 = 0xa4;

pub trait Request {
    const NUMBER: Ioctl;
}

macro_rules! requests {
    ($($name:ident = $direction:ident($number:literal) { $($field:ident),* })*) => {$(
        #[repr(C)]
        pub struct $name { $(pub $field: u64),* }

        impl Request for $name {
            const NUMBER: Ioctl = $direction::<Self>(MAGIC, $number);
        }
    )*};
}

requests! {
    Create = _IOW(0) { src }
    AddPages = _IOWR(1) { src, offset, length, secinfo, flags, count }
    Init = _IOW(2) { sigstruct }
    Provision = _IOW(3) { fd }
    RestrictPermissions = _IOWR(5) { offset, length, permissions, result, count }
}

/// `struct sgx_enclave_run`.
#[derive(Default)]
#[repr(C)]
pub struct Run {
    pub tcs: u64,
    pub function: u32,
    pub exception_vector: u16,
    pub exception_error_code: u16,
    pub exception_addr: u64,
    pub user_handler: u64,
    pub user_data: u64,
    pub reserved: [u64; 27],
}

/// Makes the ioctl, again if a signal came before it did anything.
///
/// # Safety
///
/// Each address in `request` points to what the header says.
pub unsafe fn call<R: Request>(device: &File, request: &mut R) -> io::Result<()> {
    // SAFETY: the number encodes the size of `R`, and the caller vouches for its addresses.
    while unsafe { libc::ioctl(device.as_raw_fd(), R::NUMBER, &raw mut *request) } != 0 {
        let error = io::Error::last_os_error();
        if error.kind() != ErrorKind::Interrupted {
            return Err(error);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::mem::offset_of;
    use std::process::Command;

    use super::*;

    /// The C compiler compares each of our numbers with the kernel's header.
    #[test]
    fn numbers_and_layouts_match_the_kernel_header() {
        let mut facts = vec![("SGX_PAGE_MEASURE".to_owned(), PAGE_MEASURE)];
        macro_rules! layout {
            ($ours:ident, $theirs:literal, $($field:ident)*) => {
                let name = concat!("struct sgx_enclave_", $theirs);
                facts.push((format!("sizeof({name})"), size_of::<$ours>() as u64));
                $(facts.push((
                    format!("offsetof({name}, {})", stringify!($field)),
                    offset_of!($ours, $field) as u64,
                ));)*
            };
        }
        macro_rules! ioctl {
            ($ours:ident, $theirs:literal, $($field:ident)*) => {
                layout!($ours, $theirs, $($field)*);
                facts.push((format!("SGX_IOC_ENCLAVE_{}", $theirs.to_uppercase()), $ours::NUMBER));
            };
        }
        ioctl!(Create, "create", src);
        ioctl!(AddPages, "add_pages", src offset length secinfo flags count);
        ioctl!(Init, "init", sigstruct);
        ioctl!(Provision, "provision", fd);
        ioctl!(RestrictPermissions, "restrict_permissions", offset length permissions result count);
        layout!(Run, "run", tcs function exception_vector exception_error_code exception_addr
            user_handler user_data reserved);

        let mut source = "#include <stddef.h>\n#include <asm/sgx.h>\n".to_owned();
        for (theirs, ours) in facts {
            source += &format!("_Static_assert({theirs} == {ours}UL, \"{theirs}\");\n");
        }
        let dir = tempfile::tempdir().unwrap();
        let file = dir.path().join("facts.c");
        std::fs::write(&file, source).unwrap();
        let output = Command::new("cc").arg("-fsyntax-only").arg(file).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
}
