//! The untrusted side of a machine: its folder, daemon and launches.
//!
//! Nothing here sees a key, and no guarantee rests on it.

#![forbid(unsafe_code)]

mod carrier;
mod clock;
pub mod control;
pub mod daemon;
mod explain;
mod fetch;
mod folder;
mod functions;
pub mod launch;
mod machine;
mod metrics;
mod receipts;
mod relay;
mod service;
mod stored;
mod upkeep;

pub use carrier::{Carrier, connect};
pub use clock::{ClockRecord, Trust};
pub use explain::fault as explain_fault;
pub use folder::{Config, Folder, Functions, FusesFile};
pub use functions::{Isolation, check_limits, plain_outcome};
pub use machine::Machine;
pub use receipts::measurement as receipt_enclave;
pub use service::Service;
pub use upkeep::Report;
