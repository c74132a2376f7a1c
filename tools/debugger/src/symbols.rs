//! Names, files and lines for a backtrace.

use addr2line::gimli::{Dwarf, EndianSlice, LittleEndian};
use addr2line::{Context, demangle_auto};
use object::{File, Object, ObjectSection};
use wasmparser::{Parser, Payload};

type Lines<'a> = Context<EndianSlice<'a, LittleEndian>>;

/// A function, and where in its source it has got to.
struct Call {
    name: String,
    place: Option<String>,
}

/// The calls at these offsets of an ELF, less the standard library's own at either end.
pub fn native_backtrace(elf: &[u8], frames: &[u64]) -> String {
    let Ok(file) = File::parse(elf) else { return String::new() };
    let lines = lines(|name| file.section_by_name(name)?.data().ok());
    let symbols = file.symbol_map();
    let name = |at| symbols.containing(at).map_or("an unknown function", |symbol| symbol.name());
    let calls = frames.iter().flat_map(|at| calls(lines.as_ref(), *at, name(*at)));
    let calls =
        Vec::from_iter(calls.take_while(|it| !it.name.contains("__rust_begin_short_backtrace")));
    let start = calls.iter().position(|it| it.name.contains("__rust_end_short_backtrace"));
    show(&calls[start.map_or(0, |marker| marker + 1)..])
}

/// The calls at these offsets of a module, each with the name that the module gives its function.
pub fn wasm_backtrace<'a>(module: &[u8], frames: impl Iterator<Item = (u64, &'a str)>) -> String {
    let (mut code, mut sections) = (0, Vec::new());
    for payload in Parser::new(0).parse_all(module).map_while(Result::ok) {
        match payload {
            // DWARF counts from here.
            Payload::CodeSectionStart { range, .. } => code = range.start as u64,
            Payload::CustomSection(section) => sections.push((section.name(), section.data())),
            _ => {}
        }
    }
    let lines = lines(|wanted| Some(sections.iter().find(|(name, _)| *name == wanted)?.1));
    let calls = frames.flat_map(|(at, name)| calls(lines.as_ref(), at.wrapping_sub(code), name));
    show(&Vec::from_iter(calls))
}

fn lines<'a>(section: impl Fn(&str) -> Option<&'a [u8]>) -> Option<Lines<'a>> {
    let dwarf = Dwarf::load(|id| {
        Ok::<_, ()>(EndianSlice::new(section(id.name()).unwrap_or_default(), LittleEndian))
    });
    Context::from_dwarf(dwarf.ok()?).ok()
}

/// The function `symbol` at `address`, after any that were inlined there.
fn calls(lines: Option<&Lines>, address: u64, symbol: &str) -> Vec<Call> {
    let mut frames = lines.and_then(|lines| lines.find_frames(address).skip_all_loads().ok());
    let symbol = || demangle_auto(symbol.into(), None).into_owned();
    let calls = std::iter::from_fn(|| frames.as_mut()?.next().ok()?).map(|frame| Call {
        name: frame.function.and_then(|it| Some(it.demangle().ok()?.into())).unwrap_or_else(symbol),
        place: frame.location.and_then(|it| Some(format!("{}:{}", it.file?, it.line?))),
    });
    let calls = Vec::from_iter(calls);
    if calls.is_empty() { vec![Call { name: symbol(), place: None }] } else { calls }
}

fn show(calls: &[Call]) -> String {
    let lines = calls.iter().enumerate().map(|(depth, Call { name, place })| match place {
        Some(place) => format!("\n{depth:>4}: {name}\n        at {place}"),
        None => format!("\n{depth:>4}: {name}"),
    });
    let lines = String::from_iter(lines);
    if lines.is_empty() { lines } else { format!("\nstack backtrace:{lines}") }
}
