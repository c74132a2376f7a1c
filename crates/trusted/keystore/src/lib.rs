//! The enclaves' rotating keys: a TPM record and an encrypted file.
//!
//! The keys are too large for a TPM, so they lie on the host's disk under a key
//! that is fresh for every change. That key lies in one of two TPM indexes, and
//! the other index holds zeros. Overwriting it erases every copy of the file.
//!
//! The host carries every byte. It can hold a write back and deliver it later,
//! report a failure for a write that landed, and run many enclaves at once.
//!
//! A [`Writer`] makes each change, and a [`Reader`] serves the keys. The *horizon* is the time up
//! to which keys are erased, and the *anchor* is the file that names the TPM to trust.

#![forbid(unsafe_code)]
#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing)]

mod keys;
mod reader;
mod reissue;
mod storage;
mod writer;

pub use keys::Keys;
pub use reader::Reader;
pub use storage::{INDEXES, RECORD_SIZE, SealKey, TpmRelay};
pub use writer::Writer;
