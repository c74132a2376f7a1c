//! Who gets a key from the server.

use std::net::{TcpListener, TcpStream};
use std::thread;

use documents::{Document, Enrolment, Membership};
use fuses::{Fuses, FusesFile, RootKey};
use p256::ecdsa::signature::Signer;
use protocol::enclave::Request;
use protocol::provisioning::{Denial, Hello, Offer, Statement};
use protocol::{Major, Refusal, Target, wire};

use crate::support::*;

on_both_databases! {
    a_wrong_scram_proof_is_refused_as_an_unknown_cpu_is
    a_provider_signature_that_is_missing_wrong_or_relayed_is_refused
    the_provider_approves_only_its_inventory
    the_enclave_talks_only_to_its_own_server_and_its_own_tpm
    the_server_issues_no_key_ahead_of_time
    a_server_that_is_down_is_named
    a_revocation_or_retirement_counts_from_the_next_request
}

const NOT_PROVED: &str = "is not enrolled, or did not prove its provisioning key";

fn a_wrong_scram_proof_is_refused_as_an_unknown_cpu_is(database: &str) {
    let sandbox = Sandbox::up(&format!("--machines 2 {database}"));
    sandbox.run("host provision --host machine-1").ok();
    let keys = sandbox.manufacturer_folder().keys().unwrap();
    sandbox.with_registry(async |registry| {
        registry
            .record_root_key(&keys, sandbox.card("machine-1").cpu, &RootKey([7; 16]))
            .await
            .unwrap();
    });
    let wrong_proof = sandbox.run("host provision --host machine-1").fails(3, NOT_PROVED);

    sandbox.run("sandbox stop . machine-2").ok();
    FusesFile(Fuses::generate([1; 16]))
        .save(&sandbox.dir.join("hardware/machine-2/fuses.toml"))
        .unwrap();
    sandbox.run("sandbox start . machine-2").fails(3, NOT_PROVED);
    assert_eq!(sandbox.run("host provision --host machine-2").fails(3, NOT_PROVED), wrong_proof);
}

fn a_provider_signature_that_is_missing_wrong_or_relayed_is_refused(database: &str) {
    let sandbox = Sandbox::up(&format!("--balancers 2 {database}"));
    let membership =
        |host: &str| Membership::load(&sandbox.dir.join(host).join("membership.toml")).unwrap();
    let signer = membership("machine-1").signer;
    let signed_for = |host: &str, statement: Statement| {
        let answer =
            provider::ask(TcpStream::connect(&signer).unwrap(), &membership(host).token, statement);
        answer.unwrap().unwrap()
    };
    // The host answers in the signer's place.
    let provision = |host: &str, answer: &(dyn Fn(Statement) -> Vec<u8> + Sync)| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let file = format!("{host}/membership.toml");
        sandbox.edit(&file, &file, |ours: &mut Membership| {
            ours.signer = listener.local_addr().unwrap().to_string()
        });
        thread::scope(|scope| {
            scope.spawn(|| {
                let (mut stream, _) = listener.accept().unwrap();
                let (statement, _tag): (Statement, [u8; 32]) = wire::receive(&mut stream).unwrap();
                wire::send(&mut stream, &Ok::<_, provider::Declined>(answer(statement))).unwrap();
            });
            sandbox.run(&format!("host provision --host {host}"))
        })
    };
    let refused = |host, answer| {
        provision(host, answer).fails(3, "the provider's signature is missing or wrong")
    };
    provision("machine-1", &|statement| signed_for("machine-1", statement)).ok();

    refused("machine-1", &|_| Vec::new());
    refused("machine-1", &|statement| {
        let signature: p256::ecdsa::Signature =
            p256::ecdsa::SigningKey::from_slice(&[1; 32]).unwrap().sign(&statement.to_sign());
        signature.to_vec()
    });
    let from_another_exchange =
        |statement| signed_for("machine-1", Statement { nonce: [0; 32], ..statement });
    refused("machine-1", &from_another_exchange);
    let for_another_epoch =
        |statement| signed_for("machine-1", Statement { major: Major(9), ..statement });
    refused("machine-1", &for_another_epoch);
    // This exchange's nonce, signed for another of the provider's CPUs.
    let other = sandbox.card("balancer-2");
    let relayed = |mut statement: Statement| {
        (statement.cpu, statement.identity.target) = (other.cpu, other.target());
        signed_for("balancer-2", statement)
    };
    refused("machine-1", &relayed);
    assert!(matches!(other.target(), Target::Pool(_)), "so the next differs only in its CPU");
    refused("balancer-1", &relayed);
}

fn the_provider_approves_only_its_inventory(database: &str) {
    let sandbox = Sandbox::up(database);
    sandbox.edit(
        "machine-1/membership.toml",
        "machine-1/membership.toml",
        |membership: &mut Membership| {
            membership.pool = Some("sandbox".to_owned().try_into().unwrap());
        },
    );
    sandbox.run("host provision --host machine-1").fails(3, "another provider or role");
    sandbox.run("provider remove machine-1/card.toml --dir provider").ok();
    sandbox.run("host provision --host machine-1").fails(3, "not in the inventory");
}

