//! The client against real swtpm processes.

mod bench;
mod keys;
mod rsa;
mod slots;
mod storage;
mod tampering;
