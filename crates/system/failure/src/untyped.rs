//! A failure with no code: what the first release's functions return, and its daemon sends.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use crate::{Coded, Kind};

/// What failed, as a sentence.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    /// Its exit status.
    pub kind: Kind,
    /// The sentence.
    pub message: String,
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

impl<E: Coded> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::new(error.code().kind(), error)
    }
}

impl Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Failure {}
