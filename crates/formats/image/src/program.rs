//! A Rust program for SGX, laid out as the target's standard library expects.
//!
//! ```text
//! segments | heap | per thread: guard, stack, TLS, TCS, SSA | configuration
//! ```

use sgx_isa::{SecinfoFlags, Tcs};

use crate::elf::unsupported;
use crate::{Elf, Error, Image, MAX_ENCLAVE_SIZE, MAX_THREADS, PAGE, R, RW, Region, TCS};

const STACK_GUARD: u64 = 0x1_0000;
const ABI_NOTE: &str = ".note.x86_64-fortanix-unknown-sgx";
const NOP: u8 = 0x90;

/// The memory and threads that a program gets.
#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    heap: u64,
    stack: u64,
    threads: u32,
}

impl Sizes {
    /// Rounds the heap and each stack up to whole pages. `threads` includes the main one.
    pub fn new(heap: u64, stack: u64, threads: u32) -> Result<Self, Error> {
        if !(1..=MAX_THREADS).contains(&threads) {
            return Err(Error::Limit("a program has from 1 to 1024 threads"));
        }
        if heap.min(stack) < 64 << 10 {
            return Err(Error::Limit("the heap and the stack must each be at least 64 KiB"));
        }
        if stack.saturating_mul(threads.into()).saturating_add(heap) > MAX_ENCLAVE_SIZE {
            return Err(Error::Limit("the heap and stacks would be larger than 64 GiB"));
        }
        Ok(Self { heap: heap.next_multiple_of(PAGE), stack: stack.next_multiple_of(PAGE), threads })
    }

    /// The heap's size, in bytes.
    pub fn heap(&self) -> u64 {
        self.heap
    }

    /// Each stack's size, in bytes.
    pub fn stack(&self) -> u64 {
        self.stack
    }

    /// How many threads there are.
    pub fn threads(&self) -> u32 {
        self.threads
    }

    fn per_thread(&self) -> u64 {
        STACK_GUARD + self.stack + 3 * PAGE
    }
}

/// An ELF built for `x86_64-fortanix-unknown-sgx`, with the sizes chosen for it.
pub struct Program<'a> {
    elf: Elf<'a>,
    sizes: Sizes,
    heap_base: u64,
}

impl<'a> Program<'a> {
    /// Checks that `bytes` are such a program.
    pub fn parse(bytes: &'a [u8], sizes: Sizes) -> Result<Self, Error> {
        let elf = Elf::parse(bytes)?;
        let note = elf.section_data(ABI_NOTE).ok_or(Error::NotForSgx)?;
        if !note.ends_with(&1u32.to_le_bytes()) {
            return Err(unsupported("its toolchain has an enclave ABI that this version lacks"));
        }
        Ok(Self { heap_base: elf.end()?, elf, sizes })
    }

    /// The file.
    pub fn elf(&self) -> &Elf<'a> {
        &self.elf
    }

    /// The offset at which every thread enters the program.
    pub fn entry(&self) -> Result<u64, Error> {
        Ok(self.elf.symbol("sgx_entry")?.start)
    }

    /// The offset past the last thread, where the program looks for its configuration.
    pub fn end(&self) -> u64 {
        self.thread_base(self.sizes.threads)
    }

    /// The whole program in clear, followed by `configuration` in read-only pages.
    pub fn image(&self, configuration: Vec<u8>) -> Result<Image<'static>, Error> {
        let configuration = Region::filled(self.end(), R, configuration);
        let mut regions = self.segments(configuration.end().next_power_of_two())?;
        regions.extend(self.heap_and_threads(self.entry()?));
        regions.extend(Some(configuration).filter(|region| region.size() > 0));
        Image::new(regions)
    }

    /// The code and data, with the globals that tell the runtime its layout.
    pub fn segments(&self, enclave_size: u64) -> Result<Vec<Region<'static>>, Error> {
        let (relocations, relocation_count) = self.elf.relocations()?;
        let mut globals = vec![
            ("HEAP_BASE", self.heap_base),
            ("HEAP_SIZE", self.sizes.heap),
            ("RELA", relocations),
            ("RELACOUNT", relocation_count),
            ("ENCLAVE_SIZE", enclave_size),
            ("CFGDATA_BASE", self.end()),
        ];
        for (section, offset, length) in [
            (".text", "TEXT_BASE", "TEXT_SIZE"),
            (".eh_frame", "EH_FRM_OFFSET", "EH_FRM_LEN"),
            (".eh_frame_hdr", "EH_FRM_HDR_OFFSET", "EH_FRM_HDR_LEN"),
        ] {
            let range = self.elf.section(section)?;
            globals.extend([(offset, range.start), (length, range.end - range.start)]);
        }
        let values: Vec<[u8; 8]> = globals.iter().map(|(_, value)| value.to_le_bytes()).collect();
        // A program with DEBUG set hands its panic messages to the host.
        let mut patches: Vec<(u64, &[u8])> = vec![(self.elf.symbol("DEBUG")?.start, &[0])];
        for ((name, _), value) in globals.iter().zip(&values) {
            patches.push((self.elf.symbol(name)?.start, value));
        }

        // This code only tells a user who runs the file on Linux that it is an enclave.
        let linux_only = self.elf.section(".text_no_sgx").ok();
        let nops = vec![NOP; self.elf.section_data(".text_no_sgx").map_or(0, <[u8]>::len)];
        patches.extend(linux_only.iter().map(|range| (range.start, &nops[..])));

        let segments = self.elf.segments(&patches, linux_only)?;
        if segments
            .iter()
            .any(|region| region.offset == 0 && region.flags.contains(SecinfoFlags::X))
        {
            // An injected null pointer would then reach code (INTEL-SA-00334).
            return Err(unsupported("its first page is executable"));
        }
        Ok(segments)
    }

    /// The heap, and each thread's pages, with every thread entering at `entry`.
    pub fn heap_and_threads(&self, entry: u64) -> Vec<Region<'static>> {
        let mut regions = vec![Region::scratch(self.heap_base, self.sizes.heap)];
        for thread in 0..self.sizes.threads {
            let stack = Region::scratch(self.thread_base(thread) + STACK_GUARD, self.sizes.stack);
            let top = stack.end();
            let is_secondary = u64::from(thread > 0);
            let locals = [top, is_secondary].map(u64::to_le_bytes).concat();
            regions.extend([stack, Region::filled(top, RW, locals)]);
            regions.extend(thread_control(top + PAGE, entry, top));
        }
        regions
    }

    fn thread_base(&self, thread: u32) -> u64 {
        self.heap_base + self.sizes.heap + u64::from(thread) * self.sizes.per_thread()
    }
}

/// A TCS at `offset`, and after it the thread's one SSA frame.
///
/// With one frame, a thread that was interrupted can be resumed but not entered again.
pub fn thread_control(offset: u64, entry: u64, locals: u64) -> [Region<'static>; 2] {
    let tcs = Tcs {
        ossa: offset + PAGE,
        nssa: 1,
        oentry: entry,
        ofsbasgx: locals,
        ogsbasgx: locals,
        fslimit: 0xfff,
        gslimit: 0xfff,
        ..Tcs::default()
    };
    let bytes: &[u8] = tcs.as_ref();
    [Region::filled(offset, TCS, bytes.to_vec()), Region::scratch(offset + PAGE, PAGE)]
}
