//! Failures, and what to do about them.

use tpm2_protocol::data::{TpmCc, TpmRc, TpmRcBase as Rc};

/// The result of talking to a TPM.
pub type Result<T> = std::result::Result<T, Error>;

/// Why an operation failed. The host can provoke any of these, even if the TPM did as asked.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The TPM, or the host in its name, says that the index is absent, unwritten or not ours.
    /// The session can go on to create it.
    #[error("the TPM says that the index is absent, unwritten or another's; was the TPM cleared?")]
    Unusable,
    /// The transport failed.
    #[error("cannot reach the TPM: {0}")]
    Transport(std::io::Error),
    /// A reply is malformed or fails authentication.
    #[error("the TPM's reply is garbled or forged; check what relays the TPM's traffic")]
    Forged,
    /// The TPM does not show the expected endorsement key.
    #[error("this is not the enrolled TPM; if the TPM was replaced, enrol the machine again")]
    WrongTpm,
    /// The TPM answered with an error.
    #[error("the TPM refused {command}: {}", explain(*.command, *.code))]
    Refused {
        /// The command that it refused.
        command: TpmCc,
        /// Its response code.
        code: u32,
    },
    /// The caller asked for something impossible.
    #[error("{0}")]
    Invalid(&'static str),
    /// There is no randomness for nonces and keys.
    #[error("the random number generator failed")]
    Random,
}

impl Error {
    /// The TPM's response code, less the number of the argument that it blames.
    pub(crate) fn reason(&self) -> Option<Rc> {
        match self {
            Self::Refused { code, .. } => TpmRc::try_from(*code).ok().map(|rc| rc.base()),
            _ => None,
        }
    }
}

fn explain(command: TpmCc, code: u32) -> String {
    let Ok(rc) = TpmRc::try_from(code).map(|rc| rc.base()) else {
        return format!("look up code {code:#x} in the vendor's manual");
    };
    let advice = match (rc, command) {
        (Rc::BadAuth, TpmCc::CreatePrimary) => {
            "its endorsement password must be empty or given; if it is, the session was lost or tampered with"
        }
        (Rc::BadAuth, TpmCc::NvDefineSpace | TpmCc::NvUndefineSpace) => {
            "its owner password must be empty or given; if it is, try again"
        }
        (Rc::BadAuth | Rc::ReferenceS0 | Rc::ReferenceH0, _) => "the session was lost; try again",
        (Rc::Curve | Rc::Hash, _) => "it lacks this curve; enrol with the other one",
        (Rc::Hierarchy, _) => "a hierarchy is disabled; enable it in the firmware setup",
        (Rc::Initialize, _) => "it was not started; enable it in the firmware setup",
        (Rc::NvSpace, _) => "its storage is full; remove indexes that are not in use",
        (Rc::NvRate, _) => "it is limiting writes to spare its flash; write less often",
        (Rc::Retry | Rc::Yielded | Rc::Testing | Rc::NvUnavailable, _) => "it is busy; try again",
        (Rc::ObjectMemory | Rc::SessionMemory | Rc::SessionHandles, _) => {
            "its slots are taken; stop other programs that use it"
        }
        _ => "if this persists, restart the machine to reset the TPM",
    };
    format!("{advice} ({rc}, {code:#x})")
}
