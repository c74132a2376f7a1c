//! `bellerophon seal` and `bellerophon open`: a developer's or a customer's private line to an enclave.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use developer::{Answers, App, Document, Recipient, ReplyKey, Request, Witnessed};
use disk::{Access, FileKind, Replacement};
use documents::time::show;
use encryptor::{PackageError, PackageFile, Payload, PayloadKind};
use failure::Code;

use crate::app::OwnerOption;
use crate::error::{Error, Result};
use crate::function::{self, CallOptions};
use crate::recipient;
use crate::ui::{self, Facts};

#[derive(clap::Args)]
pub struct Seal {
    /// The package of yours that is to open it
    #[arg(value_name = "PKG", required_unless_present = "to")]
    package: Option<PathBuf>,
    /// Seal a third party's request for this app or this package, with no key
    #[arg(long, value_name = "APP.toml|PKG", requires = "reply_key", conflicts_with_all = ["package", "app"])]
    to: Option<PathBuf>,
    /// Where to write the only key that opens the request's reply
    #[arg(long, value_name = "FILE", requires = "to", conflicts_with = "package")]
    reply_key: Option<PathBuf>,
    // The package's own header is no guide: a host may have written it.
    #[command(flatten)]
    recipient: recipient::Arguments,
    /// The file to seal [default: standard input]
    #[arg(short, long, value_name = "FILE")]
    input: Option<PathBuf>,
    /// Where to write it [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    key: OwnerOption,
    #[command(flatten)]
    call: CallOptions,
}

#[derive(clap::Args)]
pub struct Open {
    /// The package that made the result
    #[arg(value_name = "PKG", required_unless_present = "reply_key")]
    package: Option<PathBuf>,
    /// The sealed result [default: standard input]
    result: Option<PathBuf>,
    /// The same, by a flag
    #[arg(short, long, value_name = "RESULT", conflicts_with = "result")]
    input: Option<PathBuf>,
    /// Open the reply to a request, with the key that `seal --to` wrote and no package
    #[arg(long, value_name = "FILE", conflicts_with_all = ["package", "answers", "nonce", "app"])]
    reply_key: Option<PathBuf>,
    /// The sealed input that it must answer
    #[arg(long, value_name = "FILE", required_unless_present_any = ["nonce", "reply_key"], conflicts_with = "nonce")]
    answers: Option<PathBuf>,
    /// The nonce that it must carry
    #[arg(long, value_name = "TEXT")]
    nonce: Option<String>,
    /// Where to write it, once all of it has opened [default: standard output, as it opens]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    key: OwnerOption,
}

impl Seal {
    pub fn stdout_is_data(&self) -> bool {
        self.output.is_none()
    }

    pub fn run(self) -> Result<()> {
        if let Some((to, reply_key)) = self.to.as_ref().zip(self.reply_key.as_ref()) {
            return self.request(to, reply_key);
        }
        let package = PackageFile::load(self.package.as_ref().expect("it is required"))?;
        let is_function = matches!(package.contents()?.payload, Payload::Function { .. });
        let developer = self.key.load()?;
        developer.check_own(&package)?;
        let recipient = self.recipient.load()?;
        self.recipient.warn_of_rsa(&developer);

        if !is_function && self.call.is_empty() {
            let prepared = developer.prepare_input(&package, &recipient)?;
            recipient::warn_of_old_reader(&recipient, Some(&package));
            let input = source(self.input.as_deref())?;
            return deliver_sealed(self.output.as_deref(), &recipient, |out| {
                prepared.seal(input, out)
            });
        }
        let prepared =
            developer.prepare_call(&package, &recipient).map_err(|error| match error {
                developer::Error::Package(PackageError::OtherPayload {
                    found: PayloadKind::Program,
                    ..
                }) => Error::usage(
                    "only a function's call has an export and arguments; a program reads its input",
                ),
                other => self.recipient.explain(other),
            })?;
        recipient::warn_of_old_reader(&recipient, None);
        let sealed = prepared.seal(&self.call.with_input(self.input)?)?;
        deliver_sealed(self.output.as_deref(), &recipient, |out| out.write_all(&sealed))
    }

    fn request(&self, to: &Path, reply_key: &Path) -> Result<()> {
        if !self.call.is_empty() {
            return Err(Error::usage("a request has no export or arguments; a program reads it"));
        }
        let recipient = self.recipient.load()?;
        let request = match FileKind::of(&disk::read_start(to, 8)?) {
            Some(FileKind::Package) => Request::to_package(&PackageFile::load(to)?, &recipient),
            _ => Request::to_app(&App::load(to)?, &recipient),
        }?;
        let input = source(self.input.as_deref())?;
        let kind = FileKind::document::<ReplyKey>();
        if reply_key.metadata().is_ok_and(|old| old.len() > 0)
            && FileKind::of(&disk::read_start(reply_key, 4096)?) != Some(kind)
        {
            return Err(disk::Error::WouldReplace {
                path: reply_key.into(),
                why: "is not a reply key",
            }
            .into());
        }
        // A failure leaves the key of the earlier request.
        let key = Replacement::begin(reply_key, Access::Private)?;
        key.with_file(|mut file| file.write_all(request.reply_key().to_text().as_bytes()))?;
        deliver_sealed(self.output.as_deref(), &recipient, |out| request.seal(input, out))?;
        Ok(key.commit()?)
    }
}

