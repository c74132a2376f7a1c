//! Keeps a machine's keys current, and serves its launches and functions.
//!
//! Nothing here sees a key, and no guarantee rests on it. [`serve`] runs the daemon, and [`ask`]
//! puts a request to it, or carries the request out if it is not running.

#![forbid(unsafe_code)]

mod answer;
mod card;
mod carrier;
mod chip;
mod enclaves;
mod error;
pub mod folder;
mod functions;
mod init;
mod machine;
mod metrics;
pub mod quoting;
mod receipts;
mod refusal;
pub mod reissue;
mod relay;
mod serve;
mod service;
mod shared_tpm;
pub mod stored;
mod timekeeper;
mod upkeep;

pub use answer::ask;
pub use carrier::{Carrier, connect, probe_server, probe_signer};
pub use chip::{TpmOptions, lacks_tpm_password};
pub use error::{Error, Result};
pub use init::init;
pub use machine::Machine;
pub use serve::{Daemon, serve};
pub use service::Service;
pub use timekeeper::Jump;
pub use upkeep::Upkeep;
