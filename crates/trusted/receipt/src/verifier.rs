//! Checking a receipt against what its reader already knows.

use std::ops::RangeInclusive;

use protocol::{Bytes, Manufacturer, ManufacturerId, PublicKey, Timestamp};

use crate::{Digest, Receipt};

/// Checks the receipts of one manufacturer's machines.
pub struct Verifier {
    manufacturer: ManufacturerId,
    root: PublicKey,
}

/// What the reader of a receipt must bring. None of it may come from the receipt or its host.
#[derive(Clone)]
pub struct Expected<'a> {
    /// The package's MRENCLAVE.
    pub measurement: Bytes<32>,
    /// The reader's own nonce.
    pub nonce: &'a [u8],
    /// From when the nonce was chosen until now. The key must have been in use at some time in it.
    pub made: RangeInclusive<Timestamp>,
}

/// Why a receipt shows nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Rejection {
    /// It names another manufacturer.
    #[error("it is from another manufacturer's machine")]
    OtherManufacturer,
    /// Its certificate or warrant does not verify.
    #[error("the manufacturer did not certify its key")]
    Uncertified,
    /// Its key is for another time.
    #[error("its key is for another major epoch")]
    OtherEpoch,
    /// It names another measurement.
    #[error("it is from another program or package")]
    OtherProgram,
    /// Its signature does not verify.
    #[error("it is for another nonce, or it or its result was changed")]
    Forged,
}

impl Verifier {
    /// For the machines of `manufacturer`.
    pub fn new(manufacturer: &Manufacturer) -> Self {
        Self { manufacturer: manufacturer.id(), root: manufacturer.certifying_key }
    }

    /// Checks that the expected enclave gave `result` for the nonce, on the certificate's machine.
    pub fn verify(
        &self,
        Receipt { certificate, reading }: &Receipt,
        result: &[u8],
        Expected { measurement, nonce, made }: &Expected,
    ) -> Result<(), Rejection> {
        let require = |holds: bool, otherwise| holds.then_some(()).ok_or(otherwise);
        let (schedule, major) = (self.manufacturer.schedule, certificate.major);
        let in_use =
            *made.start() < schedule.end(major) && schedule.issued_from(major) <= *made.end();
        require(
            certificate.identity.manufacturer == self.manufacturer,
            Rejection::OtherManufacturer,
        )?;
        require(certificate.is_from(self.root), Rejection::Uncertified)?;
        require(in_use, Rejection::OtherEpoch)?;
        // This only names the cause: the digest takes the expected measurement.
        require(reading.measurement == *measurement, Rejection::OtherProgram)?;
        let digest = Digest::pick(sdk::link::receipt_purpose(nonce, result), &measurement.0);
        require(certificate.key.verifies(&digest, &reading.signature), Rejection::Forged)
    }
}
