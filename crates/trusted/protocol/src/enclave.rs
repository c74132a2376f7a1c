//! What passes between a host and the manufacturer's enclaves.
//!
//! The enclave makes every move. It asks for the next [`Request`], makes any
//! number of other [`Call`]s while it works, and hands back the outcome.

use serde::{Deserialize, Serialize};

use crate::provisioning::Statement;
use crate::quoting::Evidence;
use crate::second_key::Certified;
use crate::wire::Codec;
use crate::{Bytes, CpuId, Identity, Major, PoolName, Provider, Refusal, Svn, Timestamp};

/// How every [`Call`] is written, and its answer: an `Option<Vec<u8>>`. So is every request that
/// [`Call::Next`] brings, be it a [`Request`], a function's `Invocation` or a receipt's `Order`.
pub const WIRE: Codec = Codec(format::ENCLAVE_CALLS).at(format::Version(1));
/// The address that an enclave's threads connect to, to reach their host.
pub const ADDRESS: &str = "host:0";

/// Everything outside an enclave. No answer is trusted.
pub trait Host {
    /// Makes one call, and gives the bytes that the host answers with.
    fn call(&self, call: Call) -> Result<Vec<u8>, Refusal>;
}

/// From an enclave to its host.
///
/// The host can fail any call or never answer it, which only denies service. Each variant says
/// what else it may lie about, and what stops the lie.
#[derive(Clone, Serialize, Deserialize)]
pub enum Call {
    /// Waits for an encoded [`Request`]. A failure tells the thread to end.
    ///
    /// The host may invent, repeat and reorder requests. None is trusted: see each one's fields.
    Next,
    /// Gives the outcome of the request that [`Self::Next`] brought.
    ///
    /// The host may read, change or drop it. So a secret in it is encrypted, and whatever another
    /// party relies on carries its own report, tag or signature.
    Done(Result<Vec<u8>, Refusal>),
    /// Carries a command to the TPM, and its response back.
    ///
    /// The host may forge or replay a response, or use another TPM. The session's HMAC stops
    /// that. It does not stop a false error or a delayed write, which the keystore allows for.
    Tpm(Vec<u8>),
    /// Reads a file. One that is absent is empty.
    ///
    /// The host may give any bytes, or an old copy. An anchor opens only under the seal key, and
    /// a file of keys only under the key that is in the TPM at present.
    Load(File),
    /// Replaces a file, durably.
    ///
    /// The host may store nothing, and lose its own keys. It may keep old copies, which stop
    /// opening once the TPM's record is overwritten.
    Store(File, Vec<u8>),
    /// Carries TLS records to the manufacturer's server.
    ///
    /// The host may deliver them elsewhere. Only the holder of the server key in the enclave's
    /// measured pages can finish the handshake.
    Send(Vec<u8>),
    /// Carries TLS records from that server.
    ///
    /// The host may change, replay or invent them, and TLS then fails. It may also delay them:
    /// a key is installed only while the TPM's record is the one from before it was asked for.
    Receive,
    /// Asks the provider's signer to approve a key. Gives its ECDSA signature.
    ///
    /// The host may give any bytes. The enclave only passes them on, and the server checks them
    /// against its own [`Statement`], which is good for this one connection.
    Sign(Statement),
    /// Asks for the decryption enclave's `unlock::message::Peer`.
    ///
    /// The host may name another enclave. A key is taken only from one whose report shows the
    /// manufacturer's MRSIGNER and product, without DEBUG.
    Introduce,
    /// Carries a [`Request::Unlock`] to the decryption enclave, and its reply back.
    ///
    /// The host may swap the authenticator, or forge or replay a reply. The hello's report covers
    /// the authenticator's hash and a fresh key, and the reply's report covers both.
    Unlock {
        /// Holds the key that is wanted: a workload's, an input's or a receipt key.
        authenticator: Vec<u8>,
        /// This enclave's `unlock::message::Hello`.
        hello: Vec<u8>,
    },
}

