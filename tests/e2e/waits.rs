//! No other process can hold one of ours for ever, or take what rotation needs.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus, Stdio};
use std::thread;
use std::time::Duration;

use failure::{Code, Coded};
use launch::request::{GetServing, Invoke, Message, Provision, Socket, WIRE};
use launch::{Client, Config};
use protocol::function::{Call, Order};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tpm_device::swtpm::Swtpm;

use crate::support::*;

const SERVE: &str = "host serve --host machine-1";
const MODULE: &str = r#"(module
  (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
  (memory (export "memory") 64)
  (func (export "nothing"))
  (func (export "spin") (loop br 0))
  (func (export "much")
    (i32.store (i32.const 4) (i32.const 4000000))
    (drop (call $write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 8)))))"#;

/// A process that is stopped until this is dropped.
struct Frozen(Pid);

impl Frozen {
    fn new(pid: Pid) -> Self {
        kill_process(pid, Signal::STOP).map(|()| Self(pid)).unwrap()
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        let _ = kill_process(self.0, Signal::CONT);
    }
}

fn end_of(process: &mut Background) -> ExitStatus {
    wait_for("it has ended", || process.0.try_wait().unwrap().is_some());
    process.0.wait().unwrap()
}

fn signal(process: &mut Background, signal: Signal) -> ExitStatus {
    kill_process(Pid::from_child(&process.0), signal).unwrap();
    end_of(process)
}

/// Stops machine 1, and gives it a TPM for a daemon of the test's own.
fn take_over(sandbox: &Sandbox) -> Swtpm {
    sandbox.run("sandbox stop . machine-1").ok();
    Swtpm::start(&sandbox.dir.join("hardware/machine-1/tpm")).unwrap()
}

fn client(sandbox: &Sandbox) -> Client {
    wait_for("it serves", || sandbox.host("machine-1").connect().is_ok());
    sandbox.host("machine-1").connect().unwrap()
}

fn rotates(sandbox: &Sandbox) {
    let erased_until = || {
        let mut daemon = Client::at(&sandbox.host("machine-1"), Socket::Admin).unwrap().unwrap();
        daemon.ask(launch::request::GetReport).unwrap().keys.unwrap().horizon
    };
    let before = erased_until();
    sandbox.pass(25 * MINUTE);
    wait_for("it has rotated", || erased_until() > before);
}

/// Stores [`MODULE`] on machine 1, and gives the request that calls one of its exports.
fn store_module(sandbox: &Sandbox, options: &str) -> impl Fn(&str) -> String {
    sandbox.write("module.wat", MODULE);
    sandbox.pack_function("module.wat", "module.pkg", options).ok();
    let id = "00".repeat(32);
    fs::create_dir_all(sandbox.dir.join("machine-1/packages")).unwrap();
    sandbox.write(&format!("machine-1/packages/{id}.pkg"), sandbox.read("module.pkg"));
    move |export| {
        format!("POST /v1/functions/{id}/invoke?export={export} HTTP/1.1\r\nHost: test\r\n\r\n")
    }
}

fn send(address: &str, request: &str) -> TcpStream {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
    stream.write_all(request.as_bytes()).map(|()| stream).unwrap()
}

fn first_line(stream: TcpStream) -> String {
    BufReader::new(stream).lines().next().unwrap().unwrap()
}

fn problems(doctor: Outcome) -> Vec<(String, String)> {
    assert_eq!(doctor.status, 4);
    let report: Value = serde_json::from_slice(&doctor.stdout).unwrap();
    let found =
        report["findings"].as_array().unwrap().iter().filter(|it| it["status"] == "problem");
    found
        .map(|it| ["check", "detail"].map(|key| it[key].as_str().unwrap().to_owned()).into())
        .collect()
}

#[test]
fn a_stalled_log_loses_lines_and_stops_nothing() {
    let stalled = || {
        let (reader, mut writer) = UnixStream::pair().unwrap();
        writer.set_nonblocking(true).unwrap();
        while writer.write(b"\n").is_ok() {}
        writer.set_nonblocking(false).unwrap();
        (reader, Stdio::from(OwnedFd::from(writer)))
    };
    let sandbox = Sandbox::with_clock("");
    let start = |words: &str| {
        let (reader, log) = stalled();
        (Background(bellerophon(&sandbox.dir, words).stderr(log).spawn().unwrap()), reader)
    };
    let replace = |part: &str, words: &str, address: &str| {
        sandbox.run(&format!("sandbox stop . {part}")).ok();
        let started = start(words);
        wait_for("it listens", || TcpStream::connect(address).is_ok());
        started
    };
    let (address, listen) = (sandbox.address("/signer"), sandbox.address("/servers/0/listen"));
    let sign = format!("provider serve --dir provider --listen {address}");
    let serve = "manufacturer serve --dir manufacturer";
    let mut signer = replace("provider", &sign, &address);
    let mut server = replace("server", serve, &listen);
    let _tpm = take_over(&sandbox);
    let mut daemon = start(SERVE);

    let mut launcher = client(&sandbox);
    for _ in 0..4000 {
        assert_eq!(launcher.ask(Provision).unwrap_err().code(), Code::NotPermitted);
    }
    rotates(&sandbox);
    sandbox.run("host provision --host machine-1").ok();
    for second in [SERVE, serve, &sign] {
        assert_eq!(end_of(&mut start(second).0).code(), Some(4), "{second}");
    }
    assert!(signal(&mut server.0, Signal::TERM).success());
    assert_eq!(signal(&mut signer.0, Signal::TERM).signal(), Some(Signal::TERM.as_raw()));

    daemon.1.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
    let mut lines = BufReader::new(&daemon.1).lines().map(Result::unwrap);
    assert!(lines.any(|line| line.contains("lines of this log were lost lost_in_all=")));
    for _ in 0..4000 {
        launcher.ask(Provision).unwrap_err();
    }
    assert!(signal(&mut daemon.0, Signal::TERM).success());
}

