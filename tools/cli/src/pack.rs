//! `bellerophon pack`.

use std::ffi::OsString;
use std::path::PathBuf;

use developer::Packed;

use crate::app::Membership;
use crate::error::{Error, Result};
use crate::program::{Contents, ProgramFile};
use crate::{inspect, recipient, ui};

#[derive(clap::Args)]
pub struct Arguments {
    /// An ELF from `bellerophon build`, or a wasm32-wasip1 command
    program: PathBuf,
    #[command(flatten)]
    recipient: recipient::Arguments,
    /// Where to write the package
    #[arg(short, long, value_name = "PKG")]
    output: PathBuf,
    #[command(flatten)]
    contents: Contents,
    #[command(flatten)]
    app: Membership,
    /// Pack for CPUs without SGX2: the host may leave the decrypted code writable, and a WASI
    /// program is slower and gets its whole heap at launch
    #[arg(long)]
    allow_writable_code: bool,
    /// A WASI program's first arguments, such as its script. The host's come after them
    #[arg(last = true)]
    args: Vec<OsString>,
}

pub fn run(arguments: Arguments) -> Result<()> {
    let Arguments { output, contents, allow_writable_code, args, .. } = arguments;
    let file = ProgramFile::load(&arguments.program)?;
    if !file.is_wasm() && !args.is_empty() {
        return Err(Error::usage(
            "only a WASI program's arguments can be packed; give a Rust program --env or --secret",
        ));
    }
    let program = file.program(&contents, &args, !allow_writable_code)?;
    let developer = arguments.app.developer()?;
    let recipients = arguments.recipient.load_all()?;
    recipients.iter().try_for_each(|recipient| developer.check_scheme(recipient))?;
    arguments.recipient.warn_of_rsa(&developer);
    let program = arguments.app.apply(program);
    let program = file.fill(program, &contents)?.allow_writable_code(allow_writable_code);
    for instruction in program.illegal_instructions() {
        ui::tell(format_args!(
            "warning: the program contains {instruction}, which faults in an enclave if it is reached"
        ));
    }
    let doing = if file.is_wasm() { "Compiling and encrypting" } else { "Encrypting and signing" };
    let packed = ui::progress(doing, || developer.pack_for_all(&program, &recipients, &output));
    let fleet = recipient::describe(&recipients);
    describe(&packed.map_err(|error| file.explain(error))?).and(fleet).print()
}

/// Whom a new package is for.
pub fn describe(Packed { header, mrenclave, .. }: &Packed) -> ui::Facts {
    ui::mention(header.identity.manufacturer.silicon);
    inspect::header(header).with("mrenclave", hex::encode(mrenclave))
}
