//! Verifying a receipt: that a program gave a result for a nonce, on a machine that the reader accepts.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use disk::FileKind;
use documents::{Card, Published};
use encryptor::PackageFile;
use format::Unreadable;
use protocol::{Bytes, Identity, Major, Target, Timestamp};
use receipt::{Expected, Receipt, Rejection, Verifier};

use crate::{Error, NamedBy, Pins, Result};

const MAX_RECEIPT: u64 = 256 << 20;

/// A receipt and its result. Only [`Self::verify`] gives the result.
pub struct ReceiptFile {
    receipt: Receipt,
    result: Vec<u8>,
}

/// Where a receipt must come from. None of it may be taken from the receipt or its host.
#[derive(Clone)]
#[non_exhaustive]
pub struct Origin {
    /// The program's measurement.
    pub mrenclave: [u8; 32],
    /// Refuses any machine but this card's.
    pub card: Option<Card>,
    /// What the receipt must say of its machine.
    pub pins: Pins,
    packed_for: Vec<Identity>,
}

/// What a receipt proves.
#[derive(Debug)]
#[non_exhaustive]
pub struct Verified<'a> {
    /// What the program gave.
    pub result: &'a [u8],
    /// The machine that it ran on.
    pub machine: &'a Identity,
    /// The major epoch of the key that signed.
    pub major: Major,
    /// The origin named no machine and no provider, so any one of the manufacturer's machines,
    /// broken into, could have made this up.
    pub trusts_every_machine: bool,
}

impl ReceiptFile {
    /// Reads the file.
    pub fn load(path: &Path) -> Result<Self> {
        Self::new(path, disk::read_marked(path, &Receipt::MAGIC, MAX_RECEIPT)?)
    }

    /// Parses `bytes` that came from elsewhere. Errors call them `name`.
    pub fn new(name: impl Into<PathBuf>, mut bytes: Vec<u8>) -> Result<Self> {
        let path = name.into();
        if !bytes.starts_with(&Receipt::MAGIC) {
            return Err(disk::Error::wrong_kind(&path, &bytes, FileKind::Receipt).into());
        }
        let (_, receipt, result) = Receipt::read(&bytes).map_err(|why| match why {
            Unreadable::Newer(newer) => disk::Error::Newer { path, newer }.into(),
            Unreadable::Damaged => Error::DamagedReceipt(path),
        })?;
        bytes.drain(..bytes.len() - result.len());
        Ok(Self { receipt, result: bytes })
    }

    /// Checks that `origin` gave the result for `nonce`, with no server.
    ///
    /// `made` runs from when the nonce was chosen until now. The key of any other time is refused.
    pub fn verify(
        &self,
        Published { manufacturer, .. }: &Published,
        origin: &Origin,
        nonce: &[u8],
        made: RangeInclusive<Timestamp>,
    ) -> Result<Verified<'_>> {
        let Self { receipt, result } = self;
        let (machine, major) = (&receipt.certificate.identity, receipt.certificate.major);
        let expected = Expected { measurement: Bytes(origin.mrenclave), nonce, made };
        let schedule = manufacturer.schedule;
        Verifier::new(manufacturer).verify(receipt, result, &expected).map_err(
            |why| match why {
                Rejection::OtherEpoch => {
                    Error::OtherEpoch { from: schedule.start(major), until: schedule.end(major) }
                }
                why => Error::ReceiptRejected(why),
            },
        )?;

        origin.pins.check(NamedBy::Receipt, machine)?;
        let card = origin.card.as_ref().map(|card| card.identity_under(manufacturer.id()));
        let mut trusts_every_machine = origin.pins.provider.is_none();
        for (named_by, named) in [
            (NamedBy::Package, &origin.packed_for[..]),
            (NamedBy::Card, card.transpose()?.as_slice()),
        ] {
            if named.is_empty() {
                continue;
            }
            if !named.iter().any(|named| could_launch(machine, named.clone())) {
                let Identity { target, firmware, .. } = machine.clone();
                return Err(Error::OtherMachine { target, firmware, named_by });
            }
            trusts_every_machine = false;
        }
        Ok(Verified { result, machine, major, trusts_every_machine })
    }
}

impl Origin {
    /// The program in the reader's own copy of `package`, on a machine that it was packed for.
    pub fn package(package: &PackageFile) -> Result<Self> {
        let ((_, signed), head) = (package.program()?, package.head()?);
        let packed_for = head.headers().map(|header| header.identity.clone()).collect();
        Ok(Self { packed_for, ..Self::mrenclave(signed.image.mrenclave()) })
    }

    /// The program with this measurement, on any machine until a card or a provider is set.
    pub fn mrenclave(mrenclave: [u8; 32]) -> Self {
        Self { mrenclave, card: None, pins: Pins::default(), packed_for: Vec::new() }
    }
}

/// What is packed for a pool or for any machine may end up on any one of that provider and level.
fn could_launch(machine: &Identity, packed_for: Identity) -> bool {
    let target = match packed_for.target {
        Target::Machine(cpu) => Target::Machine(cpu),
        Target::Pool(_) | Target::AnyMachine => machine.target.clone(),
    };
    *machine == Identity { target, ..packed_for }
}
