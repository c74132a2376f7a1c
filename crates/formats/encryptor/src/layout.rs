//! The pages of a package's image.
//!
//! ```text
//! program* | heap | threads | secrets* | annex* | checksum | recipe | stub | guard | stack | TCS | SSA
//! ```
//!
//! The stub decrypts and checks those with a star. They are not measured, which on hardware is most
//! of the cost of adding a page.

use std::collections::BTreeMap;
use std::mem;

use image::{Content, Elf, Error, Filling, Image, PAGE, Program, R, Region};
use sgx_isa::SecinfoFlags;
use unlock::Purpose;
use unlock::commitment::{Commitment, Digests};
use unlock::message::{POST_QUANTUM_VERSION, VERSION};
use unlock::table::{MAX_RANGES, Range, STACK_SIZE, Table, Trust};
use zerocopy::{FromZeros, IntoBytes};

/// An image whose starred pages are still in clear.
pub struct Layout<'a> {
    program: &'a Program<'a>,
    stub: Elf<'a>,
    stub_offset: u64,
    segments: Vec<Region<'static>>,
    /// The table of secrets, and any annex.
    tail: Vec<Region<'static>>,
    /// Of the starred pages, and where it lies.
    checksum: (blake3::Hasher, u64),
    recipe: Option<Region<'static>>,
    fillings: BTreeMap<u64, Filling<'static>>,
    /// The stub's stack, TCS and SSA.
    thread: [Region<'static>; 3],
}

/// What the stub is told of the starred pages.
pub struct Protected {
    pub ranges: [Range; MAX_RANGES],
    pub digests: Digests,
    /// Which range is the table of secrets.
    pub secrets: usize,
}

impl<'a> Layout<'a> {
    pub fn new(
        program: &'a Program<'a>,
        stub: &'a [u8],
        tail: Vec<Region<'static>>,
        recipe: Vec<u8>,
    ) -> Result<Self, Error> {
        let checksum = (blake3::Hasher::new(), tail.last().map_or(program.end(), Region::end));
        let (recipe, fillings) = (Region::filled(checksum.1 + PAGE, R, recipe), BTreeMap::new());
        let (stub, stub_offset) = (Elf::parse(stub)?, recipe.end());
        let stack = Region::scratch(stub_offset + stub.end()? + PAGE, STACK_SIZE);
        let entry = stub_offset + stub.symbol("sgx_entry")?.start;
        let [tcs, save_area] = image::thread_control(stack.end(), entry, 0);
        let segments = program.segments(save_area.end().next_power_of_two())?;
        let (recipe, thread) = (Some(recipe).filter(|it| it.size() > 0), [stack, tcs, save_area]);
        Ok(Self { program, stub, stub_offset, segments, tail, checksum, recipe, fillings, thread })
    }

    /// The offset of one of the stub's symbols.
    pub fn in_stub(&self, symbol: &str) -> Result<u64, Error> {
        Ok(self.stub_offset + self.stub.symbol(symbol)?.start)
    }

    /// Has `encrypt` turn each range's pages into ciphertext.
    ///
    /// The stub decrypts in place, and SGX can only take permissions away: so all start writable.
    pub fn protect(
        &mut self,
        may_stay_writable: bool,
        mut encrypt: impl FnMut(&Range, &mut [u8]),
    ) -> Result<Protected, Error> {
        let secrets = self.segments.iter().filter_map(Region::measured).count();
        let mut all =
            Protected { ranges: FromZeros::new_zeroed(), digests: Digests::default(), secrets };
        let regions = self.segments.iter_mut().chain(&mut self.tail);
        for (at, region) in regions.filter(|region| region.measured().is_some()).enumerate() {
            let range = all.ranges.get_mut(at);
            let range = range
                .ok_or(Error::Limit("the program and its annex have more than 15 segments"))?;
            // Packed files can be large, each restricted page costs, and none of them is code.
            let unchecked =
                may_stay_writable || at == secrets || region.flags.contains(SecinfoFlags::W);
            (range.offset, range.size) = (region.offset.into(), region.size().into());
            range.final_flags = if unchecked { 0 } else { region.flags.bits() }.into();
            region.flags |= SecinfoFlags::W;
            let pages = region.measured_mut().expect("code and data are measured");
            all.digests[at] = blake3::hash(pages).into();
            encrypt(range, pages);
            self.checksum.0.update(pages);
            let unmeasured = Content::Unmeasured(region.size());
            if let Content::Measured(pages) = mem::replace(&mut region.content, unmeasured) {
                self.fillings.insert(region.offset, Filling::Held(pages));
            }
        }
        Ok(all)
    }

    /// The whole image, and the purpose (φ) that its stub will ask with.
    pub fn finish(
        self,
        trust: Trust,
        ranges: [Range; MAX_RANGES],
        commitment: Commitment,
        post_quantum: bool,
    ) -> Result<(Image<'static>, Purpose), Error> {
        let gate = self.in_stub("gate")?;
        let Self { program, stub, stub_offset, segments: mut regions, thread, .. } = self;
        let (checksum, offset) = self.checksum;
        let checksum =
            Region::filled(offset, R, [Image::CHECKSUM, checksum.finalize().as_bytes()].concat());
        let ((relocations, relocation_count), [stack, _, save_area]) =
            (stub.relocations()?, &thread);
        let table = Table {
            stub_offset: stub_offset.into(),
            stack_top: stack.end().into(),
            relocations: relocations.into(),
            relocation_count: relocation_count.into(),
            enclave_size: save_area.end().next_power_of_two().into(),
            program_entry: program.entry()?.into(),
            trust,
            ranges,
        };
        let attestation = if post_quantum { POST_QUANTUM_VERSION } else { VERSION };
        let patches = [
            (stub.symbol("TABLE")?.start, table.as_bytes()),
            (stub.symbol("COMMITMENT")?.start, commitment.as_bytes()),
            (stub.symbol("ATTESTATION")?.start, attestation.as_bytes()),
        ];
        let stub_pages = stub.segments(&patches, None)?.into_iter();

        regions.extend(program.heap_and_threads(gate));
        regions.extend(self.tail.into_iter().chain([checksum]).chain(self.recipe));
        regions.extend(stub_pages.map(|page| Region { offset: stub_offset + page.offset, ..page }));
        regions.extend(thread);
        Ok((Image::with_fillings(regions, self.fillings)?, table.purpose()))
    }
}
