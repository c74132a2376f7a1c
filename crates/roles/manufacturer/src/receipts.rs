//! A machine's receipt key: certified, and encrypted to its receipt enclave.

use image::Claims;
use protocol::authenticator::{Authenticator, Body, Header};
use protocol::provisioning::Statement;
use protocol::{Bytes, Manufacturer};
use receipt::{IssuedKey, KEY_PURPOSE, SigningKey};
use sgx_isa::{AttributesFlags, Report};
use unlock::PayloadKey;

use crate::Keys;

impl Keys {
    /// A new receipt key for the receipt enclave that measures `enclave`, on the machine of `statement`.
    ///
    /// The key opens only on that machine, and only until its epoch is erased.
    ///
    /// The host names the measurement, and gains nothing by a false one: the CPU lets only
    /// a receipt enclave of the proved version, `isvsvn`, have this signer and product.
    pub fn issue_receipt_key(
        &self,
        manufacturer: &Manufacturer,
        Statement { identity, major, .. }: &Statement,
        enclave: Bytes<32>,
        isvsvn: u16,
    ) -> Option<IssuedKey> {
        let mut report = Report {
            mrenclave: enclave.0,
            mrsigner: manufacturer.mrsigner.0,
            isvprodid: receipt::PRODUCT,
            isvsvn,
            attributes: Claims::default().attributes,
            ..Report::default()
        };
        report.attributes.flags |= AttributesFlags::INIT;
        let seed = PayloadKey::new(protocol::random().ok()?);
        let (expires, package) = (manufacturer.schedule.end(*major), Bytes([0; 32]));
        let header = Header { identity: identity.clone(), major: *major, expires, package };
        let body = Body::for_caller(&seed, &report, KEY_PURPOSE);
        let key = SigningKey::from_seed(seed.expose()).verifying_key();
        Some(IssuedKey {
            certificate: self.certify(identity, *major, key)?,
            enclave,
            authenticator: Authenticator::seal(&manufacturer.params, &header, &body).ok()?,
        })
    }
}

#[cfg(test)]
mod tests {
    use hibe::Tree;
    use protocol::{CpuId, Firmware, Identity, Major, Provider, PublicKey, Target};
    use sgx_isa::Attributes;

    use super::*;

    #[test]
    fn the_key_goes_to_exactly_the_manufacturer_s_receipt_enclave_of_the_proved_version() {
        let (manufacturer, master) = crate::sample::backup();
        let (params, cpu, major) = (&manufacturer.params, CpuId(Bytes([1; 16])), Major(0));
        let provider =
            Provider { key: PublicKey(Bytes([2; 33])), minor: manufacturer.schedule.major };
        let identity = Identity {
            manufacturer: manufacturer.id(),
            provider,
            firmware: Firmware(1),
            target: Target::Machine(cpu),
        };
        let tree = Tree::new(params, master.issue(params, &identity, major).unwrap(), 0).unwrap();
        let statement = Statement { nonce: [0; 32], cpu, identity, major };
        let issued =
            master.issue_receipt_key(&manufacturer, &statement, Bytes([3; 32]), 4).unwrap();

        let flags = AttributesFlags::INIT | AttributesFlags::MODE64BIT;
        let enclave = Report {
            mrenclave: [3; 32],
            mrsigner: manufacturer.mrsigner.0,
            isvprodid: 3,
            isvsvn: 4,
            attributes: Attributes { flags, xfrm: 0b111 },
            ..Report::default()
        };
        let body = Authenticator::parse(&issued.authenticator).unwrap().open(params, &tree);
        assert!(body.unwrap().release(&enclave, KEY_PURPOSE).is_ok());
    }
}
