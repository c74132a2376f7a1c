//! Compares named bytes with a file that has one line for each: the name, then hex.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use protocol::wire::Codec;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// One value of each variant of an enum, with its name. It does not compile if one is left out.
macro_rules! variants {
    ($enum:ident { $($variant:ident $(($($tuple:tt)*))? $({$($fields:tt)*})?),* $(,)? }) => {{
        let _exhaustive = |value: $enum| match value {
            $($enum::$variant { .. } => ()),*
        };
        [$((
            concat!(stringify!($enum), "::", stringify!($variant)),
            $enum::$variant $(($($tuple)*))? $({$($fields)*})?,
        )),*]
    }};
}
pub(crate) use variants;

/// The lines that one file must have.
#[derive(Default)]
#[must_use = "only `check` compares them with the file"]
pub struct Pins(BTreeSet<String>);

impl Pins {
    pub fn bytes(mut self, name: &str, bytes: impl AsRef<[u8]>) -> Self {
        self.0.insert(format!("{name} {}", hex::encode(bytes)));
        self
    }

    /// Pins what `codec` writes for `value`, and requires that it reads that back.
    pub fn message<T: Serialize + DeserializeOwned>(
        self,
        codec: Codec,
        name: &str,
        value: T,
    ) -> Self {
        let bytes = codec.encode(&value);
        let (_, read) = codec.decode::<T>(&bytes).unwrap_or_else(|why| panic!("{name}: {why}"));
        assert_eq!(codec.encode(&read), bytes, "{name} reads back as another value");
        self.bytes(name, bytes)
    }

    /// As [`Self::message`], for each of what [`variants`] gives.
    pub fn messages<T: Serialize + DeserializeOwned>(
        self,
        codec: Codec,
        named: impl IntoIterator<Item = (&'static str, T)>,
    ) -> Self {
        named.into_iter().fold(self, |pins, (name, value)| pins.message(codec, name, value))
    }

    /// Requires that `tests/vectors/FILE` has exactly these lines, in any order.
    #[track_caller]
    pub fn check(self, file: &str) {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../vectors").join(file);
        let stored = fs::read_to_string(path).unwrap_or_else(|error| panic!("{file}: {error}"));
        let stored: BTreeSet<String> = stored.lines().map(String::from).collect();
        let lost = stored.difference(&self.0).map(|line| format!("- {line}\n"));
        let new = self.0.difference(&stored).map(|line| format!("+ {line}\n"));
        let changes: String = lost.chain(new).collect();
        assert!(
            changes.is_empty(),
            "{file}: add a new message's line (+); a released line (-) must not change\n{changes}"
        );
    }
}
