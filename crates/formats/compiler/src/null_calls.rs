//! Tests for null before each indirect call.
//!
//! With guard pages Wasmtime leaves that test out, and counts on a fault at address zero. That page
//! is the host's, which could put there a function of its own choice.

use wasm_encoder::{BlockType, CodeSection, Encode, InstructionSink, Module, RawSection, ValType};
use wasmparser::{FunctionBody, Operator, Parser, Payload, Result};

/// The same valid module with those tests, and without its custom sections.
pub fn guard(wasm: &[u8]) -> Result<Vec<u8>> {
    let (mut module, mut code) = (Module::new(), CodeSection::new());
    // How many parameters each type has, and each function that has a body.
    let (mut of_types, mut of_bodies) = (Vec::new(), Vec::new());
    for payload in Parser::new(0).parse_all(wasm) {
        let payload = payload?;
        match &payload {
            Payload::TypeSection(types) => {
                for kind in types.clone().into_iter_err_on_gc_types() {
                    of_types.push(kind?.params().len() as u32);
                }
            }
            Payload::FunctionSection(kinds) => {
                for kind in kinds.clone() {
                    of_bodies.push(of_types[kind? as usize]);
                }
            }
            Payload::CodeSectionEntry(body) => {
                code.raw(&guard_body(wasm, body, of_bodies[code.len() as usize])?);
                if code.len() as usize == of_bodies.len() {
                    module.section(&code);
                }
            }
            Payload::CodeSectionStart { .. } | Payload::CustomSection(_) => continue,
            _ => {}
        }
        if let Some((id, range)) = payload.as_section() {
            module.section(&RawSection { id, data: &wasm[range] });
        }
    }
    Ok(module.finish())
}

fn guard_body(wasm: &[u8], body: &FunctionBody, params: u32) -> Result<Vec<u8>> {
    let (locals, mut operators) = (body.get_locals_reader()?, body.get_operators_reader()?);
    let (mut out, mut copied) = (Vec::new(), operators.original_position());
    // One more local holds the index that is called.
    (locals.get_count() + 1).encode(&mut out);
    out.extend(&wasm[locals.original_position()..copied]);
    1u32.encode(&mut out);
    ValType::I32.encode(&mut out);
    let index = params + locals.into_iter().map(|run| Ok(run?.0)).sum::<Result<u32>>()?;

    while !operators.eof() {
        use Operator::{CallIndirect, ReturnCallIndirect};
        if let (CallIndirect { table_index, .. } | ReturnCallIndirect { table_index, .. }, at) =
            operators.read_with_offset()?
        {
            out.extend(&wasm[std::mem::replace(&mut copied, at)..at]);
            let mut test = InstructionSink::new(&mut out);
            test.local_tee(index).table_get(table_index).ref_is_null();
            test.if_(BlockType::Empty).unreachable().end().local_get(index);
        }
    }
    out.extend(&wasm[copied..body.range().end]);
    Ok(out)
}
