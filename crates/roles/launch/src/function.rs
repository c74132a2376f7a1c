//! What a caller of a function needs, beside [`crate::request::Invoke`].

use protocol::function::WIRE;
pub use protocol::function::{Call, Order, Outcome};

use crate::{Error, Result};

/// Refuses a call that is not `within` its limits.
pub fn check_limits(within: bool) -> Result<()> {
    within.then_some(()).ok_or(Error::CallTooLarge)
}

/// Decodes the reply to a plain order.
pub fn plain_outcome(reply: &[u8]) -> Result<Outcome> {
    Ok(WIRE.decode(reply)?.1)
}
