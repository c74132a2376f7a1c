//! Keeps a call from paying for the code that it jumps over.
//!
//! Wasmi charges for all of a function or a `loop` on entering it. Go compiles each function to one
//! loop around a switch, so every jump back would cost the whole function. A switch is a run of
//! `block`s with a case after each `end`. This puts each case in a `loop` of its own, which nothing
//! repeats: it is only a place to charge. Wasmi still validates and meters whatever comes of this.

use wasmparser::{BlockType, FunctionBody, Operator, Parser, Payload, Result};

const HEADER: usize = 8;
const CODE_SECTION: u8 = 10;
const LOOP: [u8; 2] = [0x03, 0x40];
const END: u8 = 0x0b;
const BR: u8 = 0x0c;
const BR_IF: u8 = 0x0d;
const BR_TABLE: u8 = 0x0e;

/// A block, loop or `if` that is open.
#[derive(Clone, Copy, Default)]
struct Frame {
    /// Whether it starts its parent, and neither takes or gives values. Then the rest of the parent
    /// starts and ends with an empty stack, and so fits in a loop.
    precedes_case: bool,
    /// Whether the rest of it is in an added loop.
    has_loop: bool,
    /// How many added loops it is inside.
    loops: u32,
}

/// The same program, at most three times as large.
pub fn split_cases(module: &[u8]) -> Result<Vec<u8>> {
    let mut out = Vec::with_capacity(module.len() + module.len() / 4);
    // Where the last section ended, and where the new code section starts.
    let (mut copied, mut code) = (HEADER, 0);
    out.extend(module.iter().take(HEADER));
    for payload in Parser::new(0).parse_all(module) {
        match payload? {
            Payload::CodeSectionStart { count, range, .. } => {
                out.push(CODE_SECTION);
                code = reserve_length(&mut out);
                put_number(&mut out, count);
                fill_length(&mut out, code);
                copied = range.end;
            }
            Payload::CodeSectionEntry(body) => {
                let start = reserve_length(&mut out);
                put_body(&mut out, module, &body)?;
                fill_length(&mut out, start);
                fill_length(&mut out, code);
            }
            other => {
                let end = other.as_section().map_or(copied, |(_, range)| range.end);
                out.extend_from_slice(module.get(copied..end).unwrap_or_default());
                copied = end;
            }
        }
    }
    Ok(out)
}

fn put_body(out: &mut Vec<u8>, module: &[u8], body: &FunctionBody) -> Result<()> {
    let (mut operators, mut copied) = (body.get_operators_reader()?, body.range().start);
    let (mut frames, mut starts_plain) = (vec![Frame::default()], false);
    // Copies what is unchanged before `start`, and passes over what lies from there to `end`.
    let mut cut = |out: &mut Vec<u8>, start, end| {
        out.extend_from_slice(module.get(copied..start).unwrap_or_default());
        copied = end;
    };
    while !operators.eof() {
        let (operator, start) = operators.read_with_offset()?;
        let end = operators.original_position();
        let loops = frames.last().map_or(0, |frame| frame.loops + u32::from(frame.has_loop));
        // A branch has further to go by the added loops that it leaves.
        let depth = |depth: u32| {
            let target = frames.iter().rev().nth(depth as usize);
            depth.saturating_add(loops - target.map_or(0, |target| target.loops))
        };
        let is_plain = matches!(
            operator,
            Operator::Block { blockty: BlockType::Empty }
                | Operator::Loop { blockty: BlockType::Empty }
        );
        match operator {
            Operator::Block { .. } | Operator::Loop { .. } | Operator::If { .. } => {
                frames.push(Frame {
                    precedes_case: starts_plain && is_plain,
                    has_loop: false,
                    loops,
                });
            }
            Operator::End => {
                let ended = frames.pop().unwrap_or_default();
                cut(out, end, end);
                out.extend(ended.has_loop.then_some(END));
                if let Some(parent) = frames.last_mut().filter(|_| ended.precedes_case) {
                    parent.has_loop = true;
                    out.extend(LOOP);
                }
            }
            Operator::Br { relative_depth } | Operator::BrIf { relative_depth } => {
                cut(out, start, end);
                out.push(if matches!(operator, Operator::Br { .. }) { BR } else { BR_IF });
                put_number(out, depth(relative_depth));
            }
            Operator::BrTable { targets } => {
                cut(out, start, end);
                out.push(BR_TABLE);
                put_number(out, targets.len());
                for target in targets.targets().chain([Ok(targets.default())]) {
                    put_number(out, depth(target?));
                }
            }
            _ => {}
        }
        starts_plain = is_plain;
    }
    cut(out, body.range().end, body.range().end);
    Ok(())
}

/// In LEB128.
fn put_number(out: &mut Vec<u8>, mut number: u32) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

/// Leaves five bytes for the length of what follows, and says where that starts.
fn reserve_length(out: &mut Vec<u8>) -> usize {
    out.extend([0; 5]);
    out.len()
}

fn fill_length(out: &mut [u8], start: usize) {
    let length = out.len() - start;
    let bytes = [0, 7, 14, 21, 28].map(|at| (length >> at) as u8 & 0x7f | u8::from(at < 28) << 7);
    if let Some(place) = out.get_mut(..start).and_then(<[u8]>::last_chunk_mut) {
        *place = bytes;
    }
}
