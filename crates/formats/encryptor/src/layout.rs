//! The pages of a package's image.
//!
//! ```text
//! program* | heap | threads | secrets* | annex* | recipe | stub | guard | stack | TCS | SSA
//! ```
//!
//! The stub decrypts those with a star.

use image::{Elf, Error, Image, PAGE, Program, R, Region};
use sgx_isa::SecinfoFlags;
use unlock::Purpose;
use unlock::commitment::{Commitment, Digests};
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
    recipe: Option<Region<'static>>,
    /// The stub's stack, TCS and SSA.
    thread: [Region<'static>; 3],
}

/// What the stub is told of the starred pages.
pub struct Protected {
    pub ranges: [Range; MAX_RANGES],
    pub digests: Digests,
}

impl<'a> Layout<'a> {
    pub fn new(
        program: &'a Program<'a>,
        stub: &'a [u8],
        tail: Vec<Region<'static>>,
        recipe: Vec<u8>,
    ) -> Result<Self, Error> {
        let recipe = Region::filled(tail.last().map_or(program.end(), Region::end), R, recipe);
        let (stub, stub_offset) = (Elf::parse(stub)?, recipe.end());
        let stack = Region::scratch(stub_offset + stub.end()? + PAGE, STACK_SIZE);
        let entry = stub_offset + stub.symbol("sgx_entry")?.start;
        let [tcs, save_area] = image::thread_control(stack.end(), entry, 0);
        let segments = program.segments(save_area.end().next_power_of_two())?;
        let (recipe, thread) = (Some(recipe).filter(|it| it.size() > 0), [stack, tcs, save_area]);
        Ok(Self { program, stub, stub_offset, segments, tail, recipe, thread })
    }

    /// The offset of one of the stub's symbols.
    pub fn in_stub(&self, symbol: &str) -> Result<u64, Error> {
        Ok(self.stub_offset + self.stub.symbol(symbol)?.start)
    }

    /// Which range is the table of secrets.
    pub fn secrets_range(&self) -> usize {
        self.segments.iter().filter_map(Region::measured).count()
    }

    /// Has `encrypt` turn each range's pages into ciphertext, and give their tag.
    ///
    /// The stub decrypts in place, and SGX can only take permissions away: so all start writable.
    pub fn protect(
        &mut self,
        may_stay_writable: bool,
        mut encrypt: impl FnMut(usize, &Range, &mut [u8]) -> [u8; 16],
    ) -> Result<Protected, Error> {
        let mut all = Protected { ranges: FromZeros::new_zeroed(), digests: Digests::default() };
        let regions = self.segments.iter_mut().chain(&mut self.tail);
        for (at, region) in regions.filter(|region| region.measured().is_some()).enumerate() {
            let range = all.ranges.get_mut(at);
            let range = range
                .ok_or(Error::Limit("the program and its annex have more than 15 segments"))?;
            let unchecked = may_stay_writable || region.flags.contains(SecinfoFlags::W);
            (range.offset, range.size) = (region.offset.into(), region.size().into());
            range.final_flags = if unchecked { 0 } else { region.flags.bits() }.into();
            region.flags |= SecinfoFlags::W;
            let pages = region.measured_mut().expect("code and data are measured");
            all.digests[at] = blake3::hash(pages).into();
            range.tag = encrypt(at, range, pages);
        }
        Ok(all)
    }

    /// The whole image, and the purpose (φ) that its stub will ask with.
    pub fn finish(
        self,
        trust: Trust,
        ranges: [Range; MAX_RANGES],
        commitment: Commitment,
    ) -> Result<(Image<'static>, Purpose), Error> {
        let gate = self.in_stub("gate")?;
        let Self { program, stub, stub_offset, segments: mut regions, tail, recipe, thread } = self;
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
        let patches = [
            (stub.symbol("TABLE")?.start, table.as_bytes()),
            (stub.symbol("COMMITMENT")?.start, commitment.as_bytes()),
        ];
        let stub_pages = stub.segments(&patches, None)?.into_iter();

        regions.extend(program.heap_and_threads(gate));
        regions.extend(tail.into_iter().chain(recipe));
        regions.extend(stub_pages.map(|page| Region { offset: stub_offset + page.offset, ..page }));
        regions.extend(thread);
        Ok((Image::new(regions)?, table.purpose()))
    }
}
