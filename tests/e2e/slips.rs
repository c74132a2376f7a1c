//! A developer's slips show no secret and destroy nothing, and each failure names its own cause.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::symlink;
use std::process::{Command, Stdio};

use documents::Card;
use documents::time::parse_period;

use crate::support::*;

const FOR: &str = "--manufacturer manufacturer.toml --for machine-1/card.toml";
const KEY: &str = "--signing-key developer.pem";
const VARIABLE: &str = "BELLEROPHON_SIGNING_KEY";

/// The stored samples, with a module to pack. Nothing runs there.
fn desk() -> Sandbox {
    let sandbox = Sandbox::sample();
    sandbox.write("f.wat", r#"(module (func (export "_start")))"#);
    sandbox.write("hello", images::HELLO);
    sandbox
}

fn text(sandbox: &Sandbox, name: &str) -> String {
    String::from_utf8(sandbox.read(name)).unwrap()
}

#[test]
fn no_message_repeats_a_secret_wherever_it_was_put() {
    let sandbox = desk();
    let (pem, hash_key) = (text(&sandbox, "developer.pem"), text(&sandbox, "hash.key"));
    let (line, hex) = (pem.lines().nth(9).unwrap(), hash_key.split('"').find(|it| it.len() == 64));
    let (hex, token) = (hex.unwrap(), "tok_9fKq2LmZx7Rt4VbN1c");
    let secrets = [
        (&pem[..], line),
        (&hash_key, hex),
        (hex, hex),
        (token, token),
        ("postgres://me:swordfish@localhost/keys", "swordfish"),
    ];
    let pack = format!("pack hello {FOR} {KEY} -o x");
    let places = [
        "@".into(),
        "inspect @".into(),
        "inspect hello.pkg @".into(),
        format!("pack hello {FOR} -o x --signing-key @"),
        format!("pack hello {FOR} -o x --signing-key=@"),
        format!("{pack} --secret a=@"),
        format!("{pack} --secret @"),
        format!("{pack} --expires @"),
        format!("{pack} --threads @"),
        format!("{pack} --cpu @"),
        "run hello.pkg --host @".into(),
        "provider remove machine-1/card.toml --dir @".into(),
        "manufacturer restore absent --dir new --recovery-key @".into(),
    ];
    let is_silent = |outcome: Outcome, secret: &str| {
        assert_eq!(outcome.status, 2, "{}", outcome.stderr);
        let said = outcome.stderr + &String::from_utf8_lossy(&outcome.stdout);
        assert!(said.contains("error") && !said.contains(secret), "{said}");
    };
    for (whole, part) in secrets {
        for place in &places {
            let mut command = bellerophon(&sandbox.dir, "--json");
            command.args(place.split(' ').map(|word| word.replace('@', whole)));
            is_silent(finish(&mut command, b""), part);
        }
        let mut run = bellerophon(&sandbox.dir, "run hello.pkg");
        is_silent(finish(run.env("BELLEROPHON_HOST", whole), b""), part);
    }
    is_silent(sandbox.run(&format!("inspect {pem}")), line);
    is_silent(sandbox.run(&format!("{pack} --secret password=Hunter2!")), "Hunter2");

    // It would become the name of a new file.
    let files = sandbox.files(".").len();
    let recovery = format!("kind = 'recovery key'\nkey = '{hex}'");
    is_silent(finish(bellerophon(&sandbox.dir, "keygen").arg(recovery), b""), hex);
    assert_eq!(sandbox.files(".").len(), files);

    sandbox.write("f.wat", "(module\n(data (i32.const 0) \"swordfish\" oops))");
    let refusal = sandbox.pack_function("f.wat", "x", KEY).fails(2, "f.wat: line 2: ");
    assert!(!refusal.contains("swordfish"));
    let card = text(&sandbox, "machine-1/card.toml");
    sandbox.write("card", card.replace("firmware = 1", &format!("firmware = '{token}'")));
    is_silent(sandbox.run("inspect card"), token);
}

#[test]
fn a_key_comes_from_a_variable_and_its_passphrase_from_a_file_or_a_terminal() {
    let sandbox = desk();
    let seal = format!("seal hello.pkg {FOR} -o x");
    let with_variable =
        |name| finish(bellerophon(&sandbox.dir, &seal).env(VARIABLE, text(&sandbox, name)), b"");
    with_variable("developer.pem").ok();
    with_variable("hash.key").fails(2, "must be a regular file");

    let lock = "pkcs8 -topk8 -in developer.pem -passout pass:swordfish -outform DER -out locked";
    finish(Command::new("openssl").args(lock.split(' ')).current_dir(&sandbox.dir), b"").ok();
    let locked = |rest: &str| sandbox.run(&format!("{seal} --signing-key locked {rest}"));
    sandbox.write("phrase", "swordfish\r\n");
    locked("--passphrase-file phrase").ok();
    locked("").fails(2, "it has a passphrase; give it with --passphrase-file");
    locked("--passphrase-file f.wat").fails(2, "the passphrase is wrong");
    assert!(!locked("--passphrase-file swordfish").fails(2, "names no").contains("swordfish"));

    let mut script = Command::new("script");
    script.args(["--quiet", "--return", "--command", "\"$BELLEROPHON\" inspect locked", "screen"]);
    script.env("BELLEROPHON", env!("CARGO_BIN_EXE_bellerophon")).current_dir(&sandbox.dir);
    let mut terminal =
        Background(script.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap());
    // What is typed before the prompt is dropped.
    wait_for("it takes the passphrase", || {
        let _ = terminal.0.stdin.as_ref().unwrap().write_all(b"swordfish\n");
        terminal.0.try_wait().unwrap().is_some()
    });
    let plain = sandbox.run("inspect developer.pem --json").ok().json();
    assert!(text(&sandbox, "screen").contains(plain["mrsigner"].as_str().unwrap()));
}

#[test]
fn only_packing_makes_a_key_and_never_under_its_own_output() {
    let sandbox = desk();
    let run = |words: &str| sandbox.run_after("export XDG_CONFIG_HOME=\"$PWD/config\"", words);
    run("open hello.pkg --nonce n").fails(3, "there is no signing key");
    run(&format!("seal hello.pkg {FOR} -o x")).fails(3, "there is no signing key");
    run(&format!("function pack f.wat {FOR} -o config/bellerophon/signing-key.pem"))
        .fails(2, "would replace");
    assert!(!sandbox.dir.join("config").exists());
}

#[test]
fn no_output_replaces_an_input_or_a_key() {
    let sandbox = desk();
    symlink("developer.pem", sandbox.dir.join("link")).unwrap();
    fs::hard_link(sandbox.dir.join("f.wat"), sandbox.dir.join("twin")).unwrap();
    let before = sandbox.files(".");
    let pack = format!("pack hello {FOR} {KEY} --secret a=f.wat");
    let backup = "manufacturer backup --dir manufacturer --recovery-key recovery.toml";
    let add = "provider add machine-1/card.toml --dir provider";
    let (read, key, folder) = ("this command reads", "holds a key", "belongs to a folder");
    let keystore = sandbox.files("machine-1/keystore").remove(0).0;
    let keystore = keystore.strip_prefix(&sandbox.dir).unwrap().to_str().unwrap();
    for (words, output, why) in [
        (&pack[..], "developer.pem", read),
        (&pack, "link", read),
        (&pack, "machine-1/../hello", read),
        (&pack, "twin", read),
        (&pack, "machine-1/card.toml", read),
        (&pack, "hash.key", key),
        (&pack, "manufacturer/keys.sealed", key),
        (&pack, "provider/provider-key.toml", key),
        (&pack, "hardware/machine-1/fuses.toml", key),
        (&pack, "machine-1/membership.toml", key),
        (&pack, keystore, key),
        (&format!("function pack f.wat {FOR} --signing-key link"), "developer.pem", read),
        (&format!("seal hello.pkg {FOR} {KEY}"), "hello.pkg", read),
        (&format!("open hello.pkg --answers call {KEY}"), "call", read),
        ("host reencrypt hello.pkg --host machine-1", "machine-1/host.toml", folder),
        (backup, "manufacturer/server.toml", folder),
        (backup, "developer.pem", key),
        (add, "machine-1/card.toml", read),
        (add, "provider/provider-key.toml", key),
    ] {
        sandbox.run(&format!("{words} -o {output}")).fails(2, &format!("{output}, which {why}"));
    }
    sandbox
        .run_after("exec < f.wat", &format!("seal hello.pkg {FOR} {KEY} -o f.wat"))
        .fails(2, read);
    assert!(sandbox.files(".") == before);

    sandbox.run(&format!("{add} -o machine-1/membership.toml")).ok();
    sandbox.run(&format!("{pack} -o hello.pkg")).ok();
}

#[test]
fn a_card_s_pool_and_long_period_are_warned_of_or_pinned() {
    let sandbox = desk();
    let (card, cpu) = ("machine-1/card.toml", sandbox.card("machine-1").cpu);
    sandbox.edit(card, card, |card: &mut Card| card.minor = parse_period("1000d").unwrap());
    let warning = sandbox.pack_function("f.wat", "x", "--expires 10m").ok().0.stderr;
    assert!(warning.contains("longer than --expires says"), "{warning}");

    for words in ["pack hello", "function pack f.wat", "seal hello.pkg"] {
        let run =
            |rest: &str| sandbox.run(&format!("{words} {FOR} {KEY} -o x --expires 99y {rest}"));
        sandbox.edit(card, card, |card: &mut Card| card.pool = None);
        run(&format!("--cpu {cpu}")).ok();
        run("--pool web").fails(3, "not pool \"web\"");
        sandbox.edit(card, card, |card: &mut Card| card.pool = "web".to_owned().try_into().ok());
        run(&format!("--cpu {cpu}")).fails(3, &format!("names pool \"web\", not CPU {cpu}"));
        assert!(run("").ok().0.stderr.contains("warning: the card names the pool \"web\""));
        assert!(!run("--pool web").ok().0.stderr.contains("warning"));
    }
}

#[test]
fn a_run_and_its_result_fail_for_their_own_cause() {
    let sandbox = Sandbox::with_clock("--major 1h --minor 1m");
    sandbox.pack(&PROBE, "probe.pkg", "");
    sandbox.pack_example("add", "");
    sandbox.write("text", "a line\n".repeat(50_000));
    let seal = |rest: &str| sandbox.run(&format!("seal {FOR} {rest}")).ok();
    let run = |probe: &str, input: &str| {
        let words = format!("run probe.pkg --host machine-1 -- {probe}");
        finish(&mut bellerophon(&sandbox.dir, &words), &sandbox.read(input))
    };
    assert!(seal("probe.pkg -i text -o input --expires 1y").text().contains("reencrypt by"));
    assert!(seal("probe.pkg --expires 365d").0.stderr.contains("reencrypt by"));
    assert!(!seal("probe.pkg -o short --expires 1m").text().contains("reencrypt by"));
    seal("add.pkg -o call --expires 1m --export add -- 1 2");
    sandbox.write("machine-1/packages/input", sandbox.read("input"));

    let later = run("sealed-or-panic", "text");
    assert!(later.status == 1 && later.stderr.contains("note: earlier, the sealed"), "{later:?}");
    run("sealed-echo", "text").fails(3, "error: the sealed input was refused");

    let closed = || Stdio::from(std::io::pipe().unwrap().1);
    let into = |words: &str, stdout: Stdio| {
        let ended = bellerophon(&sandbox.dir, words).stdout(stdout).output().unwrap();
        let stderr = String::from_utf8(ended.stderr).unwrap();
        Outcome { status: ended.status.code().unwrap(), stdout: ended.stdout, stderr }
    };
    let print = "run probe.pkg --host machine-1 -- sealed-for monday";
    into(print, File::create("/dev/full").unwrap().into()).fails(4, "output: No space left");
    into(print, closed()).fails(4, "output: Broken pipe");

    let result = run("sealed-echo", "input").ok().0.stdout;
    sandbox.write("result", &result);
    sandbox.write("cut", &result[..result.len() - 1]);
    into("open probe.pkg result --answers input", closed()).ok();
    into("open probe.pkg cut --answers input", closed()).fails(3, "does not open");

    // A pipe holds far less than this, so most of it has been opened when the write returns.
    fs::create_dir(sandbox.dir.join("out")).unwrap();
    let mut open = bellerophon(&sandbox.dir, "open probe.pkg --answers input -o out/plain");
    let open = Background(open.stdin(Stdio::piped()).spawn().unwrap());
    open.0.stdin.as_ref().unwrap().write_all(&sandbox.read("cut")).unwrap();
    drop(open);
    assert!(sandbox.files("out").is_empty());

    sandbox.pass(5 * MINUTE);
    sandbox.wait_until_current("machine-1");
    run("sealed-echo", "short").fails(3, "the sealed input expired at");
    let invoke = "function invoke add.pkg --host machine-1 --sealed call";
    sandbox.run(invoke).fails(3, "the sealed input expired at");

    sandbox.run("host reencrypt probe.pkg --host machine-1 -o probe.pkg").ok();
    sandbox.pass(60 * MINUTE);
    sandbox.wait_until_current("machine-1");
    run("sealed-echo", "input").fails(3, "the sealed input was for the major epoch that ended");
    sandbox.run(invoke).fails(3, "too late: the package");
    let stored = || run("sealed-echo", "machine-1/packages/input");
    wait_for("it is re-encrypted", || stored().status == 0);
    sandbox.write("result", stored().ok().0.stdout);
    sandbox.run("open probe.pkg result --answers input").ok();
}
