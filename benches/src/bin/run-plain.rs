//! The baseline of a launch: `bellerophon run`'s loader and runner, on an image that is in clear.

use std::env;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use image::SignedImage;
use launch::Host;
use platform::Enclave;
use platform::runner::{self, Exit, Network};

#[global_allocator]
static ALLOCATOR: platform::HugePages = platform::HugePages;

fn main() -> Result<()> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let [host, program @ ..] = &arguments[..] else { bail!("usage: run-plain HOST IMAGE [ARGS]") };
    let bytes = disk::read(program[0].as_ref(), u32::MAX.into())?;
    let cpu = Host::open(host.as_ref())?.cpu()?;
    let enclave = Enclave::load(&*cpu, &SignedImage::parse(&bytes)?)?;
    drop(bytes);
    let (threads, args): (_, Vec<_>) =
        (enclave.threads().len(), program.iter().map(String::as_bytes).collect());
    let exit = runner::run(enclave, threads, &args, Arc::new(Network));
    ensure!(exit == Exit::Success, "{exit:?}");
    Ok(())
}
