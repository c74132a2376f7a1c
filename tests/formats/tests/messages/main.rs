//! Pins the bytes of each message, refusal and label to a line of `tests/vectors/*.txt`.
//!
//! Values name their fields, and no two fields of one value are alike, so a swap shows.

mod approval;
mod attestation;
mod daemon;
mod enclave;
mod function;
mod labels;
mod pins;
mod provisioning;
mod values;
