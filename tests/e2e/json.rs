//! Failures under `--json`: one value on stdout, unless stdout is for data.

use serde_json::{Value, json};

use crate::support::*;

const RECIPIENT: &str = "--manufacturer manufacturer.toml --for machine-1/card.toml";

#[test]
fn a_failure_is_json_with_its_code_unless_stdout_is_for_data() {
    let sandbox = Sandbox::with_clock("--machines 2 --major 1h");
    sandbox.pack_hello("machine-1/card.toml", "short.pkg", "--expires 5m").ok();
    sandbox.pack_hello("machine-1/card.toml", "long.pkg", "").ok();
    sandbox.pass(35 * MINUTE);
    sandbox.wait_until_current("machine-1");
    assert_eq!(sandbox.status("machine-1").get("problem_code"), Some(&Value::Null));

    for (words, expected_status, code) in [
        ("host reencrypt short.pkg --host machine-1 -o x", 3, "expired"),
        ("host reencrypt long.pkg --host machine-2 -o x", 3, "other-machine"),
        ("pack hello TO -o x --min-firmware 2", 3, "other-firmware"),
        ("inspect absent", 2, "bad-path"),
        ("seal absent TO -o x", 2, "bad-path"),
        ("open absent --nonce n -o x", 2, "bad-path"),
        ("pack hello", 2, "usage"),
    ] {
        let Outcome { status, stdout, stderr } =
            sandbox.run(&format!("{} --json", words.replace("TO", RECIPIENT)));
        let failure: Value = serde_json::from_slice(&stdout).expect(words);
        let sentence = failure["error"].as_str().expect(words);
        assert_eq!(failure, json!({ "error": sentence, "code": code }), "{words}");
        assert_eq!(status, expected_status, "{words}");
        assert!(stderr.contains(&format!("error: {sentence}")), "{words}: {stderr}");
    }

    // `fails` requires an empty stdout.
    sandbox.run("run short.pkg --host machine-1 --json").fails(3, "too late");
    for words in [
        "function invoke absent --host machine-1",
        &format!("seal absent {RECIPIENT}"),
        "open absent --nonce n",
    ] {
        sandbox.run(&format!("{words} --json")).fails(2, "cannot read absent");
    }
}

#[test]
fn a_doctor_that_finds_a_problem_prints_its_report_alone() {
    let words = "doctor --json --from tests/e2e/machines/epyc-vm.json";
    let Outcome { status, stdout, stderr } = finish(&mut bellerophon(&root(), words), b"");
    // A second value would not parse.
    let report: Value = serde_json::from_slice(&stdout).unwrap();
    assert_eq!((status, &report["ready"], report.get("error")), (4, &json!(false), None));
    assert!(stderr.contains("cannot serve as a host"), "{stderr}");
}
