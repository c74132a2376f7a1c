//! A WASI command as a [`Program`].

use compiler::{Command, Target, Unfit};
use encryptor::Annex;
use image::Sizes;

use crate::program::Destination;
use crate::{Error, Program, Result};

impl<'a> Program<'a> {
    /// A `wasm32-wasip1` command, which packing compiles. It needs the feature `wasi`.
    ///
    /// The heap of `sizes` bounds its memory and, apart from that, the files that it writes.
    /// `arguments` are its name and its first arguments. The host's come after them.
    pub fn from_wasm(wasm: &'a [u8], sizes: Sizes, arguments: &[impl AsRef<[u8]>]) -> Result<Self> {
        let command = Command::new(wasm, sizes, arguments)?;
        let mut program = Self::running(command.runtime()?, sizes);
        program.arguments = arguments.iter().map(|word| word.as_ref().into()).collect();
        program.command = Some(command);
        Ok(program)
    }

    /// Compiles the command, if this is one.
    pub(crate) fn annex(&self, destination: Destination, files: usize) -> Result<Option<Annex>> {
        let target = match destination {
            Destination::Package => Target::Sgx2,
            Destination::PackageWithoutSgx2 => Target::Sgx1,
            Destination::DebugEnclave => Target::Development,
        };
        Ok(self.command.as_ref().map(|command| command.compile(target, files)).transpose()?)
    }
}

impl From<Unfit> for Error {
    fn from(why: Unfit) -> Self {
        match why {
            Unfit::HeapTooSmall(kib) => Self::HeapTooSmall { kib },
            why => Self::Module(why.to_string()),
        }
    }
}
