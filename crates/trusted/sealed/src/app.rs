//! An app: what lasts from one package to the next.

use unlock::hash;
use zeroize::Zeroizing;

/// Names an app. It is public.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AppId(pub [u8; 32]);

/// One link of a hash chain that runs downwards: it gives the keys of older versions, and of no newer.
pub struct VersionKey {
    version: u16,
    key: Zeroizing<[u8; 32]>,
}

/// What a package of an app holds.
pub struct Release {
    /// The app.
    pub app: AppId,
    /// The key of the package's own version.
    pub key: VersionKey,
    /// The oldest version whose volumes and state it takes.
    pub floor: u16,
}

impl VersionKey {
    /// Each manufacturer has a chain of its own, so a package for a sandbox gives no real key away.
    pub fn new(secret: &[u8], manufacturer: &[u8; 32], version: u16) -> Self {
        let key = hash("bellerophon app chain", &[secret, manufacturer]).into();
        Self { version: u16::MAX, key }.down_to(version)
    }

    /// The version that it is the key of.
    pub fn version(&self) -> u16 {
        self.version
    }

    /// The key of `version`, unless that is a newer one.
    pub fn at(&self, version: u16) -> Option<Self> {
        (version <= self.version).then(|| self.down_to(version))
    }

    pub(crate) fn expose(&self) -> &[u8; 32] {
        &self.key
    }

    fn down_to(&self, version: u16) -> Self {
        let mut key = self.key.clone();
        (version..self.version).for_each(|_| *key = hash("bellerophon older version", &[&*key]));
        Self { version, key }
    }
}

impl Release {
    /// What stands for every app in a debug enclave. It keeps nothing secret.
    pub fn for_development() -> Self {
        Self { app: AppId([0; 32]), key: VersionKey { version: 1, key: [0; 32].into() }, floor: 1 }
    }

    /// Its form in a package's table of secrets.
    pub fn encode(&self) -> Zeroizing<Vec<u8>> {
        let [version, floor] = [self.key.version, self.floor].map(u16::to_le_bytes);
        [&self.app.0[..], &*self.key.key, &version, &floor].concat().into()
    }

    /// Reads what [`Self::encode`] wrote.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (&[app, key], &[a, b, c, d]) = bytes.as_chunks() else { return None };
        let key = VersionKey { version: u16::from_le_bytes([a, b]), key: key.into() };
        Some(Self { app: AppId(app), key, floor: u16::from_le_bytes([c, d]) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_has_the_keys_of_older_ones_from_its_own_manufacturer_and_no_other() {
        let key = |manufacturer, version| VersionKey::new(b"secret", &[manufacturer; 32], version);
        let second = key(0, 2);
        assert!(second.at(1).is_some_and(|first| first.key == key(0, 1).key));
        assert!(second.key != key(0, 1).key && second.key != key(1, 2).key);
        assert!(second.at(3).is_none());
    }
}
