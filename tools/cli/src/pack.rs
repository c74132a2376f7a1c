//! `bellerophon pack`.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use bytesize::ByteSize;
use clap::builder::TypedValueParser;
use clap::error::ErrorKind;
use developer::{Packed, Program, ProgramError, Sizes};
use failure::Coded;

use crate::developer::KeyOption;
use crate::error::{Error, Result};
use crate::{inspect, recipient, ui};

/// Debug information can make an ELF much larger than its image.
const MAX_ELF_SIZE: u64 = 4 << 30;

#[derive(clap::Args)]
pub struct Arguments {
    /// The program, from `bellerophon build`
    elf: PathBuf,
    #[command(flatten)]
    recipient: recipient::Arguments,
    /// Where to write the package
    #[arg(short, long, value_name = "PKG")]
    output: PathBuf,
    /// A file that the program can read, by that name, through the SDK
    #[arg(long = "secret", value_name = "NAME=FILE", value_parser = NameAndFile)]
    secrets: Vec<(String, PathBuf)>,
    /// The size of the program's heap
    #[arg(long, value_name = "SIZE", default_value = "64MiB")]
    heap: ByteSize,
    /// The size of each thread's stack
    #[arg(long, value_name = "SIZE", default_value = "1MiB")]
    stack: ByteSize,
    /// The most threads at once, the main one included
    #[arg(long, value_name = "N", default_value_t = 16)]
    threads: u32,
    #[command(flatten)]
    key: KeyOption,
    /// Let the host leave the decrypted code writable, as CPUs without SGX2 must
    #[arg(long)]
    allow_writable_code: bool,
}

pub fn run(arguments: Arguments) -> Result<()> {
    let Arguments { elf: path, output, heap, stack, threads, allow_writable_code, .. } = arguments;
    let sizes = Sizes::new(heap.0, stack.0, threads)?;
    let elf = disk::read_marked(&path, b"\x7fELF", MAX_ELF_SIZE)?;
    let explain = |error| explain(error, &path, &elf);
    let program = Program::with_sizes(&elf, sizes).map_err(explain)?;
    let developer = arguments.key.load_or_make()?;
    let recipient = arguments.recipient.load()?;
    developer.check_scheme(&recipient)?;
    let program = program
        .secret_files(&arguments.secrets)
        .map_err(|error| explain_secret(error, &arguments.secrets))?
        .allow_writable_code(allow_writable_code);
    for instruction in program.illegal_instructions() {
        ui::tell(format_args!(
            "warning: the program contains {instruction}, which faults in an enclave if it is reached"
        ));
    }
    let pack = || developer.pack(&program, &recipient, &output);
    report(&ui::progress("Encrypting and signing", pack).map_err(explain)?)
}

/// Prints whom a new package is for.
pub fn report(Packed { header, mrenclave, .. }: &Packed) -> Result<()> {
    ui::mention(header.identity.manufacturer.silicon);
    inspect::header(header).with("mrenclave", hex::encode(mrenclave)).print()
}

/// Names the program's file, if the failure is about it.
fn explain(error: developer::Error, path: &Path, elf: &[u8]) -> Error {
    let developer::Error::Program(why) = &error else { return error.into() };
    let message = match why {
        ProgramError::NotElf => {
            let what = disk::Error::wrong_kind(path, elf, "an x86-64 ELF program");
            format!("{what}; give `pack` the file that `bellerophon build` prints")
        }
        ProgramError::NotForSgx => format!(
            "{} is an ordinary Linux program, not one built for SGX; build it with `bellerophon build`",
            path.display()
        ),
        _ => format!("cannot pack {}: {why}", path.display()),
    };
    Error::new(error.code(), message)
}

/// What follows `NAME=` may be the secret itself. It is repeated only if it reads as a plain path.
fn explain_secret(error: developer::Error, secrets: &[(String, PathBuf)]) -> Error {
    let developer::Error::File(disk::Error::Io { path, cause, .. }) = &error else {
        return error.into();
    };
    let is_plain = |byte: &u8| byte.is_ascii_lowercase() || b"./-_".contains(byte);
    let is_path = path.exists() || path.as_os_str().as_encoded_bytes().iter().all(is_plain);
    match secrets.iter().find(|(_, file)| file == path && !is_path) {
        Some((name, _)) => Error::new(
            error.code(),
            format!(
                "cannot read the file of the secret {name:?}: {cause}; --secret takes NAME=FILE"
            ),
        ),
        None => error.into(),
    }
}

/// Unlike a parser that is a function, it does not repeat what it refuses.
#[derive(Clone)]
struct NameAndFile;

impl TypedValueParser for NameAndFile {
    type Value = (String, PathBuf);

    fn parse_ref(
        &self,
        command: &clap::Command,
        _: Option<&clap::Arg>,
        text: &OsStr,
    ) -> Result<Self::Value, clap::Error> {
        const EXPECTED: &str =
            "--secret takes NAME=FILE: a name of up to 255 bytes, =, and a file's path";
        text.to_str()
            .and_then(|text| text.split_once('='))
            .filter(|(name, file)| Program::is_secret_name(name) && !file.is_empty())
            .map(|(name, file)| (name.into(), file.into()))
            .ok_or_else(|| command.clone().error(ErrorKind::ValueValidation, EXPECTED))
    }
}
