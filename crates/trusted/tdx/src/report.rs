//! TDREPORT, as Intel's TDX module gives it to a guest.

use sha2::{Digest, Sha384};
use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout};

/// MRTD, or an RTMR.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Register(pub [u8; 48]);

/// The CPU's MAC covers only the first 256 bytes. Those have a hash of each other part.
#[derive(Clone, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Report {
    kind: [u8; 16],
    /// The CPU's firmware.
    pub cpusvn: [u8; 16],
    tcb_hash: Register,
    info_hash: Register,
    /// What the guest chose.
    pub data: [u8; 64],
    reserved: [u8; 32],
    /// Only EVERIFYREPORT2 on the same CPU can check it.
    pub mac: [u8; 32],
    /// The TDX module.
    pub tcb: Tcb,
    padding: [u8; 17],
    /// The guest.
    pub info: Info,
}

/// TEE_TCB_INFO.
#[derive(Clone, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Tcb {
    valid: [u8; 8],
    /// Each byte is the version of one part.
    pub svn: [u8; 16],
    mrseam: Register,
    /// Zeros for Intel's own module.
    pub signer: Register,
    /// Zeros unless the module is for debugging.
    pub attributes: U64,
    reserved: [u8; 111],
}

/// TDINFO.
#[derive(Clone, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Info {
    /// Whether it can be debugged, profiled or migrated, among others.
    pub attributes: U64,
    /// The register sets that it may use.
    pub xfam: U64,
    /// Its firmware.
    pub mrtd: Register,
    /// MRCONFIGID, MROWNER and MROWNERCONFIG, which the host chooses.
    pub hosts_own: [Register; 3],
    /// What it has booted.
    pub rtmr: [Register; 4],
    /// The hash of any service guests, and reserved bytes.
    pub rest: [u8; 112],
}

impl Register {
    /// An RTMR after these `digests`.
    pub fn of(digests: impl IntoIterator<Item = Self>) -> Self {
        digests.into_iter().fold(Self([0; 48]), Self::extend)
    }

    /// SHA-384.
    pub fn hash(bytes: &[u8]) -> Self {
        Self(Sha384::digest(bytes).into())
    }

    /// This RTMR after one more `digest`.
    #[must_use]
    pub fn extend(self, digest: Self) -> Self {
        Self::hash([self, digest].as_bytes())
    }
}

impl Info {
    /// The only attribute that a guest may have: the host cannot raise #VE on its private pages.
    pub const SEPT_VE_DISABLE: u64 = 1 << 28;

    /// A guest that has these registers, and nothing else set.
    pub fn new(mrtd: Register, [shape, kernel, initrd]: [Register; 3]) -> Self {
        let (attributes, rtmr) =
            (Self::SEPT_VE_DISABLE.into(), [shape, kernel, initrd, Register([0; 48])]);
        Self { attributes, mrtd, rtmr, ..Self::new_zeroed() }
    }
}

impl Report {
    /// The bytes that EVERIFYREPORT2 takes.
    pub const HEAD: usize = 256;
    /// Of TDX, and of a guest with no service guest.
    const KIND: [u8; 16] = 0x81_u128.to_le_bytes();

    /// One that lacks only its MAC.
    pub fn new(tcb: Tcb, info: Info, data: [u8; 64]) -> Self {
        let (tcb_hash, info_hash) =
            (Register::hash(tcb.as_bytes()), Register::hash(info.as_bytes()));
        Self { kind: Self::KIND, tcb_hash, info_hash, data, tcb, info, ..Self::new_zeroed() }
    }

    /// Whether it is a guest's, and its other parts are the ones that its head stands for.
    pub fn is_whole(&self) -> bool {
        self.kind == Self::KIND
            && self.tcb_hash == Register::hash(self.tcb.as_bytes())
            && self.info_hash == Register::hash(self.info.as_bytes())
    }
}

const _: () = assert!(size_of::<Report>() == 1024);

#[cfg(test)]
mod tests {
    use super::*;

    /// The CPU also puts its MAC on reports of other kinds, whose parts mean something else.
    #[test]
    fn a_report_of_another_kind_is_no_guest_s() {
        let mut report = Report::new(Tcb::new_zeroed(), Info::new_zeroed(), [0; 64]);
        assert!(report.is_whole());
        report.kind[2] = 1;
        assert!(!report.is_whole());
    }
}
