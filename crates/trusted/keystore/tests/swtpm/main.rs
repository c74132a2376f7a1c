//! The keystore against real swtpm processes.

mod cuts;
mod damage;
mod faults;
mod issuer;
mod machine;
mod model;
mod opening;
mod reading;
mod reissuing;
mod rollback;
mod rotation;