/// The keystore's files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum File {
    /// The endorsement key of the TPM to trust, under the seal key.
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
///
/// The host chooses every field. It can present any authenticator, even one of its own making,
/// but a changed one does not decrypt, and one that has expired has no key left to open it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Request {
    /// For the provisioning enclave: names the CPU. Gives a [`Description`].
    Describe,
    /// For the provisioning enclave: gives the record of [`crate::enrolment::seal`].
    Enrol,
    /// For the provisioning enclave: erases what has expired by `now`. Gives a [`Status`].
    Rotate {
        /// The host's clock. A late time erases the host's own keys early. An early one keeps
        /// them, unchecked, until a [`Self::Provision`] erases up to the server's clock.
        now: Timestamp,
    },
    /// For the provisioning enclave: gets the key of one major epoch. Gives a [`Status`].
    Provision {
        /// The owner that the host claims. The server wants that provider's signature.
        provider: Provider,
        /// The pool that it claims to be a balancer for, if any. That signature covers it.
        pool: Option<PoolName>,
        /// The epoch. The server issues only one that, by its own clock, is current or near.
        major: Major,
        /// MRENCLAVE of its receipt enclave, if it wants a key for that too. The host may name
        /// any, but the key is released only to one that the manufacturer signed as such.
        receipt_enclave: Option<Bytes<32>>,
    },
    /// For any other enclave: drops keys that have been rotated away, and loads the new ones.
    Refresh,
    /// For the decryption enclave: gives an `unlock::message::Reply`.
    Unlock {
        /// Holds the key that the caller wants, and names the one enclave that may have it.
        authenticator: Vec<u8>,
        /// The caller's `unlock::message::Hello`. The host cannot forge the CPU's report in it.
        hello: Vec<u8>,
    },
    /// For the re-encryption enclave: gives the authenticator for a later major epoch.
    Reencrypt {
        /// The authenticator to move, which this machine's keys must open.
        authenticator: Vec<u8>,
        /// The epoch to move it to. It must be a later one, and the expiry stays as it was.
        to: Major,
    },
    /// For the load-balancer enclave: gives a pool's authenticator for one machine.
    Balance {
        /// The authenticator to move, which must have been made for this pool.
        authenticator: Vec<u8>,
        /// The machine to move it to. The host may name any CPU, but the provider and firmware
        /// level stay, so only a machine that has both can open the result.
        to: CpuId,
    },
}

/// From a host to the decryption enclave, in version 2.
#[derive(Serialize, Deserialize)]
#[non_exhaustive]
pub enum Decryption {
    /// Reads the TPM and opens this authenticator, while its package loads. It gives nothing.
    ///
    /// The next [`Request::Unlock`] of it is then answered without the TPM, once. A host that keeps
    /// that waiting past an expiry gains no more than by keeping a stub that has its key.
    Prepare(Vec<u8>),
    /// As [`Request::Unlock`], with the messages of `tdx::exchange`.
    UnlockGuest {
        /// Holds the key that the guest wants.
        authenticator: Vec<u8>,
        /// The guest's hello.
        hello: Vec<u8>,
    },
}

impl Decryption {
    /// How it is written. An enclave that knows only [`Request`] refuses it as malformed.
    pub const WIRE: Codec = Codec(format::ENCLAVE_CALLS);
}

/// From a host to the provisioning enclave, in version 2.
#[derive(Serialize, Deserialize)]
#[non_exhaustive]
pub enum Provisioning {
    /// Gives a REPORT over [`crate::quoting::report_data`]. The host chooses whom it is for, and none of its data.
    Report {
        /// The quoting enclave's TARGETINFO.
        target: Vec<u8>,
    },
    /// Does a [`Request::Provision`], by quote if there is evidence. Gives a `Result<Provisioned, Rejection>`.
    Provision(Request, Option<Box<Evidence>>),
}

impl Provisioning {
    /// How it is written. An enclave that knows only [`Request`] refuses it as malformed.
    pub const WIRE: Codec = Codec(format::ENCLAVE_CALLS);
}

/// What a machine has once it has fetched a key.
#[derive(Serialize, Deserialize)]
pub struct Provisioned {
    /// Its keystore.
    pub status: Status,
    /// None for a balancer, or from a server of the first release.
    pub second_key: Option<Certified>,
}

impl Request {
    /// Finishes or undoes a change that was cut off, and gives the [`Status`]. It erases nothing,
    /// since nothing expires by time zero. Every released provisioning enclave answers it.
    pub const STATUS: Self = Self::Rotate { now: Timestamp(0) };
}

/// A CPU, as its provisioning enclave sees it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Description {
    /// The name that it derives from its fuses.
    pub cpu: CpuId,
    /// The security versions that it reports.
    pub svn: Svn,
}

/// What a keystore holds.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Status {
    /// The identity that the keys were issued to.
    pub identity: Identity,
    /// Everything that expired by this time is erased.
    pub horizon: Timestamp,
    /// The major epochs that it has keys for, in rising order.
    pub majors: Vec<Major>,
    /// How often it has written to the TPM.
    pub tpm_writes: u64,
}
