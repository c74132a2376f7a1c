//! Walks a stopped thread's stack, by the program's `.eh_frame`.

use addr2line::gimli::{BaseAddresses, CfaRule, EhFrame, LittleEndian, RegisterRule};
use addr2line::gimli::{UnwindContext, UnwindSection, X86_64};
use object::{File, Object, ObjectSection};
use platform::emulator::Stop;

const MAX_FRAMES: usize = 64;

#[derive(Clone, Copy)]
struct Frame {
    /// An offset within the instruction that is under way.
    at: u64,
    rsp: u64,
    rbp: u64,
}

/// The offset that each frame has reached, innermost first. `has_returned` says that RIP follows a call.
pub fn frames(elf: &[u8], stop: &Stop, has_returned: bool) -> Vec<u64> {
    let file = File::parse(elf).ok();
    let section = file.as_ref().and_then(|file| file.section_by_name(".eh_frame"));
    let (address, table) =
        section.and_then(|it| Some((it.address(), it.data().ok()?))).unwrap_or_default();
    let (table, bases) =
        (EhFrame::new(table, LittleEndian), BaseAddresses::default().set_eh_frame(address));
    let mut context = UnwindContext::new();

    let caller = |frame: &Frame| {
        let row =
            table.unwind_info_for_address(&bases, &mut context, frame.at, EhFrame::cie_from_offset);
        let row = row.ok()?;
        let top = match *row.cfa() {
            CfaRule::RegisterAndOffset { register: X86_64::RSP, offset } => {
                frame.rsp.wrapping_add_signed(offset)
            }
            CfaRule::RegisterAndOffset { register: X86_64::RBP, offset } => {
                frame.rbp.wrapping_add_signed(offset)
            }
            _ => return None,
        };
        let saved = |register| match row.register(register) {
            Some(RegisterRule::Offset(offset)) => stop.read(top.wrapping_add_signed(offset)),
            _ => None,
        };
        let at = saved(X86_64::RA)?.checked_sub(stop.base() + 1)?;
        Some(Frame { at, rsp: top, rbp: saved(X86_64::RBP).unwrap_or(frame.rbp) })
    };
    let at = stop.rip.wrapping_sub(stop.base() + u64::from(has_returned));
    let first = Frame { at, rsp: stop.rsp, rbp: stop.rbp };
    std::iter::successors(Some(first), caller).take(MAX_FRAMES).map(|frame| frame.at).collect()
}