/// All at once, so that the limits are waited out only once.
#[test]
fn what_is_frozen_is_named_and_a_daemon_at_work_is_waited_for() {
    let sandbox = &Sandbox::with_clock("--machines 3");
    sandbox.pack_example("add", "");
    sandbox.pack_hello("machine-1/card.toml", "1.pkg", "").ok();
    sandbox.pack_hello("machine-2/card.toml", "2.pkg", "").ok();
    let long = || Invoke { package: vec![0; 4 << 20], order: Order::Sealed(vec![]), tenant: None };
    let admin = |host| Client::at(&sandbox.host(host), Socket::Admin).unwrap().unwrap();
    let frozen = ["machine-1", "machine-2-tpm", "server", "provider"];
    let frozen = frozen.map(|part| Frozen::new(sandbox.pid(part)));

    thread::scope(|outer| {
        // One more than there are places, and then a request too long for the socket to hold.
        for mut daemon in [(); 9].map(|()| admin("machine-3")) {
            outer.spawn(move || {
                let code = daemon.ask(Provision).err().map(|error| error.code());
                assert_ne!(code, Some(Code::DaemonFailed));
            });
        }
        let mut last = admin("machine-3");
        outer.spawn(move || assert_eq!(last.ask(long()).unwrap_err().code(), Code::NotAPackage));

        thread::scope(|scope| {
            for words in [
                "run 1.pkg --host machine-1",
                "function invoke add.pkg --host machine-1 --export add -- 1 2",
                "host status --host machine-1",
                "host rotate --host machine-1",
            ] {
                scope.spawn(move || {
                    sandbox.run(words).fails(4, "the daemon did not answer (timed out")
                });
            }
            scope.spawn(|| {
                assert_eq!(admin("machine-1").ask(long()).unwrap_err().code(), Code::DaemonFailed);
            });
            for _ in 0..3 {
                let launch = || sandbox.run("run 2.pkg --host machine-2");
                scope.spawn(move || launch().fails(4, "the TPM did not answer in time"));
            }
            let found = problems(sandbox.run("doctor --host machine-1 --json"));
            assert_eq!(
                Vec::from_iter(found.iter().map(|it| &it.0)),
                ["daemon", "server", "signer"]
            );
            assert!(found.iter().all(|it| it.1.contains("timed out")), "{found:?}");
        });
        // Well past the silence that a caller allows.
        thread::sleep(Duration::from_secs(2));
        drop(frozen);
    });
    sandbox.greets("1.pkg", "machine-1");
    wait_for("the TPM is used again", || sandbox.run("run 2.pkg --host machine-2").status == 0);

    sandbox.run("manufacturer revoke machine-1/card.toml --dir manufacturer").ok();
    sandbox.run("host provision --host machine-1").fails(3, "revoked");
    let found = problems(sandbox.run("doctor --host machine-1 --json"));
    assert!(matches!(&found[..], [(check, why)] if check == "daemon" && why.contains("revoked")));
}

