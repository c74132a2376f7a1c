//! Encrypted virtual machines, booted by real firmware and a real kernel.

use std::fs;
use std::io::{Seek, SeekFrom};
use std::os::unix::fs::symlink;
use std::process::Command;
use std::thread;

use anyhow::{Context, Result, anyhow, ensure};
use documents::Published;
use payload::{Known, Stored};
use protocol::authenticator::{Authenticator, Body};
use toolchain::stdout;
use unlock::{PayloadKey, Purpose};

use crate::process::Outcome;
use crate::{Built, step};

const SECRET: &str = "The Chimera is in Lycia.";
const SYSTEM: &str = "--kernel debian/boot/vmlinuz --firmware debian/OVMF.fd --memory 512MiB";
const TO: &str = "--manufacturer cloud/manufacturer.toml --for cloud/machine-1/card.toml";
/// It takes much input, leaves a process behind, writes to the disk and ends badly.
const SCRIPT: &str = "cat; sleep 1000 & echo $RIDER > /new; cat /new > /dev/stderr; exit 7";
const OTHER_GUEST: &str = "not the one that was packed";

pub fn prepare(_: &Built) -> Result<()> {
    symlink(real::recipes::guest()?, "debian")?;
    stdout(Command::new("cp").args(["-a", "debian/root", "root"]))?;
    Ok(fs::write("root/secret", format!("Bellerophon rides.\n{SECRET}\n"))?)
}

pub fn run(built: &Built) -> Result<()> {
    let run = |arguments: &str| Outcome::of(&built.bellerophon(arguments));
    run("sandbox up cloud")?.ok()?;
    run("sandbox stop cloud server")?.ok()?;
    step("the firmware and the kernel measure what is predicted", || {
        run(&format!("vm shape {SYSTEM} --host cloud/machine-1 --add-to shapes.toml"))?.ok()
    })?;
    let pack = |name: &str| {
        built.bellerophon(&format!("vm pack root {SYSTEM} {TO} --shapes shapes.toml -o {name}"))
    };
    let package = step("nothing of the disk can be read in its package", || {
        Outcome::of(pack("vm.pkg").args(["--", "grep", "Chimera", "/secret"]))?.ok()?;
        let package = fs::read("vm.pkg")?;
        for text in ["Chimera", "/secret", "GNU C Library", "lost+found"] {
            ensure!(find(&package, 0, text).is_err(), "it has {text:?}");
        }
        Ok(package)
    })?;

    let answers = || {
        step("Debian's grep reads a secret, with the server stopped", || {
            run("vm run vm.pkg --host cloud/machine-1")?.prints(SECRET)
        })
    };
    let streams = || {
        step("a command has its streams, its variables and its status", || {
            let words = ["--env", "RIDER=Pegasus", "--", "/bin/dash", "-c", SCRIPT];
            Outcome::of(pack("script.pkg").args(words))?.ok()?;
            let input = String::from_iter((0..100_000).map(|number| format!("{number}\n")));
            fs::write("input", &input)?;
            let mut shell = Command::new("sh");
            shell.args([
                "-c",
                r#""$0" vm run script.pkg --host cloud/machine-1 --exit-code < input"#,
            ]);
            let output =
                Outcome::of(shell.arg(built.bellerophon("").get_program()))?.fails(7, "Pegasus")?;
            ensure!(output == input, "it gave back {} bytes of {}", output.len(), input.len());
            Ok(())
        })
    };
    both(answers, streams)?;

    let payload = find(&package, 0, "BLRPHGST")?;
    // LUKS2's JSON starts one block into the disk.
    let disk = find(&package, payload, r#"{"keyslots""#)? - 4096;
    let refused = |what: &'static str, at: usize, bytes: &'static [u8], why: &'static str| {
        let (mut changed, name) = (package.clone(), format!("{at}.pkg"));
        move || {
            changed[at..][..bytes.len()].copy_from_slice(bytes);
            // As a host would that wants it to boot.
            let (rest, checksum) = changed.split_last_chunk_mut().context("it is empty")?;
            *checksum = blake3::hash(&rest[payload..]).into();
            fs::write(&name, changed)?;
            step(&format!("{what} gives exit 3, and no output"), || {
                let output =
                    run(&format!("vm run {name} --host cloud/machine-1"))?.fails(3, why)?;
                ensure!(output.is_empty(), "it printed {output}");
                Ok(())
            })
        }
    };
    let line = find(&package, payload, "console=null 8250")?;
    let kernel = find(&package, line, "HdrS")? - 0x202;
    both(
        refused("a changed kernel", kernel + 0x20, b"other", OTHER_GUEST),
        refused(
            "a changed command line",
            find(&package, line, "panic=-1")?,
            b"panic=-2",
            OTHER_GUEST,
        ),
    )?;
    // The time of its first file.
    let initrd = find(&package, payload, "070701")? + 46;
    // ext4's superblock.
    let block = disk + (16 << 20) + 1024;
    both(
        refused("a changed initrd", initrd, b"1", OTHER_GUEST),
        refused("a changed block of the disk", block, b"changed", "a block of its disk"),
    )?;
    let cipher = find(&package, find(&package, disk, "\"segments\"")?, "aes-xts-plain64")?;
    let own_key = || {
        fs::write("own.pkg", with_another_key(&package, payload, initrd - 46)?)?;
        step("a key of the host's own gives exit 3", || {
            run("vm run own.pkg --host cloud/machine-1")?
                .fails(3, "not given its disk's key")
                .map(drop)
        })
    };
    both(
        refused(
            "the null cipher in LUKS2's header",
            cipher,
            b"cipher_null-ecb",
            "a block of its disk",
        ),
        own_key,
    )?;
    run("sandbox down cloud")?.ok().map(drop)
}

/// Anyone can make an authenticator for a guest.
fn with_another_key(package: &[u8], payload: usize, initrd: usize) -> Result<Vec<u8>> {
    let mut file = fs::File::open("vm.pkg")?;
    file.seek(SeekFrom::Start(payload as u64))?;
    let boot = Stored::read(&file, "vm.pkg".as_ref())?.boot;
    let shape =
        Known::emulated(payload::mrtd(&boot.firmware).context("no firmware")?, boot.size).shape();
    // The plan is the first file.
    let purpose = Purpose(unlock::hash("bellerophon guest", &[&package[initrd + 116..][..73]]));
    let policy = boot.policy(vec![shape]).context("no kernel")?;
    let body = Body::for_guest(&PayloadKey::new([1; 32]), policy, purpose);
    let header = Authenticator::read(&package[16..payload])?.1.header;
    let params = Published::load("cloud/manufacturer.toml".as_ref())?.manufacturer.params;
    let ours = Authenticator::seal(&params, &header, &body).map_err(|why| anyhow!("{why:?}"))?;
    Ok([&package[..12], &(ours.len() as u32).to_le_bytes(), &ours, &package[payload..]].concat())
}

fn find(bytes: &[u8], from: usize, text: &str) -> Result<usize> {
    let found = bytes[from..].windows(text.len()).position(|it| it == text.as_bytes());
    Ok(from + found.with_context(|| format!("the package has no {text:?}"))?)
}

/// A boot takes one core.
fn both(
    first: impl FnOnce() -> Result<()> + Send,
    second: impl FnOnce() -> Result<()>,
) -> Result<()> {
    thread::scope(|scope| {
        let first = scope.spawn(first);
        second().and(first.join().expect("a step does not panic"))
    })
}