impl Open {
    pub fn stdout_is_data(&self) -> bool {
        self.output.is_none()
    }

    pub fn run(mut self) -> Result<()> {
        self.result = self.result.or(self.input.take());
        if let Some(path) = &self.reply_key {
            let reply = ReplyKey::load(path)?.open(source(self.result.as_deref())?);
            return self.copy(reply.map_err(|error| explain(error, self.result.as_deref()))?);
        }
        let package = PackageFile::load(self.package.as_ref().expect("it is required"))?;
        let contents = package.contents()?;
        ui::mention(contents.package.header.identity.manufacturer.silicon);
        let developer = self.key.load()?;
        developer.check_own(&package)?;
        let answers = match self.answers.as_deref() {
            path @ Some(_) => {
                Answers::input(source(path)?).map_err(|error| explain(error, path))?
            }
            None => Answers::nonce(self.nonce.as_deref().unwrap_or_default()),
        };
        let sealed = source(self.result.as_deref())?;
        let explain = |error| explain(error, self.result.as_deref());
        if let Payload::Function { .. } = contents.payload {
            self.report_call(developer.open_call(&package, answers, sealed).map_err(explain)?)
        } else {
            self.copy(developer.open(&package, answers, sealed).map_err(explain)?)
        }
    }

    fn copy(&self, mut result: impl Read) -> Result<()> {
        let mut forged = false;
        let copied = deliver(self.output.as_deref(), Access::Private, |out| {
            io::copy(&mut result, out)
                .map(drop)
                .inspect_err(|error| forged = error.kind() == ErrorKind::InvalidData)
        });
        if forged {
            return Err(developer::Error::ForgedResult.into());
        }
        copied?;
        // The reader may have had enough, but only the end shows that the result is whole.
        io::copy(&mut result, &mut io::sink()).map_err(developer::Error::from)?;
        Ok(())
    }

    fn report_call(&self, witnessed: Witnessed) -> Result<()> {
        let Witnessed { export, args, stdin_sha256, outcome } = witnessed;
        if self.nonce.is_some() {
            let (export, stdin) = (export.unwrap_or("_start".into()), hex::encode(stdin_sha256));
            // In full, however random it looks: the developer must check it.
            let _ = writeln!(
                io::stderr(),
                "note: the host called {export:?} with {args:?}, and input of SHA-256 {stdin}"
            );
        }
        // A failed call leaves an existing file as it was.
        let output = self.output.as_deref().filter(|_| outcome.fault.is_none());
        function::report(outcome, |printed| {
            if output.is_none() && ui::wants_json() && !self.stdout_is_data() {
                // Standard output is kept for the failure's JSON.
                let _ = io::stderr().write_all(printed);
                return Ok(());
            }
            deliver(output, Access::Private, |out| out.write_all(printed))
        })
    }
}

/// Names the file that should be a sealed input or result, and says what it is if it is another of ours.
fn explain(error: developer::Error, path: Option<&Path>) -> Error {
    let name = path.unwrap_or(Path::new("the input"));
    let (wanted, own_kind, why) = match error {
        developer::Error::NotAnInput(why) => ("a sealed input", None, why),
        developer::Error::NotAResult(why) => ("a sealed result", Some(FileKind::SealedResult), why),
        developer::Error::Newer(newer) => {
            return disk::Error::Newer { path: name.into(), newer }.into();
        }
        other => return other.into(),
    };
    let start = path.filter(|path| path.is_file()).map(|path| disk::read_start(path, 1 << 20));
    let found = start.and_then(|start| FileKind::of(&start.ok()?));
    let name = name.display();
    match found.filter(|found| Some(found) != own_kind.as_ref()) {
        Some(found) => Error::new(Code::WrongKind, format!("{name} is {found}, not {wanted}")),
        None => Error::new(Code::Malformed, format!("{name} is not {wanted}: {why}")),
    }
}

fn source(path: Option<&Path>) -> Result<Box<dyn Read>> {
    let Some(path) = path else { return Ok(Box::new(io::stdin().lock())) };
    // A folder opens, and fails only when it is read.
    if path.is_dir() {
        disk::read_start(path, 1)?;
    }
    Ok(Box::new(File::open(path).map_err(disk::Error::io("read", path))?))
}

fn deliver_sealed(
    path: Option<&Path>,
    recipient: &Recipient,
    fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<()> {
    ui::mention(recipient.identity().manufacturer.silicon);
    if path.is_none() {
        ui::refuse_terminal()?;
    }
    ui::progress("Sealing", || deliver(path, Access::Public, fill))?;
    let deadline = recipient.reencrypt_by().map(show);
    if path.is_some() {
        let facts = Facts::default().with("target", recipient.identity().target.to_string());
        return facts
            .with("reencrypt_by", deadline)
            .with("expires", show(recipient.expires()))
            .with("post_quantum", recipient.is_post_quantum())
            .print();
    }
    if let Some(deadline) = deadline {
        ui::tell(format_args!("reencrypt by  {deadline}"));
    }
    Ok(())
}

fn deliver(
    path: Option<&Path>,
    access: Access,
    fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<()> {
    match path.inspect(|path| disk::sweep(path)) {
        Some(path) => Ok(disk::write(path, access, fill)?),
        None => ui::to_stdout(fill),
    }
}
