//! A delegation's power ends with its epochs, and a first release's manufacturer can get there.

use std::net::TcpListener;
use std::thread;

use manufacturer::{Enrolled, Folder, Keys, Scope};
use protocol::enclave::Request;
use protocol::provisioning::{Denial, EXPORTER_LABEL, Hello, NEVER_ISSUED, Offer};
use protocol::{Firmware, Major, Refusal, Timestamp, scram, wire};

use crate::support::*;

const SHARED_REGISTRY: &str = "--database ../manufacturer/registry.sqlite";
const DELEGATE: &str = "delegate --provider provider/provider.toml --firmware 1";

/// The provisioning enclave's refusal, when it asks the server at `address` for `major`.
fn refusal(sandbox: &Sandbox, rig: &Rig, address: &str, major: Major) -> Refusal {
    let Request::Provision { provider, pool, receipt_enclave, .. } = rig.provision_request(sandbox)
    else {
        unreachable!()
    };
    let host = Tamper::not(rig.carrier.with_server(address).unwrap());
    let request = Request::Provision { provider, pool, major, receipt_enclave };
    rig.start("provisioning", host).ask(&request).unwrap().unwrap_err()
}

#[test]
fn the_enclave_trusts_a_delegation_s_tls_key_only_as_its_pass_says() {
    let sandbox = Sandbox::with_clock("");
    let (folder, now) = (sandbox.manufacturer_folder(), sandbox.now());
    let (master, schedule) = (folder.keys().unwrap(), folder.manufacturer.schedule);
    let (enrolment, any_tpm) =
        (sandbox.dir.join("machine-1/enrolment.toml"), folder.tpm_policy(None).unwrap());
    let (_, tpm, verifier) =
        Enrolled::read(&enrolment, &master, any_tpm, now).unwrap().into_parts().unwrap();
    let providers = vec![sandbox.card("machine-1").provider()];
    let scope = Scope { providers, firmware: vec![Firmware(1)], epochs: 0..1 };
    let delegated = master.delegate(&folder.manufacturer, &scope).unwrap();
    let rig = Rig::take_over(&sandbox, "machine-1");

    // A mock server with `keys`, which either tells the time or makes an offer. Returns how many
    // messages the enclave sent it: its request, its proof, and its provider's approval.
    let serve = |keys: &Keys,
                 major,
                 time: Option<Timestamp>,
                 change: &(dyn Fn(&mut Offer) + Sync)| {
        let (listener, tls) =
            (TcpListener::bind("127.0.0.1:0").unwrap(), server::tls(keys).unwrap());
        let address = listener.local_addr().unwrap().to_string();
        let mock = || {
            let connection = rustls::ServerConnection::new(tls).unwrap();
            let mut stream = rustls::StreamOwned::new(connection, listener.accept().unwrap().0);
            let Ok(Hello { cpu, scram, .. }) = wire::receive(&mut stream) else { return 0 };
            if let Some(now) = time {
                wire::send(&mut stream, &Err::<(), _>(Denial::WrongEpoch { now })).unwrap();
                return 1;
            }
            let binding = stream.conn.export_keying_material([0; 32], EXPORTER_LABEL, None).ok();
            let scram = scram::Server::start(&scram, &cpu.to_string(), "n", binding, &cpu.0.0, 1);
            let scram = scram.unwrap();
            wire::send(&mut stream, &Ok::<_, Denial>(scram.first())).unwrap();
            let Ok(proof) = wire::receive::<String>(&mut stream) else { return 1 };
            let mut offer = Offer {
                scram: scram.verify(&proof, &verifier).unwrap(),
                manufacturer: folder.manufacturer.clone(),
                endorsement_key: tpm.clone(),
                firmware: Firmware(1),
                now,
            };
            change(&mut offer);
            wire::send(&mut stream, &Ok::<_, Denial>(offer)).unwrap();
            2 + u8::from(wire::read_frame(&mut stream, wire::MAX_FRAME).is_ok())
        };
        thread::scope(|scope| {
            let sent = scope.spawn(mock);
            let refusal = refusal(&sandbox, &rig, &address, major);
            (sent.join().unwrap(), refusal)
        })
    };
    let untrusted = |sent| (sent, Refusal::UntrustedServer);
    assert_eq!(serve(&delegated, Major(0), None, &|_| ()).0, 3);
    let unproved = (1, Refusal::Denied(Denial::NotDelegated));
    for outside in [Major(1), NEVER_ISSUED] {
        assert_eq!(serve(&delegated, outside, None, &|_| ()), unproved);
    }
    let mut theirs = scope;
    theirs.providers[0].key = folder.manufacturer.server_key;
    let theirs = master.delegate(&folder.manufacturer, &theirs).unwrap();
    assert_eq!(serve(&theirs, Major(0), None, &|_| ()), unproved);
    let told = serve(&theirs, NEVER_ISSUED, Some(now), &|_| ()).1;
    assert_eq!(told, Refusal::Denied(Denial::WrongEpoch { now }));
    let end = schedule.end(Major(0));
    for time in [end, schedule.issued_from(Major(0)).minus(1)] {
        assert_eq!(serve(&delegated, Major(0), None, &|offer| offer.now = time), untrusted(2));
    }
    let other_parameters = |offer: &mut Offer| offer.manufacturer.mrsigner.0[0] ^= 1;
    assert_eq!(serve(&delegated, Major(0), None, &other_parameters), untrusted(2));
    for (time, denial) in [(now, Denial::WrongEpoch { now }), (end, Denial::NotDelegated)] {
        assert_eq!(serve(&delegated, NEVER_ISSUED, Some(time), &|_| ()).1, Refusal::Denied(denial));
    }

    // The pass's last epoch precedes its signature and the three keys that end the encoding.
    let mut bytes = wire::encode(&delegated);
    let at = bytes.len() - 3 * 32 - 65 - 1;
    bytes[at] += 1;
    let prolonged: Keys = wire::decode(&bytes).unwrap();
    assert_eq!(prolonged.pass().unwrap().terms.epochs, 0..2);
    assert_eq!(serve(&prolonged, Major(0), None, &|_| ()), untrusted(0));

    // The real server counts that as a question of its own.
    let (listen, admin) = ("/servers/0/listen", "/servers/0/admin_listen");
    let told = refusal(&sandbox, &rig, &sandbox.address(listen), NEVER_ISSUED);
    assert_eq!(told, Refusal::Denied(Denial::WrongEpoch { now }));
    let metrics = http_get(&sandbox.address(admin), "/metrics");
    assert!(metrics.contains(r#"outcome="time""#) && !metrics.contains("wrong_epoch"));
}

#[test]
fn an_old_disk_opens_nothing_after_a_renewal_or_an_epoch_s_end() {
    let sandbox = Sandbox::with_clock("");
    let mut replica =
        Replica::restore(&sandbox, &format!("{DELEGATE} --epochs 2"), SHARED_REGISTRY);
    let folder = Folder::open(&sandbox.dir.join("replica")).unwrap();
    let copy = || sandbox.read("replica/keys.sealed");
    let opens = |disk: &[u8]| {
        let mut old = folder.clone();
        old.settings.tpm = folder.dir.join(&folder.settings.tpm);
        old.dir = sandbox.dir.clone();
        sandbox.write("keys.sealed", disk);
        old.keys().is_ok()
    };
    let first = copy();
    assert!(opens(&first));
    replica.renew(&sandbox, &format!("{DELEGATE} --epochs 3"), "");
    let renewed = copy();
    assert!(!opens(&first) && opens(&renewed));

    // A folder in the place of this file fails the erasure even for root.
    let obstacle = folder.dir.join("keys.retiring");
    std::fs::create_dir(&obstacle).unwrap();
    sandbox.pass(DAY);
    wait_for("it warns", || http_get(&replica.admin, "/metrics").contains("erasure_failing 1"));
    assert!(opens(&renewed));
    std::fs::remove_dir(obstacle).unwrap();
    sandbox.pass(MINUTE);
    wait_for("the ended epoch is erased", || !opens(&renewed));
    let mut keys = folder.keys().unwrap();
    assert!(!keys.forget_before(Major(1)) && keys.forget_before(Major(2)));

    // Enclaves that refuse the shared key still take this server, and no longer the master's.
    let sign = "manufacturer sign-enclaves --dir manufacturer -o machine-1/enclaves";
    sandbox.run(&format!("{sign} --refuse-shared-tls-key")).ok();
    // The choice outlasts the flag.
    sandbox.run(sign).ok();
    sandbox.point_at("machine-1", &replica.address);
    sandbox.run("host provision --host machine-1").ok();
    let rig = Rig::take_over(&sandbox, "machine-1");
    let time = |address: &str| refusal(&sandbox, &rig, address, NEVER_ISSUED);
    assert_eq!(time(&replica.address), Refusal::Denied(Denial::WrongEpoch { now: sandbox.now() }));
    assert_eq!(time(&sandbox.address("/servers/0/listen")), Refusal::UntrustedServer);
}

#[test]
fn a_first_release_s_manufacturer_is_warned_until_it_has_vouched() {
    let sandbox = Sandbox::sample();
    sandbox.run("sandbox start . server").ok();
    let run = |words: &str| sandbox.run(&format!("manufacturer {words} --dir manufacturer"));
    let delegate = |more: &str| {
        let words = format!("{DELEGATE} --epochs 1 --recovery-key recovery.toml -o grant {more}");
        (run(&words).ok().0.stderr.contains("warning"), sandbox.read("grant")[8])
    };
    assert_eq!(delegate(""), (true, 1));
    assert_eq!(run("vouch").ok().text(), "vouched  3\n");
    assert_eq!([delegate(""), delegate("--share-tls-key")], [(false, 2), (true, 2)]);
    run("vouch").fails(2, "--again");
    assert_eq!(run("vouch --again").ok().text(), "vouched  0\n");

    // No command reports what it did not do.
    run("firmware 77 --retire").fails(2, "nothing was retired");
    std::fs::create_dir(sandbox.dir.join("empty")).unwrap();
    run("enrol empty").fails(2, "nothing was enrolled");
    for words in ["firmware 1 --retire", "revoke machine-1/card.toml"] {
        assert_eq!([(); 2].map(|()| run(words).ok().0.stderr.contains("already")), [false, true]);
    }
    let mistyped = "export BELLEROPHON_SERVER_DATABASE=regsitry.sqlite";
    let level = "manufacturer firmware 1 --like machine-1/enrolment.toml --dir manufacturer";
    sandbox.run_after(mistyped, level).fails(2, "does not exist");
}
