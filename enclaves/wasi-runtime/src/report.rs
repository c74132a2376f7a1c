//! What a developer is told in a debug enclave. In a package, each of these does nothing.

use std::sync::Once;

use sdk::link::{self, FILES_FULL, MEMORY_FULL, TRAP};
use sdk::table::is_development;
use wasmtime::{Error, WasmBacktrace};

pub fn trap(error: &Error) {
    let mut text = error.root_cause().to_string();
    for frame in error.downcast_ref().map_or(&[][..], WasmBacktrace::frames) {
        let index = format!("function {}", frame.func_index());
        let name = frame.func_name().unwrap_or(&index).escape_debug();
        text += &format!("\n{} {name}", frame.module_offset().unwrap_or_default());
    }
    tell(TRAP, text.as_bytes());
}

pub fn memory_is_full() {
    static TOLD: Once = Once::new();
    TOLD.call_once(|| tell(MEMORY_FULL, &[]));
}

pub fn files_are_full() {
    static TOLD: Once = Once::new();
    TOLD.call_once(|| tell(FILES_FULL, &[]));
}

fn tell(request: u8, more: &[u8]) {
    if is_development() {
        link::tell(request, more);
    }
}
