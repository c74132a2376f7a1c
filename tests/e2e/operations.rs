//! The server as its operator sees it: limits, records, metrics and shutdown.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Mutex;
use std::sync::mpsc::channel;

use manufacturer::Settings;
use protocol::Refusal;
use protocol::enclave::{Call, Host};
use rustix::process::{Resource, Rlimit, Signal, getrlimit, kill_process, setrlimit};
use serde_json::Value;

use crate::support::*;

fn reconfigure(sandbox: &Sandbox, change: impl FnOnce(&mut Settings)) {
    let file = "manufacturer/server.toml";
    sandbox.restart("server", || sandbox.edit(file, file, change)).ok();
}

fn metric(sandbox: &Sandbox, name: &str) -> u64 {
    let text = http_get(&sandbox.address("/servers/0/admin_listen"), "/metrics");
    let value =
        text.lines().find_map(|line| line.strip_prefix(&format!("bellerophon_server_{name} ")));
    value.map_or(0, |value| value.parse().unwrap())
}

#[test]
fn each_key_that_is_issued_or_refused_is_recorded_and_counted() {
    let sandbox = Sandbox::up("");
    let pool = r#"a "quoted" name, \n and all"#;
    let add = format!(
        "provider add machine-1/card.toml --dir provider --signer {} -o machine-1/membership.toml --pool",
        sandbox.address("/signer")
    );
    finish(bellerophon(&sandbox.dir, &add).arg(pool), b"").ok();
    sandbox.run("host provision --host machine-1").ok();
    sandbox.run("manufacturer revoke machine-1/card.toml --dir manufacturer").ok();
    sandbox.run("host provision --host machine-1").fails(3, "revoked");

    let log = String::from_utf8(sandbox.read("logs/server.log")).unwrap();
    let lines = log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let audit = lines.filter(|line| line["target"] == "audit" && line["outcome"] != "time");
    let audit: Vec<Value> = audit.collect();
    // The daemon may notice its new pool before it is told to.
    let fetched = String::from_utf8(sandbox.read("logs/machine-1.log")).unwrap();
    let fetched = fetched.matches("INFO provisioned").count();
    let outcomes: Vec<_> = audit.iter().map(|record| &record["outcome"]).collect();
    assert_eq!(outcomes, [vec!["issued"; fetched], vec!["revoked"]].concat());
    let card = sandbox.run("inspect machine-1/card.toml --json").ok().json();
    for key in ["cpu", "provider", "firmware"] {
        assert_eq!(audit[1][key], card[key], "{key}");
    }
    assert_eq!((&audit[1]["pool"], &audit[1]["major_epoch"]), (&pool.into(), &0.into()));
    assert_eq!(sandbox.card("machine-1").pool.unwrap().as_str(), pool);
    assert_eq!(metric(&sandbox, r#"requests_total{outcome="issued"}"#), fetched as u64);
    assert_eq!(metric(&sandbox, r#"requests_total{outcome="revoked"}"#), 1);
}

#[test]
fn a_cpu_that_asks_too_often_is_refused_and_no_other_is() {
    let sandbox = Sandbox::up("--machines 2");
    reconfigure(&sandbox, |config| config.requests_per_minute = 2);
    let provision = |host: &str| sandbox.run(&format!("host provision --host {host}"));
    provision("machine-1").ok();
    provision("machine-1").ok();
    provision("machine-1").fails(4, "too often");
    provision("machine-2").ok();
}

#[test]
fn a_thousand_idle_or_slow_connections_do_not_stop_an_honest_one() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    let sandbox = Sandbox::up("");
    let address = sandbox.address("/servers/0/listen");
    // Within the default limit, and then far past a low one.
    for limit in [2048, 50] {
        reconfigure(&sandbox, |config| config.max_connections = limit);
        let mut crowd: Vec<TcpStream> =
            (0..1000).map(|_| TcpStream::connect(&address).unwrap()).collect();
        for slow in crowd.iter_mut().step_by(2) {
            // The start of a TLS record. One that has been closed to make room may refuse it.
            let _ = slow.write_all(b"\x16\x03\x01\x02\x00\x01");
        }
        sandbox.run("host provision --host machine-1").ok();
        assert!(metric(&sandbox, "connections") <= u64::from(limit) + 1);
        assert_eq!(metric(&sandbox, "evictions_total") >= 950, limit == 50);
        if limit == 2048 {
            assert_eq!(
                crowd[999].read(&mut [0]).unwrap(),
                0,
                "an idle connection is closed in the end"
            );
        }
    }
}

#[test]
fn a_message_past_the_limit_ends_the_connection() {
    let sandbox = Sandbox::up("");
    let rig = Rig::take_over(&sandbox, "machine-1");
    let approving_with = |length: usize| {
        let host = Tamper::new(rig.connected(), move |call, honest| match call {
            Call::Sign(_) => Ok(vec![1; length]),
            call => honest.call(call),
        });
        rig.start("provisioning", host).ask(&rig.provision_request(&sandbox)).unwrap().unwrap_err()
    };
    // The second key has 1,184 of the message's 2,048 bytes.
    assert!(matches!(approving_with(800), Refusal::Denied(_)));
    assert!(matches!(approving_with(900), Refusal::Connection(_)));
}

#[test]
fn shutdown_finishes_the_requests_that_are_open() {
    let sandbox = Sandbox::up("");
    let rig = Rig::take_over(&sandbox, "machine-1");
    let ((reached, at_signer), (resume, resumed)) = (channel(), channel::<()>());
    let resumed = Mutex::new(resumed);
    let pausing = Tamper::new(rig.connected(), move |call, honest| {
        if matches!(call, Call::Sign(_)) {
            reached.send(()).unwrap();
            let _ = resumed.lock().unwrap().recv();
        }
        honest.call(call)
    });
    let (enclave, request) = (rig.start("provisioning", pausing), rig.provision_request(&sandbox));
    std::thread::scope(|scope| {
        let open = scope.spawn(|| enclave.ask(&request).unwrap());
        at_signer.recv().unwrap();
        kill_process(sandbox.pid("server"), Signal::TERM).unwrap();
        wait_for("it takes no new connection", || {
            TcpStream::connect(sandbox.address("/servers/0/listen")).is_err()
        });
        drop(resume);
        open.join().unwrap().unwrap();
    });
}

#[test]
fn the_environment_overrides_the_config_and_a_bad_value_is_named() {
    let sandbox = Sandbox::up("--machines 0");
    let serve = |name: &str, value: &str| {
        finish(
            bellerophon(&sandbox.dir, "manufacturer serve --dir manufacturer").env(name, value),
            b"",
        )
    };
    serve("BELLEROPHON_SERVER_MAX_CONNECTIONS", "many")
        .fails(2, "BELLEROPHON_SERVER_MAX_CONNECTIONS");
    serve("BELLEROPHON_SERVER_DATABASE", "mysql://localhost/registry").fails(2, "postgres://");
    serve("BELLEROPHON_SERVER_TPM", "absent").fails(4, "absent");
    assert!(Settings::default().admin_listen.starts_with("127.0.0.1:"));
}
