//! A module of 100 MiB, whose output depends on every function and on data from all over.

use fastrand::Rng;
use wasm_encoder::ValType::{I32, I64};
use wasm_encoder::{
    BlockType, CodeSection, ConstExpr, DataSection, EntityType, ExportKind, ExportSection,
    Function, FunctionSection, ImportSection, MemArg, MemArgTarget, MemorySection, MemoryType,
    Module, TypeSection,
};

const CODE: usize = 30 << 20;
const DATA: usize = 70 << 20;

// The indices of the types.
const FD_WRITE: u32 = 0;
const MIX: u32 = 1;
const START: u32 = 2;

pub fn module() -> Vec<u8> {
    let mut random = Rng::with_seed(1);
    let mut types = TypeSection::new();
    types.ty().function([I32; 4], [I32]);
    types.ty().function([I64], [I64]);
    types.ty().function([], []);
    let mut imports = ImportSection::new();
    imports.import("wasi_snapshot_preview1", "fd_write", EntityType::Function(FD_WRITE));

    let (mut functions, mut code) = (FunctionSection::new(), CodeSection::new());
    while code.byte_len() < CODE {
        functions.function(MIX);
        code.function(&mix(&mut random));
    }
    code.function(&start(functions.len()));
    functions.function(START);

    let mut memories = MemorySection::new();
    memories.memory(MemoryType {
        minimum: (DATA >> 16) as u64,
        maximum: None,
        memory64: false,
        shared: false,
        page_size_log2: None,
    });
    let mut exports = ExportSection::new();
    exports.export("memory", ExportKind::Memory, 0);
    exports.export("_start", ExportKind::Func, functions.len());
    let mut data = DataSection::new();
    data.active(0, &ConstExpr::i32_const(0), (0..DATA).map(|_| random.u8(..)));

    let mut module = Module::new();
    module.section(&types).section(&imports).section(&functions).section(&memories);
    module.section(&exports).section(&code).section(&data);
    module.finish()
}

/// Loads, arithmetic and branches, about as long as a large function in C.
fn mix(random: &mut Rng) -> Function {
    let mut function = Function::new([]);
    let mut body = function.instructions();
    for _ in 0..8 {
        body.local_get(0).i64_const(0).i64_lt_s().if_(BlockType::Empty);
        for step in 0..8 {
            if step == 4 {
                body.else_();
            }
            body.local_get(0).i32_const(0).i64_load(at(random.usize(..DATA - 8))).i64_xor();
            body.i64_const(random.i64(..) | 1).i64_mul().i64_const(29).i64_rotl().local_set(0);
        }
        body.end();
    }
    body.local_get(0).end();
    function
}

/// Passes a number through functions 1 to `count`, and prints its bytes.
fn start(count: u32) -> Function {
    let mut function = Function::new([]);
    let mut body = function.instructions();
    body.i32_const(8).i64_const(0);
    for index in 1..=count {
        body.call(index);
    }
    body.i64_store(at(0));
    // At 0, a buffer's address and length.
    body.i32_const(0).i64_const(8 << 32 | 8).i64_store(at(0));
    body.i32_const(1).i32_const(0).i32_const(1).i32_const(16).call(0).drop().end();
    function
}

fn at(offset: usize) -> MemArg {
    MemArg { offset: offset as u64, align: 0, target: MemArgTarget::Memory(0), ordering: None }
}
