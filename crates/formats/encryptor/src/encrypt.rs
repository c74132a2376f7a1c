//! Encrypts a program, and commits to its plaintext.

use image::{Error, Image, Program};
use sealed::PackageKey;
use unlock::commitment::Commitment;
use unlock::table::Trust;
use unlock::{PayloadKey, Purpose};
use zeroize::Zeroizing;

use crate::layout::{Layout, Protected};
use crate::{Extras, audit};

/// The most secrets in one package.
const MAX_SECRETS: usize = 1024;
/// The most bytes of secrets in one package.
pub const MAX_SECRET_BYTES: u64 = 256 << 20;

/// What goes into an image beside the program.
pub struct Options<'a> {
    /// The stub's ELF.
    pub stub: &'a [u8],
    /// MRSIGNER of the manufacturer's enclaves.
    pub mrsigner: [u8; 32],
    /// What the program shares with its developer, for sealed inputs and results.
    pub package_key: &'a PackageKey,
    /// Names and values.
    pub secrets: &'a [(&'a str, &'a [u8])],
    /// Lets the host leave code and constants writable, for CPUs without SGX2.
    pub allow_writable_code: bool,
}

/// An image, and what its authenticator must deliver.
pub struct Encrypted {
    /// The encrypted program, and the stub that opens it.
    pub image: Image<'static>,
    /// κ, the fresh key that the pages are encrypted under.
    pub key: PayloadKey,
    /// φ, which the stub will compute from its table when it asks for that key.
    pub purpose: Purpose,
}

/// Refuses too many secrets, or too many bytes of them.
pub fn check_secrets(count: usize, bytes: u64) -> Result<(), Error> {
    if count > MAX_SECRETS || bytes > MAX_SECRET_BYTES {
        return Err(Error::Limit("a package holds at most 1024 secrets, of 256 MiB in all"));
    }
    Ok(())
}

/// Encrypts every page of `program` and its secrets under a fresh key.
pub fn encrypt(program: &Program, options: &Options) -> Result<Encrypted, Error> {
    encrypt_with(program, options, Extras::default())
}

/// As [`encrypt`], with files or an annex.
pub fn encrypt_with(
    program: &Program,
    options: &Options,
    extras: Extras,
) -> Result<Encrypted, Error> {
    let own = Zeroizing::new([*options.package_key.expose(), options.mrsigner]);
    let own = (sdk::link::ENTRY.as_bytes(), own.as_flattened());
    let salt = options.package_key.disclosure();
    let (recipe, post_quantum) = (audit::seal_recipe(&salt, extras.recipe), extras.post_quantum);
    let tail = extras.lay_out(program, own, options.secrets)?;
    let mut layout = Layout::new(program, options.stub, tail, recipe)?;

    let key = PayloadKey::new(protocol::random().expect("the system supplies random numbers"));
    let Protected { ranges, digests, secrets } =
        layout.protect(options.allow_writable_code, |range, pages| range.cipher(&key)(pages))?;
    let commitment = Commitment::new(&key, &salt, &digests, secrets);
    let (image, purpose) =
        layout.finish(Trust::manufacturer(options.mrsigner), ranges, commitment, post_quantum)?;
    Ok(Encrypted { image, key, purpose })
}
