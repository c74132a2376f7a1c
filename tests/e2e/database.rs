//! The registry on a PostgreSQL that may only be read, or that falls silent.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use crate::support::*;

/// Carries bytes to `target`. A connection that carries any while `deaf` is set is lost for good.
fn relay(target: String, deaf: Arc<AtomicBool>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let carry = |mut from: TcpStream, mut to: TcpStream, deaf: Arc<AtomicBool>| {
        thread::spawn(move || {
            let (mut buffer, mut lost) = ([0; 4096], false);
            while let Ok(length @ 1..) = from.read(&mut buffer) {
                lost |= deaf.load(SeqCst);
                if !lost {
                    let _ = to.write_all(&buffer[..length]);
                }
            }
            let _ = to.shutdown(Shutdown::Both);
        })
    };
    thread::spawn(move || {
        for near in listener.incoming().flatten() {
            let Ok(far) = TcpStream::connect(&target) else { return };
            carry(near.try_clone().unwrap(), far.try_clone().unwrap(), deaf.clone());
            carry(far, near, deaf.clone());
        }
    });
    address
}

#[test]
fn a_server_needs_only_to_read_and_recovers_from_a_silent_database() {
    let Some(postgres) = Postgres::new() else { return };
    let sandbox = Sandbox::up(&postgres.option());
    assert_eq!(postgres.sql("SELECT version FROM _sqlx_migrations"), "1\n");
    postgres.sql(&format!(
        "CREATE ROLE reader LOGIN PASSWORD '{}'; \
         GRANT SELECT ON cpus, verifiers, firmware, retired_levels TO reader; \
         ALTER TABLE cpus ADD COLUMN newer TEXT; UPDATE _sqlx_migrations SET version = 9",
        Postgres::PASSWORD
    ));
    let (url, deaf) = (postgres.url(), Arc::new(AtomicBool::new(false)));
    let target = url.split(['@', '/']).nth(3).unwrap();
    let url = url.replace(target, &relay(target.into(), deaf.clone())).replace("tester", "reader");
    let url = format!("{url}?pasword={}", Postgres::PASSWORD);
    let file = "manufacturer/server.toml";
    let change = |settings: &mut manufacturer::Settings| settings.database = url;
    sandbox.restart("server", || sandbox.edit(file, file, change)).ok();
    sandbox.run("host provision --host machine-1").ok();
    let revoke = || sandbox.run("manufacturer revoke machine-1/card.toml --dir manufacturer");
    assert!(!revoke().fails(4, "permission denied").contains("running"));

    let admin = sandbox.address("/servers/0/admin_listen");
    let is_ready = || http_get(&admin, "/readyz").contains(" 200 ");
    thread::scope(|scope| (0..32).for_each(|_| drop(scope.spawn(is_ready))));
    deaf.store(true, SeqCst);
    thread::scope(|scope| {
        (0..16).for_each(|_| drop(scope.spawn(|| assert!(!is_ready()))));
        revoke().fails(4, "database did not answer within 10 s");
    });
    deaf.store(false, SeqCst);
    wait_for("the server is ready again", is_ready);
    assert!(!contains(&sandbox.read("logs/server.log"), Postgres::PASSWORD.as_bytes()));
}
