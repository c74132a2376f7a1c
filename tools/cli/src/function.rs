//! `bellerophon function`.

use std::io::{self, IsTerminal, Read};
use std::path::PathBuf;

use developer::Function;
use encryptor::{Package, PackageFile};
use failure::{Code, Coded};
use protocol::function::{Call, DEFAULT_FUEL, MAX_ARGUMENTS, MAX_STREAM, Order, Outcome};

use crate::developer::KeyOption;
use crate::error::{Error, Result};
use crate::host::HostOption;
use crate::{pack, recipient, ui};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Encrypt a WebAssembly module for one machine
    Pack(Pack),
    /// Call a packed module in this machine's function enclave, and print the results
    Invoke(Invoke),
}

#[derive(clap::Args)]
pub struct Pack {
    /// The module, in binary or as .wat text
    wasm: PathBuf,
    #[command(flatten)]
    recipient: recipient::Arguments,
    /// Where to write the package
    #[arg(short, long, value_name = "PKG")]
    output: PathBuf,
    /// The most work in one call, in about one unit per ten instructions
    #[arg(long, value_name = "N", default_value_t = DEFAULT_FUEL)]
    fuel: u64,
    /// Refuse every call that you did not make with `bellerophon seal`
    #[arg(long)]
    sealed_only: bool,
    /// Let the enclave keep it between calls. Only an honest host then drops it at its expiry
    #[arg(long)]
    keep_warm: bool,
    #[command(flatten)]
    key: KeyOption,
}

#[derive(clap::Args)]
pub struct Invoke {
    /// The package
    #[arg(value_name = "PKG")]
    package: PathBuf,
    #[command(flatten)]
    host: HostOption,
    /// Make the call in this file from `bellerophon seal`, and print its sealed result
    #[arg(long, value_name = "FILE", conflicts_with_all = ["export", "args", "nonce"])]
    sealed: Option<PathBuf>,
    /// Print a result that is sealed for the developer with this nonce
    #[arg(long, value_name = "TEXT")]
    nonce: Option<String>,
    /// Whose call it is, on a host that gives each tenant an enclave
    #[arg(long, value_name = "NAME")]
    tenant: Option<String>,
    #[command(flatten)]
    call: CallOptions,
}

#[derive(clap::Args)]
pub struct CallOptions {
    /// The function to call with numbers [default: run the module as a WASI command]
    #[arg(long, value_name = "NAME")]
    export: Option<String>,
    /// The function's numbers, or the command's arguments
    #[arg(last = true)]
    args: Vec<String>,
}

pub fn run(command: Command) -> Result<()> {
    match command {
        Command::Pack(arguments) => arguments.run(),
        Command::Invoke(arguments) => arguments.run(),
    }
}

impl Command {
    pub fn stdout_is_data(&self) -> bool {
        matches!(self, Self::Invoke(_))
    }
}

impl Pack {
    fn run(self) -> Result<()> {
        let function = Function::load(&self.wasm).map_err(|error| match &error {
            developer::Error::Module(why) => {
                Error::new(error.code(), format!("cannot pack {}: {why}", self.wasm.display()))
            }
            _ => error.into(),
        })?;
        let function =
            function.fuel(self.fuel).sealed_only(self.sealed_only).keep_warm(self.keep_warm);
        let (developer, recipient) = (self.key.load_or_make()?, self.recipient.load()?);
        let packed = developer.pack_function(&function, &recipient, &self.output);
        let facts = pack::describe(&packed.map_err(|error| self.recipient.explain(error))?);
        self.recipient.warn_of_rsa(&developer);
        recipient::warn_of_old_reader(&recipient, None);
        facts.and(recipient::describe(&[recipient])).print()
    }
}

impl Invoke {
    fn run(self) -> Result<()> {
        let package = PackageFile::load_within(&self.package, Package::MAX_FUNCTION)?;
        package.function()?;
        let order = match (self.sealed, self.nonce) {
            (Some(file), _) => {
                Order::Sealed(disk::read(&file, (MAX_STREAM + 2 * MAX_ARGUMENTS) as u64)?)
            }
            (None, Some(nonce)) => Order::ForNonce(self.call.with_input(None)?, nonce.into()),
            (None, None) => Order::Plain(self.call.with_input(None)?),
        };
        let is_plain = matches!(order, Order::Plain(_));
        if !is_plain {
            ui::refuse_terminal()?;
        }
        let request =
            launch::request::Invoke { package: package.into_bytes(), order, tenant: self.tenant };
        let answer = self.host.open()?.connect()?.ask(request)?;
        if !is_plain {
            return ui::write(&answer);
        }
        report(launch::function::plain_outcome(&answer)?, ui::write)
    }
}

impl CallOptions {
    pub fn is_empty(&self) -> bool {
        self.export.is_none() && self.args.is_empty()
    }

    /// A command gets standard input, unless that is a terminal. A function of numbers waits for none.
    pub fn with_input(self, file: Option<PathBuf>) -> Result<Call> {
        let mut stdin = Vec::new();
        if let Some(file) = file {
            stdin = disk::read(&file, MAX_STREAM as u64)?;
        } else if self.export.is_none() && !io::stdin().is_terminal() {
            let read = io::stdin().take(MAX_STREAM as u64 + 1).read_to_end(&mut stdin);
            read.map_err(|why| Error::new(Code::Io, format!("cannot read standard input: {why}")))?;
        }
        let call = Call { export: self.export, args: self.args, stdin };
        launch::function::check_limits(call.is_within_limits())?;
        Ok(call)
    }
}

/// Passes on what a call printed, and how it ended.
pub fn report(outcome: Outcome, print: impl FnOnce(&[u8]) -> Result<()>) -> Result<()> {
    let _ = io::Write::write_all(&mut io::stderr(), &outcome.stderr);
    print(&outcome.stdout)?;
    outcome.fault.map_or(Ok(()), |fault| Err(launch::Error::Function(fault).into()))
}
