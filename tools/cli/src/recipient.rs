//! The flags that say whom a package is for, and until when.

use std::path::PathBuf;

use developer::{
    Card, Caution, Developer, Document, PackageFile, Published, Recipient, Target, Terms, Timestamp,
};
use documents::time::{parse_expiry, show, show_seconds};
use failure::Coded;
use protocol::{Bytes, CpuId, PoolName};

use crate::error::{Error, Result, advice};
use crate::inspect;
use crate::ui::{self, Facts};

const ONE_KEY: &str = "the manufacturer's master key or a quantum computer would open this";

#[derive(clap::Args)]
#[group(id = "recipient")]
pub struct Arguments {
    /// The manufacturer's public file
    #[arg(long, value_name = "FILE")]
    manufacturer: PathBuf,
    /// The card of the machine or pool. A program, a volume or a virtual machine may have several
    #[arg(long = "for", value_name = "CARD", required = true)]
    cards: Vec<PathBuf>,
    /// Until when it opens: a duration, a date (to its end, in UTC) or a timestamp
    #[arg(long, value_name = "WHEN", default_value = "24h", value_parser = |text: &str| parse_expiry(text, crate::now()))]
    expires: Timestamp,
    /// Open on every machine of the card's provider and firmware. Any one, broken into, exposes it
    #[arg(long)]
    any_machine: bool,
    /// Refuse any card but this CPU's own, so that the provider cannot move it
    #[arg(long, value_name = "ID", value_parser = cpu_id, conflicts_with_all = ["any_machine", "pool"])]
    cpu: Option<CpuId>,
    /// Refuse any card but this pool's, and let the provider move it to any of its machines
    #[arg(long, value_name = "NAME", value_parser = |name: &str| PoolName::try_from(name.to_owned()), conflicts_with = "any_machine")]
    pool: Option<PoolName>,
    /// Refuse a card without the machine's second, post-quantum key, which is used wherever there is one
    #[arg(long, conflicts_with_all = ["any_machine", "pool"])]
    post_quantum: bool,
    #[command(flatten)]
    pins: Pins,
}

#[derive(clap::Args)]
pub struct Pins {
    /// Refuse a machine of any other provider
    #[arg(long, value_name = "FINGERPRINT", value_parser = fingerprint)]
    provider: Option<[u8; 32]>,
    /// Refuse a machine with a lower firmware level
    #[arg(long, value_name = "N", default_value_t = 0, hide_default_value = true)]
    min_firmware: u32,
}

impl Arguments {
    /// The only recipient.
    pub fn load(&self) -> Result<Recipient> {
        let [card] = &self.cards[..] else {
            return Err(Error::usage(
                "only `pack`, `volume pack` and `vm pack` take several --for; run this once for each card, or name a pool's or --any-machine",
            ));
        };
        self.check(&Published::load(&self.manufacturer)?, &Card::load(card)?)
    }

    /// Every recipient, once each, and with its second key if any card has that.
    pub fn load_all(&self) -> Result<Vec<Recipient>> {
        let (published, mut all) = (Published::load(&self.manufacturer)?, Vec::<Recipient>::new());
        for path in &self.cards {
            let recipient =
                self.check(&published, &Card::load(path)?).map_err(|error| {
                    match self.cards.len() {
                        1 => error,
                        _ => Error::new(error.code, format_args!("{}: {error}", path.display())),
                    }
                })?;
            match all.iter_mut().find(|other| other.identity() == recipient.identity()) {
                Some(other) if !other.is_post_quantum() => *other = recipient,
                Some(_) => {}
                None => all.push(recipient),
            }
        }
        Ok(all)
    }

    /// Warns of what the card adds to the flags.
    fn check(&self, published: &Published, card: &Card) -> Result<Recipient> {
        let mut terms = Terms::until(self.expires);
        (terms.any_machine, terms.pins) = (self.any_machine, (&self.pins).into());
        terms.target = self.cpu.map(Target::Machine).or(self.pool.clone().map(Target::Pool));
        terms.post_quantum = self.post_quantum;
        let recipient = Recipient::new(published, card, &terms, crate::now())?;
        for caution in recipient.cautions() {
            match caution {
                Caution::Pool(name) => ui::tell(format_args!(
                    "warning: the card names the pool {0:?}, so the provider can move this to any of its machines. Agree with --pool {0:?}, or pin one machine with --cpu",
                    name.as_str()
                )),
                Caution::LateExpiry(added) => ui::tell(format_args!(
                    "warning: this opens until {}, {} longer than --expires says, since the card's minor period is {}",
                    show(recipient.expires()),
                    show_seconds(*added),
                    show_seconds(card.minor.seconds())
                )),
                Caution::OneKey => ui::tell(match &recipient.identity().target {
                    Target::Machine(cpu) => format!(
                        "warning: the card of CPU {cpu} has no second key, so {ONE_KEY}. Ask the provider for a new card, or refuse such cards with --post-quantum"
                    ),
                    _ => format!("note: only a single machine has a second key, so {ONE_KEY}"),
                }),
                _ => {}
            }
        }
        Ok(recipient)
    }

    /// With --post-quantum, warns of what the second key does not cover for this developer.
    pub fn warn_of_rsa(&self, developer: &Developer) {
        if self.post_quantum && developer.rests_on_rsa() {
            ui::tell(
                "warning: sealed results and a WASI program's packed arguments rest on your RSA key, which a quantum computer would find. Use --app, or for a function a key from `keygen --scheme hash-pq`",
            );
        }
    }

    /// Names the manufacturer's file, if the failure is about its function enclave.
    pub fn explain(&self, error: developer::Error) -> Error {
        let (path, code) = (self.manufacturer.display(), error.code());
        let message = match error {
            developer::Error::NoFunctionEnclave => {
                format!("{path} names no function enclave{}", advice(code))
            }
            developer::Error::ForeignFunctionEnclave => format!(
                "the function enclave in {path} is not the manufacturer's; get the file from them"
            ),
            other => return other.into(),
        };
        Error::new(code, message)
    }
}

/// Whether all of `recipients` have a second key, and each target if there are several.
pub fn describe(recipients: &[Recipient]) -> Facts {
    Facts::default()
        .with("post_quantum", recipients.iter().all(Recipient::is_post_quantum))
        .and(inspect::fleet(recipients.iter().map(Recipient::identity)))
}

/// Warns if the key of an input for `package`, or else of a function, will cross a curve alone.
pub fn warn_of_old_reader(recipient: &Recipient, package: Option<&PackageFile>) {
    if recipient.has_old_reader(package) {
        ui::tell(format_args!("warning: {}", developer::Error::OldReader));
    }
}

impl From<&Pins> for developer::Pins {
    fn from(flags: &Pins) -> Self {
        let mut pins = Self::default();
        (pins.provider, pins.min_firmware) = (flags.provider, flags.min_firmware);
        pins
    }
}

fn cpu_id(text: &str) -> Result<CpuId, &'static str> {
    let id = hex::FromHex::from_hex(text.trim());
    id.map(|id| CpuId(Bytes(id))).map_err(|_| "expected the 32 hex digits that `inspect` shows")
}

pub fn fingerprint(text: &str) -> Result<[u8; 32], &'static str> {
    hex::FromHex::from_hex(text.trim())
        .map_err(|_| "expected the 64 hex digits that `inspect` shows")
}
