//! Why one of the manufacturer's enclaves did not do what its host asked.

use serde::{Deserialize, Serialize};

use crate::provisioning::Denial;
use crate::{Firmware, Timestamp};

/// The host reads these, so none depends on a secret.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Refusal {
    /// The request does not parse, or is not one for this enclave.
    Malformed,
    /// The authenticator names another manufacturer.
    OtherManufacturer,
    /// The authenticator names another provider.
    OtherProvider,
    /// The authenticator names another firmware level or, if the levels are the same, a second key that
    /// this firmware does not give.
    OtherFirmware {
        /// The level that the authenticator names.
        package: Firmware,
        /// The level that this machine's keys are for.
        machine: Firmware,
    },
    /// The authenticator names another CPU or pool.
    OtherTarget,
    /// This machine's keys are for a pool and the request needs a machine's, or the reverse.
    WrongRole,
    /// The authenticator has expired.
    Expired {
        /// The first second at which it no longer opens.
        at: Timestamp,
    },
    /// The authenticator expires before the epoch that it is to move to.
    BeyondExpiry {
        /// The first second at which it no longer opens.
        at: Timestamp,
    },
    /// Its major epoch is over, and it was not re-encrypted in time.
    Lapsed {
        /// When that major epoch ended.
        at: Timestamp,
    },
    /// The keystore has no key for its major epoch yet.
    NoKey {
        /// When that major epoch starts.
        from: Timestamp,
    },
    /// The authenticator does not decrypt.
    Forged,
    /// The caller's local attestation does not verify.
    Unattested,
    /// The caller's measurement is not the one that the authenticator names (H).
    OtherEnclave,
    /// The caller's signer, product, version or attributes are not the policy's.
    Policy,
    /// The caller's purpose is not the one that the authenticator names (φ).
    OtherPurpose,
    /// A sealed input is not the package's developer's, or is not whole.
    BadInput,
    /// The function takes only sealed calls.
    SealedOnly,
    /// The function was packed with more fuel than the host allows.
    TooMuchFuel,
    /// There is no keystore, or its file and the TPM's record do not belong together.
    NotProvisioned,
    /// The keystore was made under other firmware.
    FirmwareChanged,
    /// A rotation is under way or was cut off, so old keys may not be erased yet.
    Unsettled,
    /// The TPM failed, or the host changed its answers.
    Tpm(String),
    /// The host failed a call.
    Host,
    /// An SGX or RDRAND instruction failed.
    Cpu,
    /// The connection to the server broke.
    Connection(String),
    /// The server did not prove that it is the manufacturer's.
    UntrustedServer,
    /// The manufacturer's server refused to issue the key.
    Denied(Denial),
}
