//! What the maker of emulated CPUs can work out from a root key.

use fuses::{Fuses, RootKey, provisioning_key};
use protocol::provisioning::ProvisioningKey;
use protocol::{CpuId, Manufacturer, Silicon, Svn};
use sgx_isa::{Attributes, AttributesFlags, Secs};

use crate::{Error, Folder, Result};

impl Folder {
    /// Makes an emulated CPU, with firmware of the version `cpusvn`.
    pub fn make_cpu(&self, cpusvn: [u8; 16]) -> Result<(CpuId, Fuses)> {
        if self.manufacturer.silicon != Silicon::Emulated {
            return Err(Error::RealCpus);
        }
        let fuses = Fuses::generate(cpusvn);
        let naming =
            derive(&self.manufacturer, &fuses.root_provisioning_key, ProvisioningKey::NAMING);
        Ok((naming.cpu_id(), fuses))
    }
}

/// The key that the CPU gives our provisioning enclave at `svn`.
pub fn derive(manufacturer: &Manufacturer, root: &RootKey, svn: Svn) -> ProvisioningKey {
    // DEBUG is off here, so a debug copy of the enclave proves nothing.
    let enclave = Secs {
        attributes: Attributes { flags: AttributesFlags::INIT, xfrm: 0 },
        mrsigner: manufacturer.mrsigner.0,
        isvprodid: protocol::PRODUCT,
        ..Secs::default()
    };
    ProvisioningKey::new(provisioning_key(root, &enclave, &ProvisioningKey::request(svn)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sample;

    #[test]
    fn only_an_emulated_manufacturer_makes_cpus() {
        let make = |silicon| sample::folder(silicon).make_cpu([3; 16]);
        assert_eq!(make(Silicon::Emulated).unwrap().1.cpusvn, [3; 16]);
        assert!(matches!(make(Silicon::Hardware), Err(Error::RealCpus)));
    }
}
