//! What a program in a Bellerophon package may link. None has to.
//!
//! ```
//! match bellerophon_sdk::secret("api-token") {
//!     Some(token) => println!("the token has {} bytes", token.expose().len()),
//!     None => eprintln!("pack this program with --secret api-token=FILE"),
//! }
//! ```
//!
//! A running program can also take further secrets from its developer, and answer in private:
//!
//! ```no_run
//! use std::io;
//!
//! let mut input = bellerophon_sdk::Input::open(io::stdin())?;
//! let mut output = input.reply(io::stdout())?;
//! io::copy(&mut input, &mut output)?;
//! output.finish()?;
//! # io::Result::Ok(())
//! ```
//!
//! A service also has [`Volume`], [`State`], a third party's [`Request`] and, with the feature
//! `https`, a server.
//!
//! Under `bellerophon dev` there is no key. An input is then read in clear, and each result and
//! receipt is written in clear, after a line that says so.

#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing)]

pub mod files;
#[cfg(feature = "https")]
pub mod https;
mod input;
#[doc(hidden)]
pub mod link;
#[doc(hidden)]
pub mod mounts;
mod state;
#[doc(hidden)]
pub mod table;
mod volume;

use std::{fmt, io};

pub use files::variable;
pub use input::{Input, Output, Request};
pub use state::State;
pub use volume::{Volume, VolumeFile};

/// The content of a file that was given to `bellerophon pack --secret`.
#[derive(Clone, Copy)]
pub struct Secret(&'static [u8]);

impl Secret {
    /// The file's bytes, unchanged.
    pub fn expose(self) -> &'static [u8] {
        self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

/// The secret that was packed under `name`. A native build has none.
///
/// An SGX build that calls this must be launched from a package: other loaders
/// leave no pages where the secrets lie.
pub fn secret(name: &str) -> Option<Secret> {
    table::entry(name).filter(|_| name != link::ENTRY).map(Secret)
}

/// `result`, with the proof that this package gave it for `nonce`. Write it out as it is.
///
/// Whoever chose the nonce checks it with `bellerophon receipt verify`, and needs no secret
/// and no server. It hides nothing: to keep a result private, seal it first.
///
/// ```no_run
/// use std::io::{self, Write};
///
/// let nonce = std::env::args().nth(1).unwrap_or_default();
/// io::stdout().write_all(&bellerophon_sdk::receipt(nonce, "42")?)?;
/// # io::Result::Ok(())
/// ```
pub fn receipt(nonce: impl AsRef<[u8]>, result: impl AsRef<[u8]>) -> io::Result<Vec<u8>> {
    let mut receipt = match table::is_development() {
        true => b"NOT A RECEIPT: a debug enclave proves nothing.\n".into(),
        false => link::receipt(link::receipt_purpose(nonce.as_ref(), result.as_ref()))?,
    };
    receipt.extend(result.as_ref());
    Ok(receipt)
}

/// Ends the program, and tells its host `status`, which `bellerophon run --exit-code` passes on.
///
/// [`std::process::exit`] in an enclave says only whether the status is zero.
pub fn exit(status: u8) -> ! {
    if status != 0 && cfg!(target_env = "sgx") {
        link::tell(link::STATUS, &[status]);
    }
    std::process::exit(status.into())
}
