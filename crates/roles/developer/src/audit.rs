//! Showing an auditor that a package is a given program, and nothing of its secrets or files.

use disk::{Access, Document, Secret};
use encryptor::{Audit, PackageFile};
use image::Sizes;
use protocol::wire;
use serde::{Deserialize, Serialize};

use crate::program::Destination;
use crate::{Developer, Error, Program, Result, Signature};

/// Lets its holder test a guess at one package's code. It decrypts nothing but the [`Audited`] facts.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Disclosure {
    #[serde(deserialize_with = "crate::app::whole_secret")]
    salt: Secret,
}

/// What is known of a package that has been shown to be a program.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Audited {
    /// Its measurement, which each of its receipts has, and its author.
    pub signature: Signature,
    /// A WASI program's name and packed arguments.
    pub arguments: Vec<Vec<u8>>,
    /// How many packed files, folders and links it says it has. The audit does not cover them.
    pub files: u32,
    /// Whether the host may leave its code writable.
    pub allow_writable_code: bool,
}

/// All that decides a package's layout, beside the program and the size of its secrets.
#[derive(Serialize, Deserialize)]
pub(crate) struct Recipe {
    pub heap: u64,
    pub stack: u64,
    pub threads: u32,
    pub files: u32,
    pub allow_writable_code: bool,
    /// Only a WASI program has any.
    pub arguments: Vec<Vec<u8>>,
}

impl Document for Disclosure {
    const KIND: &str = "disclosure";
    const ABOUT: &str = "Lets an auditor check which program one Bellerophon package is.";
    const ACCESS: Access = Access::Private;
}

impl Developer {
    /// The disclosure of one of this developer's packages.
    pub fn disclose(&self, package: &PackageFile) -> Result<Disclosure> {
        let key = self.package_key(&package.program()?.0.header.package)?;
        Ok(Disclosure { salt: Secret::new(key.disclosure().to_vec()) })
    }
}

impl Disclosure {
    /// Fails unless `package` runs `program`, an ELF or a WASI command, and no other code.
    ///
    /// The stub and the compiler are part of that, so it takes the Bellerophon that packed it.
    pub fn verify(&self, package: &PackageFile, program: &[u8]) -> Result<Audited> {
        let (_, signed) = package.program()?;
        let signature = Signature::for_no_debugger(&signed)?;
        let salt = self.salt.expose().try_into().expect("it is whole");
        let audit = Audit::new(&signed.image, salt).ok_or(Error::OtherDisclosure)?;
        let (recipe, _) = wire::decode_prefix(audit.recipe()).ok_or(Error::OtherProgram)?;
        let Recipe { heap, stack, threads, files, allow_writable_code, arguments } = recipe;
        let sizes = Sizes::new(heap, stack, threads)?;
        let program = match (program.starts_with(b"\0asm"), &arguments[..]) {
            (false, []) => Program::with_sizes(program, sizes)?,
            #[cfg(feature = "wasi")]
            (true, [_, ..]) => Program::from_wasm(program, sizes, &arguments)?,
            _ => return Err(Error::OtherProgram),
        };
        let annex = program.annex(Destination::package(allow_writable_code), files as usize)?;
        match audit.holds(&program.layout, annex, images::STUB, allow_writable_code)? {
            true => Ok(Audited { signature, arguments, files, allow_writable_code }),
            false => Err(Error::OtherProgram),
        }
    }
}
