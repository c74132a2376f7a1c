//! Makes `tests/vectors` afresh, with new keys. Vectors that were released must stay as they are.

mod companions;
mod enclaves;
mod keys;
mod messages;
mod programs;
mod services;

use std::fs;

use bellerophon_formats::folder;

fn main() {
    if std::env::args().any(|word| word == "services") {
        return services::write();
    }
    let (machine, enclave) = (keys::Machine::new(), enclaves::write());
    machine.write_keystores();
    machine.write_authenticators(&enclave.sigstruct);
    machine.write_packages(&enclave);
    messages::write_wire(&machine);
    messages::write_tpm();
    companions::write_receipts(&machine.identity, enclave.sigstruct.enclavehash);
    companions::write_surnames();
    companions::write_hases();
    programs::write_files();
    programs::write_calls();
    services::write();
}

fn save(format: &str, name: &str, bytes: impl AsRef<[u8]>) {
    fs::create_dir_all(folder(format)).unwrap();
    fs::write(folder(format).join(name), bytes).unwrap();
}

/// `bytes`, with `new` written over them at `at`.
fn with(bytes: &[u8], at: usize, new: &[u8]) -> Vec<u8> {
    [&bytes[..at], new, &bytes[at + new.len()..]].concat()
}

fn flipped(bytes: &[u8], at: usize) -> Vec<u8> {
    with(bytes, at, &[bytes[at] ^ 1])
}