fn the_enclave_talks_only_to_its_own_server_and_its_own_tpm(database: &str) {
    let (sandbox, other) =
        (Sandbox::up(&format!("--machines 2 {database}")), Sandbox::up("--machines 0"));
    sandbox.point_at("machine-1", &other.address("/servers/0/listen"));
    sandbox
        .run("host provision --host machine-1")
        .fails(3, "the server is not this manufacturer's");

    sandbox.run("sandbox stop . machine-2").ok();
    std::fs::remove_dir_all(sandbox.dir.join("hardware/machine-2/tpm")).unwrap();
    sandbox.run("sandbox start . machine-2").fails(4, "TPM");
    sandbox.run("host provision --host machine-2").fails(4, "TPM");
    sandbox.edit("machine-2/enrolment.toml", "second-tpm.toml", |enrolment: &mut Enrolment| {
        let first = Enrolment::load(&sandbox.dir.join("machine-1/enrolment.toml")).unwrap();
        enrolment.endorsement_key = first.endorsement_key;
    });
    sandbox.run("manufacturer enrol second-tpm.toml --dir manufacturer").fails(3, "another TPM");
}

fn the_server_issues_no_key_ahead_of_time(database: &str) {
    let sandbox = Sandbox::up(database);
    let rig = Rig::take_over(&sandbox, "machine-1");
    let Request::Provision { provider, pool, major, receipt_enclave } =
        rig.provision_request(&sandbox)
    else {
        unreachable!()
    };
    let ask = |major| {
        let request = Request::Provision { provider, pool: pool.clone(), major, receipt_enclave };
        rig.start("provisioning", Tamper::not(rig.connected())).ask(&request).unwrap()
    };
    assert!(ask(major).is_ok());
    assert!(matches!(ask(major.next()), Err(Refusal::Denied(Denial::WrongEpoch { .. }))));
}

fn a_server_that_is_down_is_named(database: &str) {
    let sandbox = Sandbox::up(database);
    sandbox.run("sandbox stop . provider").ok();
    sandbox.run("host provision --host machine-1").fails(4, "cannot reach the provider's signer");
    sandbox.run("sandbox stop . server").ok();
    sandbox.run("host provision --host machine-1").fails(4, "cannot reach the provisioning server");
    sandbox.run("sandbox up .").ok();
    sandbox.run("host provision --host machine-1").ok();
    assert_eq!(
        sandbox.run("host card --host machine-1").ok().0.stdout,
        sandbox.read("machine-1/card.toml")
    );
}

fn a_revocation_or_retirement_counts_from_the_next_request(database: &str) {
    let sandbox = Sandbox::up(&format!("--machines 2 {database}"));
    sandbox.run("manufacturer revoke machine-1/card.toml --dir manufacturer").ok();
    sandbox.run("host provision --host machine-1").fails(3, "revoked");
    sandbox.run("manufacturer enrol machine-1/enrolment.toml --dir manufacturer").ok();
    sandbox.run("host provision --host machine-1").fails(3, "revoked");
    sandbox
        .run(&format!("manufacturer revoke {} --dir manufacturer", "0".repeat(32)))
        .fails(2, "not in the registry");

    let level = "manufacturer firmware 7 --like machine-2/enrolment.toml --dir manufacturer";
    sandbox.run(level).fails(2, "--reassign");
    sandbox.run(&format!("{level} --reassign")).ok();
    assert_eq!(sandbox.run("host provision --host machine-2 --json").ok().json()["firmware"], 7);
    sandbox.run("manufacturer firmware 7 --retire --dir manufacturer").ok();
    sandbox.run("host provision --host machine-2").fails(3, "retired");
}

#[test]
fn a_server_with_the_tls_key_but_not_the_verifier_is_not_trusted() {
    let sandbox = Sandbox::up("");
    let (tls, manufacturer) = (
        server::tls(&sandbox.manufacturer_folder().keys().unwrap()).unwrap(),
        sandbox.manufacturer(),
    );
    let enrolment = Enrolment::load(&sandbox.dir.join("machine-1/enrolment.toml")).unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    sandbox.point_at("machine-1", &listener.local_addr().unwrap().to_string());
    let now = sandbox.now();
    let impostor = thread::spawn(move || {
        let mut stream = rustls::StreamOwned::new(
            rustls::ServerConnection::new(tls).unwrap(),
            listener.accept().unwrap().0,
        );
        let hello: Hello = wire::receive(&mut stream).unwrap();
        let nonce = hello.scram.rsplit_once("r=").unwrap().1;
        wire::send(&mut stream, &Ok::<_, Denial>(format!("r={nonce}x,s=c2FsdA==,i=1"))).unwrap();
        let _proof: String = wire::receive(&mut stream).unwrap();
        let offer = Offer {
            scram: format!("v={}=", "A".repeat(43)),
            manufacturer,
            endorsement_key: tpm::EndorsementKey::from_bytes(&enrolment.endorsement_key).unwrap(),
            firmware: protocol::Firmware(1),
            now,
        };
        wire::send(&mut stream, &Ok::<_, Denial>(offer)).unwrap();
        wire::receive::<Vec<u8>>(&mut stream).is_ok()
    });
    sandbox
        .run("host provision --host machine-1")
        .fails(3, "the server is not this manufacturer's");
    assert!(!impostor.join().unwrap(), "the enclave must not go on");
}

#[test]
fn each_tls_hello_of_the_enclave_has_fresh_random_bytes() {
    let sandbox = Sandbox::up("");
    let (rig, (sent, hellos)) = (Rig::take_over(&sandbox, "machine-1"), std::sync::mpsc::channel());
    let deaf = Tamper::new(rig.carrier.share(), move |call, _| {
        if let protocol::enclave::Call::Send(records) = call {
            // After the headers of the record and the message, and the version.
            sent.send(records[11..43].to_vec()).unwrap();
        }
        Err(Refusal::Host)
    });
    let random = || {
        rig.start("provisioning", deaf.clone())
            .ask(&rig.provision_request(&sandbox))
            .unwrap()
            .unwrap_err();
        hellos.try_iter().last().unwrap()
    };
    assert_ne!(random(), random());
}
