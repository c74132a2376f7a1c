//! A failure, as a sentence and an exit status.

use std::fmt::{self, Display};
use std::io::{self, ErrorKind};
use std::path::Path;

use serde::{Deserialize, Serialize};

/// The result of anything that a user asked for.
pub type Result<T, E = Failure> = std::result::Result<T, E>;

/// What failed and the likely fix.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    /// Whose fault it is.
    pub kind: Kind,
    /// The sentence.
    pub message: String,
}

/// The kinds of failure, each with its exit status.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    /// The enclave program failed.
    Program = 1,
    /// Bad usage, or a malformed file.
    Usage = 2,
    /// A check of identity, measurement, signature, policy or time failed.
    Refused = 3,
    /// A device, the TPM, the daemon or the server failed.
    Environment = 4,
}

impl Failure {
    /// A failure of `kind`.
    pub fn new(kind: Kind, message: impl Display) -> Self {
        Self { kind, message: message.to_string() }
    }

    /// Bad usage, or a malformed file.
    pub fn usage(message: impl Display) -> Self {
        Self::new(Kind::Usage, message)
    }

    /// A failed check.
    pub fn refused(message: impl Display) -> Self {
        Self::new(Kind::Refused, message)
    }

    /// A fault in the surroundings.
    pub fn environment(message: impl Display) -> Self {
        Self::new(Kind::Environment, message)
    }
}

/// Why `path` could not be read, written or made.
pub(crate) fn failure(verb: &str, path: &Path, error: io::Error) -> Failure {
    use ErrorKind::*;
    let kind = match error.kind() {
        NotFound | IsADirectory | NotADirectory | InvalidFilename | InvalidInput
        | AlreadyExists => Kind::Usage,
        _ => Kind::Environment,
    };
    Failure::new(kind, format!("cannot {verb} {}: {error}", path.display()))
}

impl Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Failure {}
