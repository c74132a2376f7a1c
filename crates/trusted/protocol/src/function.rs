//! What passes between a developer, a host and the function enclave.

use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::wire::Codec;

/// How a sealed [`Call`], an [`Outcome`] and a [`Witnessed`] are written. An [`Invocation`] is a
/// request like any other, and goes by [`crate::enclave::WIRE`].
pub const WIRE: Codec = Codec(format::FUNCTION_CALLS);
/// ISVPRODID of the function enclave, which also has a signer of its own.
pub const PRODUCT: u16 = 2;
/// The name of the manufacturer's MRSIGNER in the function enclave's measured configuration.
pub const MRSIGNER: &str = "mrsigner";

/// The fuel of a call, and a host's limit on it, unless they are set.
pub const DEFAULT_FUEL: u64 = 1_000_000_000;
/// The largest module.
pub const MAX_MODULE: usize = 16 << 20;
/// The most standard input, and the most that a call may print.
pub const MAX_STREAM: usize = 4 << 20;
/// The most bytes of a call's export name, arguments and nonce.
pub const MAX_ARGUMENTS: usize = 64 << 10;
/// The largest [`Invocation`] or answer, encoded.
pub const MAX_MESSAGE: usize = MAX_MODULE + MAX_STREAM + (1 << 20);

/// What a function package encrypts.
#[derive(Serialize, Deserialize)]
pub struct Workload {
    /// Authenticates sealed calls and results.
    pub package_key: Zeroizing<[u8; 32]>,
    /// The most work in one call: about one unit per ten instructions.
    pub fuel: u64,
    /// Whether to refuse every call that the developer did not seal.
    pub sealed_only: bool,
    /// The WebAssembly module.
    #[serde(with = "crate::wire::bulk")]
    pub module: Vec<u8>,
}

/// One call of a module.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Call {
    /// A function of numbers, or `None` for a WASI command's `_start`.
    pub export: Option<String>,
    /// Its parameters in decimal, or the command's arguments.
    #[serde(with = "bounded")]
    pub args: Vec<String>,
    /// Standard input.
    pub stdin: Vec<u8>,
}

/// A call, and who is to read its outcome.
#[derive(Clone, Serialize, Deserialize)]
pub enum Order {
    /// The host makes it, and reads the [`Outcome`].
    Plain(Call),
    /// The host makes it, and gets a [`Witnessed`] outcome that is sealed with this nonce.
    ForNonce(Call, Vec<u8>),
    /// The developer made it: a sealed input that holds a [`Call`]. It is answered likewise.
    Sealed(Vec<u8>),
}

/// A request to the function enclave. The host chooses every field.
#[derive(Serialize, Deserialize)]
pub struct Invocation {
    /// Holds the key to `payload`. Its purpose is that payload's hash, so neither can be swapped.
    #[serde(with = "crate::wire::bulk")]
    pub authenticator: Vec<u8>,
    /// The package's encrypted [`Workload`].
    #[serde(with = "crate::wire::bulk")]
    pub payload: Vec<u8>,
    /// The call to make. The host may repeat a sealed one, but cannot make or change one.
    pub order: Order,
    /// The host's own limit on fuel. Too low a one refuses the call, and never cuts it short.
    pub fuel: u64,
}

/// What a call printed, and whether it succeeded.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outcome {
    /// What it printed, and then an export's results, one to a line.
    pub stdout: Vec<u8>,
    /// What it printed to standard error.
    pub stderr: Vec<u8>,
    /// Why it did not succeed, if it did not.
    pub fault: Option<Fault>,
}

/// Why a call did not succeed.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fault {
    /// The module has no such export, or the arguments do not fit it.
    BadCall(String),
    /// It trapped, passed a limit, or exited with an error.
    Failed(String),
}

/// A sealed result's content. With only a nonce the host chose the call, so that is in it too.
#[derive(Serialize, Deserialize)]
pub struct Witnessed {
    /// The export that was called.
    pub export: Option<String>,
    /// The arguments that it was given.
    pub args: Vec<String>,
    /// The SHA-256 of its standard input.
    pub stdin_sha256: [u8; 32],
    /// What the call printed, and whether it succeeded.
    pub outcome: Outcome,
}

impl Call {
    /// Whether it is within [`MAX_STREAM`] and [`MAX_ARGUMENTS`].
    pub fn is_within_limits(&self) -> bool {
        let words = self.args.iter().chain(&self.export).map(|word| word.len() + 1);
        self.stdin.len() <= MAX_STREAM && words.sum::<usize>() <= MAX_ARGUMENTS
    }
}

/// Arguments are an encoding of their own, so that their size is known before they are unpacked.
mod bounded {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    use crate::wire;

    pub fn serialize<S: Serializer>(args: &[String], out: S) -> Result<S::Ok, S::Error> {
        out.serialize_bytes(&wire::encode(&args))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(source: D) -> Result<Vec<String>, D::Error> {
        let bytes = Some(<&[u8]>::deserialize(source)?)
            .filter(|bytes| bytes.len() <= 2 * super::MAX_ARGUMENTS);
        bytes.and_then(wire::decode).ok_or(Error::custom("too many arguments"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire;

    #[test]
    fn a_call_s_limits_are_exact() {
        let fits = |(stdin, word): (usize, usize)| {
            let (export, stdin) = (Some("x".repeat(word)), vec![0; stdin]);
            Call { export, args: vec![String::new()], stdin }.is_within_limits()
        };
        let sizes = [(MAX_STREAM, MAX_ARGUMENTS - 2), (MAX_STREAM + 1, 0), (0, MAX_ARGUMENTS - 1)];
        assert_eq!(sizes.map(fits), [true, false, false]);
    }

    #[test]
    fn a_flood_of_empty_arguments_is_not_unpacked() {
        let decodes = |count| {
            let call = Call { args: vec![String::new(); count], ..Call::default() };
            wire::decode::<Call>(&wire::encode(&call)).is_some()
        };
        assert!(decodes(MAX_ARGUMENTS) && !decodes(2 * MAX_ARGUMENTS));
    }
}