#[test]
fn with_few_descriptors_callers_stop_no_rotation_and_those_who_never_read_are_dropped() {
    let sandbox = Sandbox::with_clock("");
    let call = store_module(&sandbox, "");
    let _tpm = take_over(&sandbox);
    sandbox.run_after("ulimit -n 64", SERVE).fails(4, "raise `ulimit -n`");
    let serve = bellerophon(&sandbox.dir, SERVE);
    let mut shell = Command::new("sh");
    shell.args(["-c", "ulimit -S -n 32; ulimit -H -n 128; exec \"$@\"", "sh"]);
    shell.arg(serve.get_program()).args(serve.get_args()).current_dir(&sandbox.dir);
    shell.envs(serve.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let _daemon = Background::start(&mut shell);
    let http = client(&sandbox).ask(GetServing).unwrap().http.unwrap();

    let crowd = [(); 120].map(|()| (send(&http, ""), sandbox.host("machine-1").connect().unwrap()));
    rotates(&sandbox);
    let mut admin = Client::at(&sandbox.host("machine-1"), Socket::Admin).unwrap().unwrap();
    admin.ask(Provision).unwrap();
    drop(crowd);

    // As many as it has places. Three answers are more than the kernel holds for a connection.
    let _deaf = [(); 16].map(|()| send(&http, &call("much").repeat(3)));
    assert_eq!(first_line(send(&http, &call("nothing"))), "HTTP/1.1 200 OK");
}

#[test]
fn queued_calls_are_dropped_when_their_callers_go() {
    let sandbox = Sandbox::with_clock("");
    let call = store_module(&sandbox, "--fuel 20000000");
    let (file, metrics) = ("machine-1/host.toml", free_address().to_string());
    let watch = |config: &mut Config| config.metrics = metrics.clone();
    sandbox.restart("machine-1", || sandbox.edit(file, file, watch)).ok();
    let http = client(&sandbox).ask(GetServing).unwrap().http.unwrap();
    let spin = WIRE.frame(&Message::from(Invoke {
        package: sandbox.read("module.pkg"),
        order: Order::Plain(Call { export: Some("spin".into()), ..Call::default() }),
        tenant: None,
    }));
    let path = sandbox.dir.join("machine-1/daemon.sock");
    let call_twice = |_| {
        let mut socket = tpm_device::with_short_path(&path, |it| UnixStream::connect(it)).unwrap();
        socket.write_all(&spin).unwrap();
        (socket, send(&http, &call("spin")))
    };
    let cores = thread::available_parallelism().unwrap().get().max(2);
    let callers = Vec::from_iter((0..(5 * cores).min(100)).map(call_twice));
    wait_for("calls run", || client(&sandbox).ask(GetServing).unwrap().function_enclaves >= cores);
    drop(callers);

    assert_eq!(first_line(send(&http, &call("nothing"))), "HTTP/1.1 200 OK");
    sandbox.run("function invoke module.pkg --host machine-1 --export nothing").ok();
    let text = http_get(&metrics, "/metrics");
    let ran = text.lines().find_map(|line| line.split_once(r#""invoke",outcome="done"} "#));
    // Those that had started, and the last two.
    assert!(ran.unwrap().1.parse::<usize>().unwrap() <= 2 * cores + 2, "{text}");
}

#[test]
fn a_sandbox_stops_all_of_its_own_processes_and_no_others() {
    let cut = Sandbox::empty();
    let mut up = Background::start(&mut bellerophon(&cut.dir, "sandbox up . --machines 8"));
    wait_for("swtpm runs", || cut.dir.join("run/manufacturer-tpm.pid").exists());
    let swtpm = format!("/proc/{}/cwd", cut.pid("manufacturer-tpm").as_raw_nonzero());
    assert_eq!(signal(&mut up, Signal::INT).signal(), Some(Signal::INT.as_raw()));
    assert!(fs::read_link(swtpm).is_err() && cut.files("run").is_empty());

    let (original, copy) = (Sandbox::up(""), Sandbox::empty());
    let record = String::from_utf8(original.read("run/provider.pid")).unwrap();
    // As the first release wrote it.
    original.write("run/provider.pid", record.rsplit_once(' ').unwrap().0);
    assert!(
        Command::new("cp").arg("-aT").args([&original.dir, &copy.dir]).status().unwrap().success()
    );
    copy.run("sandbox up .").fails(4, "stop the original");
    copy.run("sandbox down .").ok();
    original.run("doctor --host machine-1").ok();
    assert_eq!(original.status("machine-1")["daemon_running"], true);
    original.run("sandbox down .").ok();
    copy.run("sandbox up .").ok();
}

#[test]
fn a_failed_build_blames_the_enclave_only_where_that_may_be_the_cause() {
    const HINT: &str = "An enclave has no files";
    let project = Sandbox::empty();
    for folder in ["src", ".cargo", "registry/index/go/ne"] {
        fs::create_dir_all(project.dir.join(folder)).unwrap();
    }
    let sum = "0".repeat(64);
    project.write(
        "registry/index/go/ne/gone",
        format!(r#"{{"name":"gone","vers":"1.0.0","deps":[],"features":{{}},"cksum":"{sum}","yanked":true}}"#),
    );
    project.write(
        ".cargo/config.toml",
        "registries.own.index = 'file:///own'\n\
        source.own = { registry = 'file:///own', replace-with = 'folder' }\n\
        source.folder.local-registry = 'registry'",
    );
    let build = |dependency: &str, main: &str, cause: &str| {
        let package = "[package]\nname = 'a'\nedition = '2024'\n[dependencies]\n";
        project.write("Cargo.toml", format!("{package}{dependency}"));
        project.write("src/main.rs", format!("fn main() {{ {main} }}"));
        project.run("build . -- --offline").fails(2, cause).contains(HINT)
    };
    assert!(!build("gone = { version = '1', registry = 'own' }", "", "yanked"));
    assert!(!build("", "mistyped();", "E0425"));
    assert!(build("", "std::os::unix::process::parent_id();", "E0433"));
}
