//! Who a key belongs to: manufacturer, provider, firmware and target.

use std::fmt;

use hibe::{Label, Slot};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{Calendar, Major, Period, Schedule, wire};

/// Public bytes: hex in text, and raw in binary formats.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Bytes<const N: usize>(pub [u8; N]);

/// A compressed P-256 point.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PublicKey(pub Bytes<33>);

/// A CPU's name, which it derives from its fuses. Firmware updates leave it alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct CpuId(pub Bytes<16>);

/// The security versions of a CPU's firmware and of the manufacturer's enclaves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Svn {
    /// CPUSVN, which is opaque and differs between platforms.
    pub cpu: Bytes<16>,
    /// ISVSVN, the version that the manufacturer signed its enclaves with.
    pub enclave: u16,
}

/// The level that a manufacturer assigns to one or more [`Svn`]s. Higher is newer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Firmware(pub u32);

/// Whether a manufacturer's CPUs are real. It never changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Silicon {
    /// They are software, and protect nothing from their host.
    Emulated,
    /// They are SGX hardware.
    Hardware,
}

/// A manufacturer's public parameters.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manufacturer {
    /// Whether its CPUs are real.
    pub silicon: Silicon,
    /// When its major epochs start, and how long they last.
    pub schedule: Schedule,
    /// Its provisioning server's TLS key.
    pub server_key: PublicKey,
    /// The key that its machines' receipt certificates lead back to.
    pub certifying_key: PublicKey,
    /// MRSIGNER of its enclaves.
    pub mrsigner: Bytes<32>,
    /// MRSIGNER of its function enclave.
    pub function_mrsigner: Bytes<32>,
    /// The public parameters of its hierarchical identity-based encryption (HIBE).
    pub params: hibe::Params,
}

/// Stands for a [`Manufacturer`], with enough of it to describe a package.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ManufacturerId {
    /// The hash of all its parameters.
    pub fingerprint: Bytes<32>,
    /// Whether its CPUs are real.
    pub silicon: Silicon,
    /// When its major epochs start, and how long they last.
    pub schedule: Schedule,
}

/// Who owns a machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Provider {
    /// The key that approves its machines.
    pub key: PublicKey,
    /// How long its minor epochs last. Its machines erase keys this often.
    pub minor: Period,
}

/// What a key or a package is for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Target {
    /// One CPU.
    Machine(CpuId),
    /// Load balancers that share a key, which launches nothing.
    Pool(PoolName),
    /// Every machine of the provider and firmware. No key has this target.
    AnyMachine,
}

/// A pool's name: from 1 to 64 bytes of text, without control characters.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct PoolName(String);

/// What a key is issued to and an authenticator is encrypted to, less the epochs.
///
/// Each field fills one level of the hierarchy, in this order.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    /// Who issues the keys.
    pub manufacturer: ManufacturerId,
    /// Who owns the machine.
    pub provider: Provider,
    /// The level of the machine's firmware and enclaves.
    pub firmware: Firmware,
    /// Which of the provider's machines, or which pool.
    pub target: Target,
}

impl Identity {
    /// The slot that [`Target::AnyMachine`] leaves open.
    pub const TARGET_SLOT: usize = 3;

    /// The five levels above the tree of minor epochs: this identity's fields, then `major`.
    ///
    /// Every key derives from these labels, so they never change.
    pub fn slots(&self, major: Major) -> [Slot; 5] {
        fn slot(label: &str, value: &impl Serialize) -> Slot {
            Slot::Named(Label::hash(label, &wire::encode(value)))
        }
        [
            slot("bellerophon manufacturer", &self.manufacturer),
            slot("bellerophon provider", &self.provider),
            slot("bellerophon firmware", &self.firmware),
            match &self.target {
                Target::AnyMachine => Slot::Any,
                target => slot("bellerophon target", target),
            },
            slot("bellerophon major epoch", &major),
        ]
    }

    /// The epochs that this identity's keys follow.
    pub fn calendar(&self) -> Calendar {
        Calendar { schedule: self.manufacturer.schedule, minor: self.provider.minor }
    }
}

impl Manufacturer {
    /// What stands for these parameters in an identity.
    pub fn id(&self) -> ManufacturerId {
        let fingerprint = Bytes(unlock::hash("bellerophon manufacturer", &[&wire::encode(self)]));
        ManufacturerId { fingerprint, silicon: self.silicon, schedule: self.schedule }
    }
}

impl Provider {
    /// A short name for the key and period, for people to compare and pin.
    pub fn fingerprint(&self) -> Bytes<32> {
        Bytes(unlock::hash("bellerophon provider", &[&wire::encode(self)]))
    }
}

impl Target {
    /// The pool, if this is one.
    pub fn pool(&self) -> Option<&PoolName> {
        if let Self::Pool(name) = self { Some(name) } else { None }
    }
}

impl PoolName {
    /// The name as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for PoolName {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        let valid = (1..=64).contains(&name.len()) && !name.contains(char::is_control);
        valid
            .then_some(Self(name))
            .ok_or("a pool's name is 1 to 64 bytes, with no control character")
    }
}

impl fmt::Display for CpuId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Machine(cpu) => write!(f, "CPU {cpu}"),
            Self::Pool(name) => write!(f, "pool {:?}", name.0),
            Self::AnyMachine => f.write_str("any machine"),
        }
    }
}

impl<const N: usize> fmt::Display for Bytes<N> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

impl<const N: usize> fmt::Debug for Bytes<N> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl<const N: usize> Serialize for Bytes<N> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serdect::array::serialize_hex_lower_or_bin(&self.0, serializer)
    }
}

impl<'de, const N: usize> Deserialize<'de> for Bytes<N> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = serdect::slice::deserialize_hex_or_bin_vec(deserializer)?.try_into();
        let wrong_length =
            |_| serde::de::Error::custom(format_args!("expected {} hex digits", 2 * N));
        bytes.map(Self).map_err(wrong_length)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pool_s_name_is_short_and_on_one_line() {
        let names = ["x".repeat(64), "x".repeat(65), String::new(), "a\nb".into()];
        assert_eq!(names.map(|name| PoolName::try_from(name).is_ok()), [true, false, false, false]);
    }
}
