//! Each mix of the first release's parts with ours, as an upgrade passes through them.

use std::env;
use std::process::Command;

use crate::support::*;

const CARD: &str = "machine-1/card.toml";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Release {
    First,
    Ours,
}

#[test]
fn daemon_enclaves_and_server_are_upgraded_in_any_order() {
    use Release::*;
    let Some(first) = env::var_os("FIRST_RELEASE") else {
        return eprintln!("skipped: FIRST_RELEASE names no `bellerophon` of the first release");
    };
    let sandbox = Sandbox::empty();
    let run = |release, words: &str| match release {
        Ours => sandbox.run(words),
        First => {
            let mut command = Command::new(&first);
            command.current_dir(&sandbox.dir).env("XDG_CONFIG_HOME", cache().join("config"));
            finish(command.args(words.split_whitespace()), b"")
        }
    };
    run(First, "sandbox up .").ok();
    sandbox.write("hello", images::HELLO);
    sandbox.write("token", Sandbox::TOKEN);
    sandbox.write("first.toml", sandbox.read(CARD));
    run(First, &format!("pack hello {TO} --secret token=token -o first.pkg")).ok();

    // Our server migrates the registry, so the first release's has its turns before that.
    for server in [First, Ours] {
        sandbox.run("sandbox stop . server").ok();
        run(server, "sandbox start . server").ok();
        for (daemon, enclaves) in [(First, First), (Ours, First), (First, Ours), (Ours, Ours)] {
            println!("server {server:?}, daemon {daemon:?}, enclaves {enclaves:?}");
            sandbox.run("sandbox stop . machine-1").ok();
            run(enclaves, "manufacturer sign-enclaves --dir manufacturer -o machine-1/enclaves")
                .ok();
            run(daemon, "sandbox start . machine-1").ok();
            run(daemon, "host provision --host machine-1").ok();
            let has_key = sandbox.card("machine-1").ml_kem_key.is_some();
            assert_eq!(has_key, [server, daemon, enclaves] == [Ours; 3]);
            assert_eq!(
                run(daemon, "run first.pkg --host machine-1").ok().text(),
                Sandbox::GREETING
            );
            for card in [CARD, "first.toml"] {
                sandbox.pack_hello(card, "ours.pkg", "").ok();
                sandbox.greets("ours.pkg", "machine-1");
            }
        }
    }

    // A replica that lags takes no key from the card, and older enclaves do.
    let delegate = "manufacturer backup --dir manufacturer --recovery-key recovery.toml -o backup";
    sandbox.run(delegate).ok();
    let (address, dir) = (free_address().to_string(), "--dir lagging");
    let tpm = "--tpm hardware/manufacturer/tpm/swtpm.sock --recovery-key recovery.toml";
    run(First, &format!("manufacturer restore backup {dir} {tpm} --listen {address}")).ok();
    run(First, &format!("manufacturer enrol machine-1/enrolment.toml {dir}")).ok();
    run(First, &format!("manufacturer firmware 1 --like machine-1/enrolment.toml {dir}")).ok();
    let mut serve = Command::new(&first);
    serve.current_dir(&sandbox.dir).args(["manufacturer", "serve", "--dir", "lagging"]);
    let _lagging =
        Background::start(serve.env("BELLEROPHON_SERVER_ADMIN_LISTEN", free_address().to_string()));
    wait_for("it listens", || std::net::TcpStream::connect(&address).is_ok());
    let card = sandbox.read(CARD);
    sandbox.point_at("machine-1", &address);
    sandbox.run("host provision --host machine-1").ok();
    assert!(sandbox.read(CARD) == card);
    let go_back = "manufacturer sign-enclaves --dir lagging -o machine-1/enclaves";
    sandbox.restart("machine-1", || drop(run(First, go_back).ok())).ok();
    sandbox.run("host provision --host machine-1").ok();
    assert!(sandbox.card("machine-1").ml_kem_key.is_none());
}
