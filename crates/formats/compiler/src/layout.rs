//! Where a compiled module and its memory lie.
//!
//! ```text
//! plan | artifact | runtime's heap | guard | memory, up to 4 GiB | guard | a last page
//! ```
//!
//! An address outside the enclave is the host's, so the last page keeps all that a guarded module
//! can reach inside it.

use encryptor::Annex;
use engine::{Bounds, GUARD, Pages, Plan, RESERVATION, Span};
use image::{PAGE, R, Region};
use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection};
use sgx_isa::SecinfoFlags;
use zerocopy::IntoBytes;

use crate::Command;

/// What the runtime's heap holds beside written files: its own, and for each packed file.
const RUNTIME_HEAP: u64 = 16 << 20;
const HEAP_PER_FILE: u64 = 1024;

pub fn annex(
    command: &Command,
    artifact: Vec<u8>,
    bounds: Bounds,
    pages: Pages,
    files: usize,
) -> Annex {
    let after = |span: Span, gap: u64, size: u64| Span {
        offset: (span.offset + span.size + gap).next_multiple_of(PAGE),
        size: size.next_multiple_of(PAGE),
    };
    let budget = command.sizes.heap().min(RESERVATION);
    let arguments = command.arguments.len() as u64;
    let offset = (size_of::<Plan>() as u64 + arguments).next_multiple_of(PAGE);
    let code = Span { offset, size: artifact.len() as u64 };
    // A growing file is copied to a larger block. Addresses for that are free, but pages are not.
    let for_files = if pages == Pages::OnDemand { 3 * budget } else { budget };
    let heap =
        after(code, 0, RUNTIME_HEAP + code.size / 4 + files as u64 * HEAP_PER_FILE + for_files);
    let memory = after(heap, GUARD, budget);

    let (stack, file_budget) = (command.sizes.stack(), budget);
    let plan = Plan { artifact: code, heap, memory, file_budget, stack, arguments, bounds, pages };

    let mut regions = vec![Region::filled(0, R, [plan.as_bytes(), &command.arguments].concat())];
    regions.extend(segments(artifact, code.offset));
    match pages {
        Pages::OnDemand => regions.push(Region::scratch(memory.offset + RESERVATION + GUARD, PAGE)),
        Pages::AtLaunch => {
            regions.extend([heap, memory].map(|span| Region::scratch(span.offset, span.size)));
        }
    }
    Annex { regions }
}

/// The artifact as it is, with only its code executable.
fn segments(mut artifact: Vec<u8>, base: u64) -> Vec<Region<'static>> {
    let file = ElfFile64::<LittleEndian>::parse(&artifact[..]).expect("Wasmtime writes an ELF");
    let text = file.section_by_name(".text").and_then(|text| text.file_range());
    let (start, size) = text.expect("a command has code");
    let (start, end) = (start - start % PAGE, (start + size).next_multiple_of(PAGE));
    artifact.resize(artifact.len().next_multiple_of(PAGE as usize), 0);
    let (data, code) = (artifact.split_off(end as usize), artifact.split_off(start as usize));
    artifact.shrink_to_fit();
    [(0, R, artifact), (start, R | SecinfoFlags::X, code), (end, R, data)]
        .into_iter()
        .filter(|(.., bytes)| !bytes.is_empty())
        .map(|(offset, flags, bytes)| Region::filled(base + offset, flags, bytes))
        .collect()
}
