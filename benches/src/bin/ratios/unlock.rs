//! The rows that run in enclaves: getting a key from the real daemon, and calling a function.

use std::fs;
use std::time::Duration;

use anyhow::{Result, ensure};
use blst::{blst_fp12, min_pk};
use encryptor::Package;
use launch::function::{Call, Order, plain_outcome};
use launch::request::Invoke;
use launch::steps::{self, Stub};

use crate::cloud::{Cloud, RECIPIENT};
use crate::harness::{Table, Time, cpu, take_turns, wall};

/// Small, so that the stub has little to decrypt once it holds κ.
pub const PROGRAM: &str = "online";
const ROUNDS: usize = 301;

pub fn rows(cloud: &Cloud, table: &mut Table) -> Result<()> {
    prepare(cloud)?;
    table.compare("unlock", 5.0, ROUNDS, [&mut unlock(cloud)?, &mut pairing])?;
    // The enclave runs no module that is in clear, so there is nothing to subtract: this is the
    // whole call, and an upper bound on what its encryption costs.
    let [plain, sealed, pairing] = take_turns(
        ROUNDS,
        [&mut call(cloud, plain())?, &mut call(cloud, sealed(cloud)?)?, &mut pairing],
    )?;
    table.add("function", Some(5.0), [plain, pairing]);
    let more = Time {
        least_ms: sealed.least_ms - plain.least_ms,
        median_ms: sealed.median_ms - plain.median_ms,
    };
    table.add("function-sealed", Some(5.0), [more, pairing]);
    Ok(())
}

/// The same work in enclaves that are hardened against LVI, with the usual ones as baseline.
pub fn hardened(usual: &Cloud, table: &mut Table) -> Result<()> {
    let hardened = &Cloud::up(&usual.target, "bellerophon-lvi")?;
    for cloud in [usual, hardened] {
        prepare(cloud)?;
        cloud.pack("ballast-40")?;
    }
    table.add("unlock-lvi", None, take_turns(101, [&mut unlock(hardened)?, &mut unlock(usual)?])?);
    let calls = take_turns(101, [&mut call(hardened, plain())?, &mut call(usual, plain())?]);
    table.add("function-lvi", None, calls?);
    let launch = |cloud: &Cloud| Ok(cloud.run("ballast-40")?.time);
    let launches = take_turns(15, [&mut || launch(hardened), &mut || launch(usual)]);
    table.add("launch-40mib-lvi", None, launches?);
    Ok(())
}

/// From the stub's first entry until it has κ and has decrypted [`PROGRAM`], which is packed.
pub fn unlock(cloud: &Cloud) -> Result<impl FnMut() -> Result<Duration>> {
    let (bytes, host) = (fs::read(cloud.join(&format!("{PROGRAM}.pkg")))?, cloud.host()?);
    Ok(move || {
        let (package, mut daemon) = (Package::parse(&bytes)?, host.connect()?);
        let enclave = steps::load(&*host.cpu()?, &package.enclave()?)?;
        wall(|| Ok(Stub(&enclave).fetch_key(&mut daemon, package.authenticator)?))
    })
}

/// A Miller loop and a final exponentiation.
pub fn pairing() -> Result<Duration> {
    let secret = min_pk::SecretKey::key_gen(&[1; 32], &[]).expect("the seed is long enough");
    let (p, q) = (secret.sk_to_pk().into(), secret.sign(&[], &[], &[]).into());
    cpu(|| Ok(blst_fp12::miller_loop(&q, &p).final_exp()))
}

pub fn prepare(cloud: &Cloud) -> Result<()> {
    cloud.pack(PROGRAM)?;
    fs::write(cloud.join("add.wat"), include_str!("../../../../examples/functions/add.wat"))?;
    cloud.bellerophon(&format!("function pack add.wat {RECIPIENT} -o add.pkg")).map(drop)
}

pub fn plain() -> Order {
    let args = vec!["40".into(), "2".into()];
    Order::Plain(Call { export: Some("add".into()), args, stdin: Vec::new() })
}

fn sealed(cloud: &Cloud) -> Result<Order> {
    cloud.bellerophon(&format!("seal add.pkg {RECIPIENT} -o call --export add -- 40 2"))?;
    Ok(Order::Sealed(fs::read(cloud.join("call"))?))
}

/// One call of `add`, through the daemon's socket.
fn call(cloud: &Cloud, order: Order) -> Result<impl FnMut() -> Result<Duration>> {
    call_in(cloud, "add.pkg", order)
}

pub fn call_in(
    cloud: &Cloud,
    package: &str,
    order: Order,
) -> Result<impl FnMut() -> Result<Duration> + use<>> {
    let (is_plain, mut daemon) = (matches!(order, Order::Plain(_)), cloud.host()?.connect()?);
    let request = Invoke { package: fs::read(cloud.join(package))?, order, tenant: None };
    Ok(move || {
        let request = request.clone();
        wall(|| {
            let answer = daemon.ask(request)?;
            ensure!(!is_plain || plain_outcome(&answer)?.stdout == b"42\n", "a wrong sum");
            Ok(())
        })
    })
}
