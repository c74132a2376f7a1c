//! What passes between a host and the manufacturer's enclaves.
//!
//! The enclave makes every move. It asks for the next [`Request`], makes any
//! number of other [`Call`]s while it works, and hands back the outcome.

use serde::{Deserialize, Serialize};

use crate::provisioning::Statement;
use crate::wire::Codec;
use crate::{Bytes, CpuId, Identity, Major, PoolName, Provider, Refusal, Svn, Timestamp};

/// How every [`Call`] is written, and its answer: an `Option<Vec<u8>>`. So is every request that
/// [`Call::Next`] brings, be it a [`Request`], a function's `Invocation` or a receipt's `Order`.
pub const WIRE: Codec = Codec(format::ENCLAVE_CALLS);
/// The address that an enclave's threads connect to, to reach their host.
pub const ADDRESS: &str = "host:0";

/// Everything outside an enclave. No answer is trusted.
pub trait Host {
    /// Makes one call.
    fn call(&self, call: Call) -> Result<Vec<u8>, Refusal>;
}

/// From an enclave to its host.
#[derive(Clone, Serialize, Deserialize)]
pub enum Call {
    /// Waits for an encoded [`Request`]. A failure tells the thread to end.
    Next,
    /// Ends that request.
    Done(Result<Vec<u8>, Refusal>),
    /// Carries a command to the TPM, and its response back.
    Tpm(Vec<u8>),
    /// Reads a file. One that is absent is empty.
    Load(File),
    /// Replaces a file, durably.
    Store(File, Vec<u8>),
    /// Carries TLS records to the server.
    Send(Vec<u8>),
    /// Carries TLS records from the server.
    Receive,
    /// Asks the provider's signer.
    Sign(Statement),
    /// Asks for the decryption enclave's `unlock::message::Peer`.
    Introduce,
    /// Carries a [`Request::Unlock`] to the decryption enclave, and its reply back.
    Unlock {
        /// The workload's or the input's.
        authenticator: Vec<u8>,
        /// The caller's.
        hello: Vec<u8>,
    },
}

/// The keystore's files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum File {
    /// Which TPM to trust.
    Anchor,
    /// The keys, under the record in the first or the second TPM index.
    Keys(bool),
    /// The receipt key of an even or an odd major epoch. Only the host reads it.
    ReceiptKey(bool),
}

impl File {
    /// Where the receipt key of `major` lies.
    pub fn receipt_key(major: Major) -> Self {
        Self::ReceiptKey(major.0 % 2 == 1)
    }
}

/// From a host to an enclave.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Request {
    /// For the provisioning enclave: names the CPU. Gives a [`Description`].
    Describe,
    /// For the provisioning enclave: gives the record of [`crate::enrolment::seal`].
    Enrol,
    /// For the provisioning enclave: erases what has expired by `now`. Gives a [`Status`].
    Rotate {
        /// The host's clock.
        now: Timestamp,
    },
    /// For the provisioning enclave: gets the key of one major epoch. Gives a [`Status`].
    Provision {
        /// The machine's owner.
        provider: Provider,
        /// The pool that it is a balancer for, if it is one.
        pool: Option<PoolName>,
        /// The epoch.
        major: Major,
        /// MRENCLAVE of its receipt enclave, if it wants a key for that too.
        receipt_enclave: Option<Bytes<32>>,
    },
    /// For any other enclave: drops keys that have been rotated away, and loads the new ones.
    Refresh,
    /// For the decryption enclave: gives an `unlock::message::Reply`.
    Unlock {
        /// The package's.
        authenticator: Vec<u8>,
        /// The caller's `unlock::message::Hello`.
        hello: Vec<u8>,
    },
    /// For the re-encryption enclave: gives the authenticator for a later major epoch.
    Reencrypt {
        /// The package's.
        authenticator: Vec<u8>,
        /// That epoch.
        to: Major,
    },
    /// For the load-balancer enclave: gives a pool's authenticator for one machine.
    Balance {
        /// The package's.
        authenticator: Vec<u8>,
        /// That machine.
        to: CpuId,
    },
}

impl Request {
    /// Finishes or undoes a change that was cut off, and gives the [`Status`]. It erases nothing,
    /// since nothing expires by time zero. Every released provisioning enclave answers it.
    pub const STATUS: Self = Self::Rotate { now: Timestamp(0) };
}

/// A CPU, as its provisioning enclave sees it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Description {
    /// Its name.
    pub cpu: CpuId,
    /// Its security versions.
    pub svn: Svn,
}

/// What a keystore holds.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Status {
    /// Whose keys they are.
    pub identity: Identity,
    /// Everything that expired by this time is erased.
    pub horizon: Timestamp,
    /// The major epochs that it has keys for, in rising order.
    pub majors: Vec<Major>,
    /// How often it has written to the TPM.
    pub tpm_writes: u64,
}
