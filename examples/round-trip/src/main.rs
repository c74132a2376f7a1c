//! `round-trip ELF HOST CARD`: packs the program of `bellerophon new` for a card,
//! launches it on a host and opens its answer.

use std::error::Error;
use std::path::Path;
use std::time::UNIX_EPOCH;
use std::{env, fs, io, process};

use developer::{Answers, Card, Developer, Document, PackageFile, Program};
use developer::{Published, Recipient, Terms, Timestamp};
use launch::{Host, Refusal};

fn main() -> Result<(), Box<dyn Error>> {
    let args: Vec<String> = env::args().collect();
    let [_, elf, host, card] = &args[..] else { return Err("give ELF HOST CARD".into()) };
    let now = Timestamp(UNIX_EPOCH.elapsed()?.as_secs());
    let (host, path) = (Host::open(Path::new(host))?, Path::new("round-trip.pkg"));

    // The developer packs for one machine and one hour, and seals a guess.
    let published = Published::load(&host.join(Host::MANUFACTURER))?;
    let (card, terms) = (Card::load(Path::new(card))?, Terms::until(now.plus(3600)));
    let recipient = Recipient::new(&published, &card, &terms, now)?;
    let (developer, elf) = (Developer::generate(), fs::read(elf)?);
    developer.pack(&Program::new(&elf)?.secret("password", "swordfish")?, &recipient, path)?;
    let (package, mut guess) = (PackageFile::load(path)?, Vec::new());
    developer.seal(&package, &recipient, &b"swordfish"[..], &mut guess)?;

    // The host launches it, offline.
    let result = match host.launch(&package) {
        Ok(program) => program.output(&[""; 0], &guess)?,
        Err(launch::Error::Refused(Refusal::Expired { .. }, _)) => refused("expired"),
        Err(launch::Error::Refused(Refusal::OtherTarget, _)) => refused("another machine"),
        Err(other) => return Err(other.into()),
    };

    // Only the developer can read the answer, and only as the answer to that guess.
    let mut answer = developer.open(&package, Answers::input(&guess[..])?, &result[..])?;
    io::copy(&mut answer, &mut io::stdout())?;
    Ok(())
}

fn refused(why: &str) -> ! {
    eprintln!("refused: {why}");
    process::exit(3)
}
