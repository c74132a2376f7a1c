//! Bounds the work of loading a module, which every call does and no fuel pays for.
//!
//! A few bytes can declare what takes long to validate, or more heap than the enclave has. So one
//! pass counts those things first. It validates nothing: what it cannot look up counts as zero.
//! An instruction of SIMD passes a fixed number of values, so the limits on bytes bound those.

use protocol::function::MAX_MODULE;
use wasmparser::{BinaryReaderError, BlockType, ConstExpr, DataKind, ElementItems, ElementKind};
use wasmparser::{FunctionBody, Operator, Parser, Payload, TypeRef};

use crate::{MAX_MEMORY, MAX_TABLE, MAX_TABLES};

const PAGE: usize = 64 << 10;
const MAX_PARAMETERS: usize = 64;
const MAX_RESULTS: usize = 8;

const SECTIONS: Limit = Limit(1000, "sections");
const TYPES: Limit = Limit(10_000, "types");
const IMPORTS: Limit = Limit(1000, "imports");
const FUNCTIONS: Limit = Limit(100_000, "functions");
const GLOBALS: Limit = Limit(100_000, "globals");
const EXPORTS: Limit = Limit(100_000, "exports");
const PAGES: Limit = Limit(MAX_MEMORY / PAGE, "pages of memory, which are 128 MiB");
const TABLES: Limit = Limit(MAX_TABLES, "tables");
const ENTRIES: Limit = Limit(MAX_TABLE, "entries in a table");
const ELEMENTS: Limit = Limit(MAX_TABLE, "elements for tables");
const CONSTANTS: Limit = Limit(2 << 20, "bytes of constant expressions");
const BODY: Limit = Limit(2 << 20, "bytes in one function");
const LOCALS: Limit = Limit(1 << 22, "locals");
const NESTING: Limit = Limit(50_000, "nested blocks");
const VALUES: Limit = Limit(1 << 24, "values that calls, blocks and branches pass");

/// Why a module is not loaded.
pub struct Refused(pub String);

type Result<T = ()> = std::result::Result<T, Refused>;

