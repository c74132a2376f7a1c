//! Builds the image of a package.
//!
//! ```text
//! program* | heap | threads | secrets* | annex* | stub | guard | stack | TCS | SSA      * encrypted
//! ```

use aes_gcm::{AeadInOut, Aes256Gcm, KeyInit};
use image::{Elf, Error, Image, PAGE, Program, Region};
use sealed::PackageKey;
use sgx_isa::SecinfoFlags;
use unlock::table::{MAX_RANGES, Range, STACK_SIZE, Table, Trust};
use unlock::{PayloadKey, Purpose};
use zerocopy::{FromZeros, IntoBytes};
use zeroize::Zeroizing;

use crate::Extras;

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
    let (mut tail, stub_offset) = extras.lay_out(program, own, options.secrets)?;

    let stub = Elf::parse(options.stub)?;
    let in_stub = |symbol: &str| stub.symbol(symbol).map(|range| stub_offset + range.start);
    let stack = Region::scratch(stub_offset + stub.end()? + PAGE, STACK_SIZE);
    let [tcs, save_area] = image::thread_control(stack.end(), in_stub("sgx_entry")?, 0);
    let enclave_size = save_area.end().next_power_of_two();

    let mut regions = program.segments(enclave_size)?;
    let has_content = |region: &&mut Region| region.measured().is_some();
    let clear = Vec::from_iter(regions.iter_mut().chain(&mut tail).filter(has_content));
    if clear.len() > MAX_RANGES {
        return Err(Error::Limit("the program and its annex have more than 15 segments"));
    }
    let key = PayloadKey::new(protocol::random().expect("the system supplies random numbers"));
    let cipher = Aes256Gcm::new(key.expose().into());
    let mut ranges = [Range::new_zeroed(); MAX_RANGES];
    for (region, range) in clear.into_iter().zip(&mut ranges) {
        *range = encrypt_region(&cipher, region, options.allow_writable_code);
    }

    let (relocations, relocation_count) = stub.relocations()?;
    let table = Table {
        stub_offset: stub_offset.into(),
        stack_top: stack.end().into(),
        relocations: relocations.into(),
        relocation_count: relocation_count.into(),
        enclave_size: enclave_size.into(),
        program_entry: program.entry()?.into(),
        trust: Trust::manufacturer(options.mrsigner),
        ranges,
    };
    let stub_pages = stub.segments(&[(stub.symbol("TABLE")?.start, table.as_bytes())], None)?;

    regions.extend(program.heap_and_threads(in_stub("gate")?));
    regions.extend(tail);
    regions.extend(
        stub_pages.into_iter().map(|page| Region { offset: stub_offset + page.offset, ..page }),
    );
    regions.extend([stack, tcs, save_area]);
    Ok(Encrypted { image: Image::new(regions)?, key, purpose: table.purpose() })
}

/// The stub decrypts in place, and SGX can only take permissions away: so all start writable.
fn encrypt_region(cipher: &Aes256Gcm, region: &mut Region, may_stay_writable: bool) -> Range {
    let unchecked = may_stay_writable || region.flags.contains(SecinfoFlags::W);
    let mut range = Range {
        offset: region.offset.into(),
        size: region.size().into(),
        final_flags: if unchecked { 0 } else { region.flags.bits() }.into(),
        tag: [0; 16],
    };
    region.flags |= SecinfoFlags::W;
    let pages = region.measured_mut().expect("code and data are measured");
    let tag = cipher.encrypt_inout_detached(&range.nonce().into(), &[], pages.into());
    range.tag = tag.expect("2 GiB is within GCM's limit").into();
    range
}
