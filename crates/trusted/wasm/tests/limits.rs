//! Each limit at its edge, and what a module may import.

use bellerophon_wasm::{check, run};
use protocol::function::{Call, Fault, MAX_MODULE, MAX_STREAM, Outcome};

fn module(text: &str) -> Vec<u8> {
    wat::parse_str(format!("(module {text})")).unwrap()
}

fn call(module: &[u8], export: &str, args: &[&str], fuel: u64) -> Outcome {
    let args = args.iter().map(|arg| arg.to_string()).collect();
    run(module, Call { export: Some(export.into()), args, stdin: b"in".into() }, fuel)
}

/// Calls a WASI function with these numbers. The iovec at 0 has `length` bytes at 16.
fn wasi(name: &str, args: &[&str], length: usize, fuel: u64) -> Outcome {
    let params = " i32".repeat(args.len());
    let operands: String = (0..args.len()).map(|at| format!("local.get {at} ")).collect();
    let text = format!(
        r#"(import "wasi_snapshot_preview1" "{name}" (func $it (param{params}) (result i32)))
           (memory (export "memory") 80)
           (func (export "_initialize") (i64.store (i32.const 0) (i64.const {})))
           (func (export "go") (param{params}) (result i32) {operands} call $it)"#,
        length << 32 | 16
    );
    call(&module(&text), "go", args, fuel)
}

fn failed(outcome: Outcome, cause: &str) -> bool {
    matches!(outcome.fault, Some(Fault::Failed(why)) if why.contains(cause))
}

#[test]
fn a_module_has_up_to_16_mib_64_parameters_and_8_results() {
    let of_size = |size: usize| {
        // A custom section with no name, its length in five bytes.
        let length = [0, 7, 14, 21].map(|shift| ((size - 14) >> shift) as u8 | 0x80);
        [&b"\0asm\x01\0\0\0\0"[..], &length, &vec![0; size - 13]].concat()
    };
    check(&of_size(MAX_MODULE)).unwrap();
    assert!(check(&of_size(MAX_MODULE + 1)).unwrap_err().contains("16 MiB"));
    let is_taken = |(params, results): (usize, usize)| {
        let [params, results] = [params, results].map(|count| " i32".repeat(count));
        check(&module(&format!("(type (func (param{params}) (result{results})))"))).is_ok()
    };
    assert_eq!([(64, 8), (0, 0), (65, 0), (0, 9)].map(is_taken), [true, true, false, false]);
}

#[test]
fn an_import_must_be_ours_by_module_name_and_type() {
    let is_offered = |from: &str, name: &str, kind: &str| {
        check(&module(&format!("(import {from:?} {name:?} (func {kind}))"))).is_ok()
    };
    for (name, kind) in
        [("proc_exit", "(param i32)"), ("clock_time_get", "(param i32 i64 i32) (result i32)")]
    {
        assert!(is_offered("wasi_snapshot_preview1", name, kind));
        assert!(!is_offered("wasi_snapshot_preview1", name, "") && !is_offered("env", name, kind));
    }
    assert!(!is_offered(
        "wasi_snapshot_preview1",
        "sock_accept",
        "(param i32 i32 i32) (result i32)"
    ));
}

#[test]
fn only_exit_status_0_is_a_success_and_numbers_must_fit_the_function() {
    let exit = module(
        r#"(import "wasi_snapshot_preview1" "proc_exit" (func $exit (param i32)))
           (func (export "go") (param i32) (call $exit (local.get 0)))"#,
    );
    assert_eq!(call(&exit, "go", &["0"], 1000).fault, None);
    assert!(failed(call(&exit, "go", &["3"], 1000), "status 3"));
    assert!(matches!(call(&exit, "go", &[], 1000).fault, Some(Fault::BadCall(_))));
}

#[test]
fn wasi_has_three_streams_4_mib_of_output_and_no_reach_past_memory() {
    let errno =
        |name, args: &[&str]| String::from_utf8(wasi(name, args, 0, 10_000).stdout).unwrap();
    assert_eq!([errno("fd_close", &["2"]), errno("fd_close", &["3"])], ["0\n", "8\n"]);
    assert_eq!(["0", "1"].map(|fd| errno("fd_read", &[fd, "0", "1", "8"])), ["0\n", "8\n"]);
    assert_eq!(["1", "0"].map(|n| errno("poll_oneoff", &["0", "99", n, "8"])), ["0\n", "28\n"]);
    assert_eq!(errno("random_get", &["-1", "1"]), "21\n");

    let write = |length| wasi("fd_write", &["2", "0", "1", "8"], length, 1 << 30);
    assert_eq!(write(MAX_STREAM).stderr.len(), MAX_STREAM);
    assert!(failed(write(MAX_STREAM + 1), "4 MiB"));
    assert!(failed(wasi("random_get", &["0", "100000"], 0, 100_000), "fuel"));
}