/// The most of something, and its name.
struct Limit(usize, &'static str);

/// What the sections so far have declared.
#[derive(Default)]
struct Tally {
    /// The parameters and results of each type.
    types: Vec<Arity>,
    /// Those of each function, imports first.
    functions: Vec<Arity>,
    next_body: usize,
    sections: usize,
    elements: usize,
    constants: usize,
    locals: usize,
    values: usize,
}

#[derive(Clone, Copy, Default)]
struct Arity {
    params: usize,
    results: usize,
}

/// Refuses a module that passes a limit.
pub fn check(module: &[u8]) -> Result {
    if module.len() > MAX_MODULE {
        return Err(Refused("it is larger than the limit of 16 MiB".into()));
    }
    let mut tally = Tally::default();
    Parser::new(0).parse_all(module).try_for_each(|payload| tally.add(payload?))
}

impl Tally {
    fn add(&mut self, payload: Payload) -> Result {
        SECTIONS.add(&mut self.sections, payload.as_section().is_some().into())?;
        match payload {
            Payload::TypeSection(types) => types.into_iter_err_on_gc_types().try_for_each(|kind| {
                let kind = kind?;
                let (params, results) = (kind.params().len(), kind.results().len());
                if params > MAX_PARAMETERS || results > MAX_RESULTS {
                    let why = "a function in it has more than 64 parameters or 8 results";
                    return Err(Refused(why.into()));
                }
                self.types.push(Arity { params, results });
                TYPES.check(self.types.len())
            }),
            Payload::ImportSection(imports) => {
                IMPORTS.check(imports.count())?;
                imports.into_iter().try_for_each(|import| {
                    let TypeRef::Func(kind) = import?.ty else { return Ok(()) };
                    self.next_body += 1;
                    self.add_function(kind)
                })
            }
            Payload::FunctionSection(kinds) => {
                kinds.into_iter().try_for_each(|kind| self.add_function(kind?))
            }
            Payload::TableSection(tables) => {
                TABLES.check(tables.count())?;
                tables.into_iter().try_for_each(|table| ENTRIES.check(table?.ty.initial))
            }
            Payload::MemorySection(memories) => {
                memories.into_iter().try_for_each(|memory| PAGES.check(memory?.initial))
            }
            Payload::GlobalSection(globals) => {
                GLOBALS.check(globals.count())?;
                globals.into_iter().try_for_each(|global| self.add_constant(&global?.init_expr))
            }
            Payload::ExportSection(exports) => EXPORTS.check(exports.count()),
            Payload::ElementSection(segments) => segments.into_iter().try_for_each(|segment| {
                let segment = segment?;
                if let ElementKind::Active { offset_expr, .. } = &segment.kind {
                    self.add_constant(offset_expr)?;
                }
                match segment.items {
                    ElementItems::Functions(items) => {
                        ELEMENTS.add(&mut self.elements, items.count() as usize)
                    }
                    ElementItems::Expressions(_, items) => {
                        CONSTANTS.add(&mut self.constants, items.range().len())
                    }
                }
            }),
            Payload::DataSection(segments) => {
                segments.into_iter().try_for_each(|segment| match &segment?.kind {
                    DataKind::Active { offset_expr, .. } => self.add_constant(offset_expr),
                    DataKind::Passive => Ok(()),
                })
            }
            Payload::CodeSectionStart { count, .. } => FUNCTIONS.check(count),
            Payload::CodeSectionEntry(body) => self.add_body(&body),
            _ => Ok(()),
        }
    }

    fn add_function(&mut self, kind: u32) -> Result {
        self.functions.push(Arity::at(&self.types, kind as usize));
        FUNCTIONS.check(self.functions.len())
    }

    fn add_constant(&mut self, expression: &ConstExpr) -> Result {
        CONSTANTS.add(&mut self.constants, expression.get_binary_reader().bytes_remaining())
    }

    fn add_body(&mut self, body: &FunctionBody) -> Result {
        BODY.check(body.range().len())?;
        for locals in body.get_locals_reader()? {
            LOCALS.add(&mut self.locals, locals?.0 as usize)?;
        }
        // No branch passes more values than the widest label before it.
        let mut widest = Arity::at(&self.functions, self.next_body).results.max(1);
        let mut depth = 0;
        self.next_body += 1;
        for operator in body.get_operators_reader()? {
            use Operator::*;
            let values = match operator? {
                Block { blockty } | Loop { blockty } | If { blockty } => {
                    NESTING.add(&mut depth, 1)?;
                    let BlockType::FuncType(kind) = blockty else { continue };
                    widest = widest.max(Arity::at(&self.types, kind as usize).values());
                    widest
                }
                End => {
                    depth = depth.saturating_sub(1);
                    widest
                }
                Else | Return | Br { .. } | BrIf { .. } => widest,
                BrTable { targets } => widest * (targets.len() as usize + 1),
                Call { function_index } | ReturnCall { function_index } => {
                    Arity::at(&self.functions, function_index as usize).values()
                }
                CallIndirect { type_index, .. } | ReturnCallIndirect { type_index, .. } => {
                    Arity::at(&self.types, type_index as usize).values()
                }
                _ => continue,
            };
            VALUES.add(&mut self.values, values)?;
        }
        Ok(())
    }
}

impl Arity {
    fn at(list: &[Self], index: usize) -> Self {
        list.get(index).copied().unwrap_or_default()
    }

    fn values(self) -> usize {
        self.params + self.results
    }
}

impl Limit {
    fn check(self, count: impl TryInto<usize>) -> Result {
        let Self(most, what) = self;
        if count.try_into().is_ok_and(|count| count <= most) {
            return Ok(());
        }
        Err(Refused(format!("it has more than {most} {what}")))
    }

    fn add(self, total: &mut usize, count: usize) -> Result {
        *total = total.saturating_add(count);
        self.check(*total)
    }
}

impl From<BinaryReaderError> for Refused {
    fn from(error: BinaryReaderError) -> Self {
        Self(format!("it is not valid WebAssembly: {error}"))
    }
}
