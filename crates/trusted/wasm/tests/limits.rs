//! Each limit at its edge, and what a module may import.

use bellerophon_wasm::{check, run};
use protocol::function::{Call, Fault, MAX_MODULE, MAX_STREAM, Outcome};

fn module(text: &str) -> Vec<u8> {
    wat::parse_str(format!(r#"(module {text} (func (export "idle")))"#)).unwrap()
}

/// A number in five bytes.
fn number(value: usize) -> Vec<u8> {
    Vec::from([0, 7, 14, 21, 28].map(|at| (value >> at) as u8 & 0x7f | u8::from(at < 28) << 7))
}

fn list(count: usize, item: &[u8]) -> Vec<u8> {
    [number(count), item.repeat(count)].concat()
}

fn section(id: u8, content: &[u8]) -> Vec<u8> {
    [&[id], &list(content.len(), &[])[..], content].concat()
}

/// A module of `count` functions of one type, each with this body.
fn functions(kind: &[u8], count: usize, body: &[u8]) -> Vec<u8> {
    let code = list(count, &[&number(body.len()), body].concat());
    [section(1, &list(1, kind)), section(3, &list(count, &[0])), section(10, &code)].concat()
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
        let least = module("");
        [&least[..], &section(0, &vec![0; size - least.len() - 6])].concat()
    };
    check(&of_size(MAX_MODULE)).unwrap();
    assert!(check(&of_size(MAX_MODULE + 1)).unwrap_err().contains("16 MiB"));
    let is_taken = |(params, results): (usize, usize)| {
        let [params, results] = [params, results].map(|count| " i32".repeat(count));
        check(&module(&format!("(type (func (param{params}) (result{results})))"))).is_ok()
    };
    assert_eq!([(64, 8), (0, 0), (65, 0), (0, 9)].map(is_taken), [true, true, false, false]);
}

/// None of these modules is whole, so one that is within its limit is refused for another cause.
#[test]
fn what_is_costly_to_load_is_counted_before_it_is_validated() {
    const VOID: &[u8] = &[0x60, 0, 0];
    let edge = |what: &str, most: usize, sections: &dyn Fn(usize) -> Vec<u8>| {
        let is_past = [most, most + 1].map(|count| {
            // A start section at the front makes validation fail at once.
            let module = [&b"\0asm\x01\0\0\0\x08\x01\0"[..], &sections(count)].concat();
            let why = check(&module).unwrap_err();
            why.starts_with("it has more than") && why.contains(what)
        });
        assert_eq!(is_past, [false, true], "{what}");
    };
    let of = |id, item: &'static [u8]| move |count| section(id, &list(count, item));
    edge("sections", 999, &|count| section(0, &[0]).repeat(count));
    edge("types", 10_000, &of(1, VOID));
    edge("imports", 1000, &of(2, &[0, 0, 0, 0]));
    edge("functions", 100_000, &of(3, &[0]));
    edge("functions", 100_000, &of(10, &[2, 0, 0x0b]));
    edge("globals", 100_000, &of(6, &[0x7f, 0, 0x41, 0, 0x0b]));
    edge("exports", 100_000, &of(7, &[0, 0, 0]));
    edge("elements", 1 << 19, &|count| {
        section(9, &list(2, &[vec![1, 0], list(count, &[0])].concat()))
    });

    // Two constant expressions: of a global, two offsets, and an element.
    for (id, before, after) in
        [(6, &[0x7f, 0][..], &[][..]), (9, &[0], &[0]), (11, &[0], &[0]), (9, &[5, 0x70, 1], &[])]
    {
        let most = (1 << 20) - 1 - usize::from(before.len() == 3);
        edge("constant", most, &|count| {
            section(id, &list(2, &[before, &vec![1; count], &[0x0b], after].concat()))
        });
    }

    edge("one function", 2 << 20, &|count| functions(VOID, 1, &vec![0; count]));
    edge("locals", 1 << 15, &|count| {
        functions(VOID, 128, &[&[1], &number(count)[..], &[0x7f]].concat())
    });
    edge("nested", 50_000, &|count| {
        functions(VOID, 1, &[&[0, 2, 0x40, 0x0b], &[2, 0x40].repeat(count)[..]].concat())
    });

    // Each body starts with a loop of 64 parameters. Then come calls, blocks and branches.
    let wide = [&[0x60, 64][..], &[0x7f; 64], &[0]].concat();
    let after_loop = |code: Vec<u8>| functions(&wide, 1, &[vec![0, 3, 0], code].concat());
    for code in [&[0x10, 0][..], &[0x11, 0, 0], &[0x0d, 0], &[0x0b]] {
        edge("values", (1 << 18) - 1, &|count| after_loop(code.repeat(count)));
    }
    edge("values", (1 << 11) - 1, &|count| {
        after_loop([vec![0x0e], list(127, &[0]), vec![0]].concat().repeat(count))
    });
}

#[test]
fn what_could_never_start_is_refused_and_nothing_is_run_to_find_out() {
    for (taken, refused, cause) in [
        ("(memory 2048)", "(memory 2049)", "128 MiB"),
        ("(table 1048576 funcref)", "(table 1048577 funcref)", "entries in a table"),
        (&"(table 1 funcref)".repeat(4), &"(table 1 funcref)".repeat(5), "4 tables"),
        (
            r#"(memory 1) (data (i32.const 65535) "a")"#,
            r#"(memory 1) (data (i32.const 65535) "ab")"#,
            "cannot start",
        ),
        (
            "(table 1 funcref) (elem (i32.const 0) 0)",
            "(table 1 funcref) (elem (i32.const 1) 0)",
            "cannot start",
        ),
        ("(start 0) (func (loop (br 0)))", r#"(import "a" "b" (global i32))"#, "not offered"),
    ] as [(&str, &str, &str); _]
    {
        check(&module(taken)).unwrap();
        assert!(check(&module(refused)).unwrap_err().contains(cause), "{refused}");
    }
    let unexported = wat::parse_str(r#"(module (func) (memory (export "memory") 1))"#).unwrap();
    assert!(check(&unexported).unwrap_err().contains("exports no function"));
}

#[test]
fn a_call_checks_the_limits_too() {
    let costly = module(&"(type (func))".repeat(10_001));
    assert!(failed(call(&costly, "idle", &[], 1000), "10000 types"));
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
    for function in wasi::Function::ALL {
        let params = function.params().replace('i', " i32").replace('I', " i64");
        let result = if function.returns_errno() { "(result i32)" } else { "" };
        assert!(is_offered(wasi::MODULE, function.name(), &format!("(param{params}) {result}")));
    }
    assert!(!is_offered(wasi::MODULE, "sock_open", "(param i32 i32 i32) (result i32)"));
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
    assert!(failed(wasi("fd_write", &["2", "0", "1", "8"], 100_000, 100_000), "fuel"));
    assert!(failed(wasi("poll_oneoff", &["16", "999999", "2000", "8"], 0, 100_000), "fuel"));
    assert!(failed(wasi("sched_yield", &[], 0, 1999), "fuel"));
    assert_eq!(errno("fd_prestat_get", &["3", "0"]), "8\n");
}

#[test]
fn sleep_moves_the_clocks_and_takes_no_time() {
    let sleeper = module(
        r#"(import "wasi_snapshot_preview1" "poll_oneoff" (func $poll (param i32 i32 i32 i32) (result i32)))
           (import "wasi_snapshot_preview1" "clock_time_get" (func $time (param i32 i64 i32) (result i32)))
           (memory (export "memory") 1)
           (func (export "hours") (param $clock i32) (result i64)
             (i64.store (i32.const 24) (i64.const 36_000_000_000_000))
             (drop (call $time (local.get $clock) (i64.const 0) (i32.const 200)))
             (drop (call $poll (i32.const 0) (i32.const 100) (i32.const 1) (i32.const 96)))
             (drop (call $time (local.get $clock) (i64.const 0) (i32.const 208)))
             (i64.sub (i64.load (i32.const 208)) (i64.load (i32.const 200)))
             (i64.div_u (i64.const 3_600_000_000_000)))"#,
    );
    let hours = ["0", "1", "2"].map(|clock| call(&sleeper, "hours", &[clock], 10_000).stdout);
    assert_eq!(hours, [&b"10\n"[..], b"10\n", b"0\n"]);
}

#[test]
fn simd_runs_and_hides_nothing_from_the_limits() {
    let product = "(i32x4.mul (i32x4.splat (i32.const 5)) (v128.const i32x4 1 2 3 4))";
    let after = |code: &str| {
        module(&format!(
            r#"(func (export "go") (result i32) (i32x4.extract_lane 3 {product}) {code})"#
        ))
    };
    assert_eq!(call(&after(""), "go", &[], 1000).stdout, b"20\n");
    let nested = ["block ", "end "].map(|word| word.repeat(50_001)).concat();
    assert!(check(&after(&nested)).unwrap_err().contains("nested blocks"));
}

/// The shape of every function that Go compiles, with each kind of branch out of a case.
#[test]
fn a_switch_pays_for_the_cases_that_run_and_only_for_those() {
    let long = "(local.set $sum (i32.add (local.get $sum) (i32.const 1)))".repeat(1000);
    let switch = module(&format!(
        r#"(func (export "go") (param $case i32) (param $left i32) (result i32) (local $sum i32)
             (loop $again (block $done (block $long (block $short (block $first
               (br_table $first $short $long $done (local.get $case)))
               (local.set $sum (i32.const 7))
               (local.set $case (i32.const 1)))
               (local.set $left (i32.sub (local.get $left) (i32.const 1)))
               (if (local.get $left) (then (br $again)))
               (block (block (br 1)) (unreachable))
               (drop (br_if 3 (i32.const -1) (i32.eqz (local.get $sum))))
               (br_table $done $long (i32.const 0)))
               {long}
               (br_if $again (local.tee $left (i32.sub (local.get $left) (i32.const 1))))))
             (local.get $sum))"#
    ));
    let go = |case, turns| call(&switch, "go", &[case, turns], 20_000);
    for (case, turns, sum) in
        [("0", "1000", "7\n"), ("1", "1", "-1\n"), ("2", "3", "3000\n"), ("3", "0", "0\n")]
    {
        assert_eq!(go(case, turns).stdout, sum.as_bytes(), "{case}");
    }
    assert!(failed(go("2", "100"), "fuel") && failed(go("0", "100000"), "fuel"));
}
