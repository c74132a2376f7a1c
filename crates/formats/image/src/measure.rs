//! MRENCLAVE, as ECREATE, EADD and EEXTEND compute it.

use sgx_isa::{MEAS_EADD, MEAS_ECREATE, MEAS_EEXTEND, SecinfoFlags};
use sha2::{Digest, Sha256};

use crate::PAGE;

/// EEXTEND measures this many bytes at a time.
const CHUNK: usize = 256;

/// A running hash of the SGXS stream: one 64-byte record per instruction.
#[derive(Clone)]
pub struct Measurement(Sha256);

impl Measurement {
    /// Measures ECREATE.
    pub fn new(enclave_size: u64, ssa_frame_pages: u32) -> Self {
        let mut record = [0; 64];
        record[..8].copy_from_slice(&MEAS_ECREATE.to_le_bytes());
        record[8..12].copy_from_slice(&ssa_frame_pages.to_le_bytes());
        record[12..20].copy_from_slice(&enclave_size.to_le_bytes());
        Self(Sha256::new_with_prefix(record))
    }

    /// Measures EADD of each page in `size` bytes, and EEXTEND over `content`.
    pub fn add(&mut self, offset: u64, size: u64, flags: SecinfoFlags, content: Option<&[u8]>) {
        let mut pages = content.unwrap_or_default().chunks(PAGE as usize);
        for page in (offset..offset + size).step_by(PAGE as usize) {
            self.record(MEAS_EADD, page, flags.bits());
            let chunks = pages.next().unwrap_or_default().chunks(CHUNK);
            for (offset, chunk) in (page..).step_by(CHUNK).zip(chunks) {
                self.record(MEAS_EEXTEND, offset, 0);
                self.0.update(chunk);
            }
        }
    }

    /// MRENCLAVE, as EINIT would finish it now.
    pub fn finish(&self) -> [u8; 32] {
        self.0.clone().finalize().into()
    }

    fn record(&mut self, tag: u64, offset: u64, flags: u64) {
        let words = [tag, offset, flags, 0, 0, 0, 0, 0].map(u64::to_le_bytes);
        self.0.update(words.as_flattened());
    }
}
