//! The fixed values that messages are made of.

use bellerophon_formats::VECTORS;
use keystore::Keys;
use protocol::provisioning::Statement;
use protocol::*;

pub const CPU: CpuId = CpuId(Bytes([0xc1; 16]));
pub const SVN: Svn = Svn { cpu: Bytes([0xc2; 16]), enclave: 300 };
pub const MAJOR: Major = Major(7);
pub const TIME: Timestamp = Timestamp(1_800_000_000);

/// The machine that the other vectors are encrypted to.
pub fn machine() -> Keys {
    wire::decode(&VECTORS["keystore"]["decodes--machine"]).unwrap()
}

pub fn manufacturer() -> Manufacturer {
    Manufacturer {
        silicon: Silicon::Hardware,
        schedule: Schedule { origin: Timestamp(1_700_000_000), major: period(86_400) },
        server_key: PublicKey(Bytes([0xa1; 33])),
        certifying_key: PublicKey(Bytes([0xa2; 33])),
        mrsigner: Bytes([0xa3; 32]),
        function_mrsigner: Bytes([0xa4; 32]),
        params: machine().manufacturer().params.clone(),
    }
}

pub fn provider() -> Provider {
    Provider { key: PublicKey(Bytes([0xb1; 33])), minor: period(600) }
}

pub fn pool() -> PoolName {
    "pool".to_owned().try_into().unwrap()
}

pub fn identity() -> Identity {
    Identity {
        manufacturer: manufacturer().id(),
        provider: provider(),
        firmware: Firmware(3),
        target: Target::Machine(CPU),
    }
}

pub fn statement() -> Statement {
    Statement { nonce: [0xd1; 32], cpu: CPU, identity: identity(), major: MAJOR }
}

fn period(seconds: u32) -> Period {
    Period(seconds.try_into().unwrap())
}
