//! The services under an init system: readiness, groups and metrics.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixDatagram;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use launch::Config;
use tpm_device::swtpm::Swtpm;

use crate::support::*;

fn reconfigure(sandbox: &Sandbox, change: impl FnOnce(&mut Config)) -> Outcome {
    let file = "machine-1/host.toml";
    sandbox.restart("machine-1", || sandbox.edit(file, file, change))
}

#[test]
fn each_service_says_that_it_is_ready_once_it_serves() {
    let (sandbox, scratch) = (Sandbox::up(""), tempfile::tempdir().unwrap());
    sandbox.run("sandbox down .").ok();
    let _tpms = ["manufacturer", "machine-1"]
        .map(|name| Swtpm::start(&sandbox.dir.join("hardware").join(name).join("tpm")).unwrap());
    let systemd = UnixDatagram::bind(scratch.path().join("notify")).unwrap();
    systemd.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
    let signer = format!("provider serve --dir provider --listen {}", sandbox.address("/signer"));
    let _services =
        ["manufacturer serve --dir manufacturer", &signer, "host serve --host machine-1"].map(
            |words| {
                let mut serve = bellerophon(&sandbox.dir, words);
                let service =
                    Background::start(serve.env("NOTIFY_SOCKET", scratch.path().join("notify")));
                let mut message = [0; 64];
                systemd.recv(&mut message).unwrap();
                assert!(message.starts_with(b"READY=1"));
                service
            },
        );
    assert_eq!(
        sandbox.run("host provision --host machine-1 --json").ok().json()["daemon_running"],
        true
    );
}

#[test]
fn one_group_launches_another_administers_and_the_rest_do_neither() {
    if !rustix::process::geteuid().is_root() {
        return eprintln!("skipped: only root can act as another user");
    }
    let (sandbox, [launchers, admins, others]) = (Sandbox::up(""), [4001, 0, 4003]);
    let groups = |it: &mut Config| {
        (it.launch_group, it.admin_group) = (Some("4001".into()), Some("root".into()))
    };
    reconfigure(&sandbox, groups).ok();
    sandbox.pack_hello("machine-1/card.toml", "hello.pkg", "").ok();
    let program = sandbox.dir.join("bellerophon");
    assert!(
        Command::new("cp")
            .arg(env!("CARGO_BIN_EXE_bellerophon"))
            .arg(&program)
            .status()
            .unwrap()
            .success()
    );
    // On hardware the fuses are no file.
    for path in ["..", "hardware/machine-1/fuses.toml"] {
        fs::set_permissions(sandbox.dir.join(path), PermissionsExt::from_mode(0o755)).unwrap();
    }
    let run_in = |group: u32, words: &str| {
        let mut command = Command::new(&program);
        command.uid(65_534).gid(group).current_dir(&sandbox.dir);
        finish(command.args(words.split(' ')).args(["--host", "machine-1"]), b"")
    };
    assert_eq!(run_in(launchers, "run hello.pkg").ok().text(), Sandbox::GREETING);
    run_in(launchers, "host status").ok();
    run_in(others, "run hello.pkg").fails(4, "`launch_group`");
    for words in ["host provision", "host provision --start-over", "host rotate --accept-clock"] {
        run_in(launchers, words).fails(4, "`admin_group`");
        run_in(admins, words).ok();
    }

    // Root's files would lock the services out.
    sandbox.run("sandbox stop . machine-1").ok();
    fs::create_dir(sandbox.dir.join("new")).unwrap();
    let init = "host init --host new --manufacturer manufacturer.toml --enclaves enclaves \
                --server localhost:1 --emulated-cpu hardware/machine-1/fuses.toml";
    for (folder, words) in [
        ("new", init),
        ("machine-1", "host rotate --host machine-1"),
        ("provider", "provider add machine-1/card.toml --dir provider -o x"),
    ] {
        std::os::unix::fs::chown(sandbox.dir.join(folder), Some(65_534), None).unwrap();
        sandbox.run(words).fails(4, "sudo -u '#65534'");
    }
    assert_eq!(sandbox.dir.join("new").read_dir().unwrap().count(), 0);
}

#[test]
fn metrics_follow_the_keys_and_are_the_ones_that_the_alerts_use() {
    let sandbox = Sandbox::with_clock("--major 1h");
    reconfigure(&sandbox, |config| config.metrics = free_address().to_string()).ok();
    let status = sandbox.status("machine-1");
    let get = |path| http_get(status["metrics"].as_str().unwrap(), path);
    let metric = |name: &str| {
        let prefix = format!("bellerophon_host_{name} ");
        get("/metrics").lines().find_map(|line| line.strip_prefix(&prefix)?.parse::<u64>().ok())
    };
    sandbox.pack_hello("machine-1/card.toml", "hello.pkg", "").ok();
    sandbox.greets("hello.pkg", "machine-1");
    assert_eq!(metric(r#"requests_total{kind="unlock",outcome="done"}"#), Some(1));
    assert_eq!(metric("tpm_writes"), status["tpm_writes"].as_u64());
    let end = sandbox.manufacturer().schedule.end(protocol::Major(0));
    assert_eq!(metric("keys_until_timestamp_seconds"), Some(end.0));
    assert_eq!(
        (metric("upkeep_failures_total"), get("/readyz").contains(" 200 ")),
        (Some(0), true)
    );

    let rules = fs::read_to_string(root().join("deploy/alerts.yml")).unwrap();
    for name in rules.split("bellerophon_host_").skip(1) {
        let name = name
            .split(|letter: char| !letter.is_ascii_lowercase() && letter != '_')
            .next()
            .unwrap();
        assert!(get("/metrics").contains(&format!("\nbellerophon_host_{name}")), "{name}");
    }

    sandbox.run("sandbox stop . server").ok();
    sandbox.run("host provision --host machine-1 --start-over").fails(4, "cannot reach");
    // The daemon's own attempts count too.
    assert!(metric("upkeep_failures_total") >= Some(1));
    assert_eq!(metric("keys_until_timestamp_seconds"), Some(0));
    assert!(get("/readyz").contains(" 503 ") && get("/healthz").contains(" 200 "));
}
