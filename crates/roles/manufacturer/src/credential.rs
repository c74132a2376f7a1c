//! What a CPU's proof is checked against.

use fuses::RootKey;
use protocol::Manufacturer;
use protocol::enclave::Description;
use protocol::scram::Verifier;

use crate::keys::random;
use crate::{Result, silicon};

/// What the registry knows of a CPU's provisioning key.
pub struct Credential(pub(crate) Known);

pub(crate) enum Known {
    /// The key of every firmware derives from it.
    RootKey(RootKey),
    /// For the one firmware that it was enrolled under.
    Verifier(Verifier),
}

impl Credential {
    /// One that no proof matches, and that takes the same steps to say so as a real one.
    pub fn decoy() -> Result<Self> {
        Ok(Self(Known::RootKey(RootKey(*random()?))))
    }

    /// Lends `check` the SCRAM verifier of `machine`, which this credential was looked up for.
    pub fn with_verifier<T>(
        &self,
        manufacturer: &Manufacturer,
        machine: Description,
        check: impl FnOnce(&Verifier) -> T,
    ) -> T {
        match &self.0 {
            Known::Verifier(verifier) => check(verifier),
            Known::RootKey(root) => {
                check(&silicon::derive(manufacturer, root, machine.svn).verifier(machine.cpu))
            }
        }
    }
}
