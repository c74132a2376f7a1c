//! Pools, any-machine packages, and a machine's life: firmware, revocation and sale.

use encryptor::Package;
use fuses::FusesFile;
use protocol::enclave::Request;
use protocol::{Refusal, Target, wire};
use tpm_device::swtpm::Swtpm;

use crate::support::*;

const NEW_CPUSVN: &str = "02010101010101010101010101010101";

fn set_cpusvn(sandbox: &Sandbox, host: &str, first_byte: u8) {
    let fuses = format!("hardware/{host}/fuses.toml");
    sandbox.edit(&fuses, &fuses, |FusesFile(fuses)| fuses.cpusvn[0] = first_byte);
}

/// Updates the microcode of machine 1, and has its manufacturer enrol that in custody.
fn update_in_custody(sandbox: &Sandbox) {
    set_cpusvn(sandbox, "machine-1", 2);
    let _tpm = Swtpm::start(&sandbox.dir.join("hardware/machine-1/tpm")).unwrap();
    sandbox.init_host("machine-1", "").ok();
    sandbox.manufacture("enrol machine-1/enrolment.toml").ok();
}

/// Gives the machine to a second provider, whose signer runs until the result is dropped.
fn sell(sandbox: &Sandbox, host: &str) -> Background {
    let signer = free_address();
    sandbox.run("provider init --dir buyer").ok();
    sandbox.run(&format!("provider remove {host}/card.toml --dir provider")).ok();
    sandbox
        .run(&format!(
            "provider add {host}/card.toml --dir buyer --signer {signer} -o {host}/membership.toml"
        ))
        .ok();
    let running = Background::start(&mut bellerophon(
        &sandbox.dir,
        &format!("provider serve --dir buyer --listen {signer}"),
    ));
    wait_for("the signer listens", || std::net::TcpStream::connect(signer).is_ok());
    sandbox.run(&format!("host provision --host {host}")).ok();
    running
}

#[test]
fn a_pool_s_package_runs_on_the_one_machine_that_it_is_balanced_to() {
    let sandbox = Sandbox::with_clock("--machines 2 --balancers 2 --major 1h");
    sandbox.pack_hello("balancer-1/card.toml", "pool.pkg", "").ok();
    for machine in ["machine-1", "machine-2"] {
        sandbox.run(&format!("run pool.pkg --host {machine}")).fails(3, "another machine or pool");
    }
    let balance = |package: &str, host: &str, to: &str| {
        sandbox
            .run(&format!("host balance {package} --host {host} --to {to}/card.toml -o moved.pkg"))
    };
    // Any member of the pool can move it.
    balance("pool.pkg", "balancer-2", "machine-2").ok();
    sandbox.greets("moved.pkg", "machine-2");
    sandbox.run("run moved.pkg --host machine-1").fails(3, "another machine");
    balance("moved.pkg", "balancer-1", "machine-1").fails(3, "another machine or pool");
    balance("moved.pkg", "machine-2", "machine-1").fails(3, "only a load balancer moves");
    balance("pool.pkg", "balancer-1", "balancer-2").fails(3, "not to a balancer");
    for package in ["pool.pkg", "moved.pkg"] {
        sandbox
            .run(&format!("run {package} --host balancer-1"))
            .fails(3, "only a machine launches");
    }
    let (pool, moved) = (sandbox.read("pool.pkg"), sandbox.read("moved.pkg"));
    let (mut pool, moved) = (Package::parse(&pool).unwrap(), Package::parse(&moved).unwrap());
    pool.header.identity.target = sandbox.card("machine-2").target();
    assert!(
        pool.header == moved.header && pool.payload == moved.payload,
        "only the target changes"
    );

    sandbox.run("host reencrypt pool.pkg --host balancer-1 -o next.pkg").ok();
    sandbox.pack_hello("machine-1/card.toml", "any.pkg", "--any-machine").ok();
    balance("any.pkg", "balancer-1", "machine-1").fails(3, "another machine or pool");
}

#[test]
fn a_machine_cannot_get_a_pool_s_key() {
    let sandbox = Sandbox::up("--balancers 1");
    let rig = Rig::take_over(&sandbox, "machine-1");
    let Request::Provision { provider, major, .. } = rig.provision_request(&sandbox) else {
        unreachable!()
    };
    let request = Request::Provision {
        provider,
        major,
        pool: sandbox.card("balancer-1").pool,
        receipt_enclave: None,
    };
    // Asked honestly, the signer declines. Asked about the machine's own role, it signs something else.
    assert_eq!(
        rig.start("provisioning", Tamper::not(rig.connected())).ask(&request).unwrap(),
        Err(Refusal::Host)
    );
    let lying = Tamper::new(rig.connected(), |mut call, honest| {
        if let protocol::enclave::Call::Sign(statement) = &mut call {
            statement.identity.target = Target::Machine(statement.cpu);
        }
        protocol::enclave::Host::call(honest, call)
    });
    let denied = Refusal::Denied(protocol::provisioning::Denial::NotApproved);
    assert_eq!(rig.start("provisioning", lying).ask(&request).unwrap(), Err(denied));
}

#[test]
fn an_any_machine_package_runs_across_one_provider_and_firmware() {
    let sandbox = Sandbox::with_clock("--machines 2 --major 1h");
    sandbox.pack_hello("machine-1/card.toml", "any.pkg", "--any-machine").ok();
    sandbox.greets("any.pkg", "machine-1");
    sandbox.greets("any.pkg", "machine-2");
    let next =
        sandbox.run("host reencrypt any.pkg --host machine-2 -o next.pkg --json").ok().json();
    assert_eq!(next["target"], "any machine");

    // An ordinary authenticator, relabelled, with and without a wildcard element from a real one.
    let mut ordinary = Forgery::with(&sandbox, None);
    let any = sandbox.read("any.pkg");
    let encapsulation = |authenticator: &[u8]| {
        let ((_, points), sealed): ((protocol::authenticator::Header, Vec<u8>), _) =
            wire::decode_prefix(authenticator).unwrap();
        (points, sealed.to_vec())
    };
    let (points, sealed) = encapsulation(&ordinary.authenticator);
    let wildcard =
        encapsulation(Package::parse(&any).unwrap().authenticator).0.split_off(points.len());
    ordinary.header.identity.target = Target::AnyMachine;
    for points in [points.clone(), [points, wildcard].concat()] {
        ordinary.authenticator =
            [wire::encode(&(&ordinary.header, points)), sealed.clone()].concat();
        ordinary.save(&sandbox, "relabelled.pkg");
        for host in ["machine-1", "machine-2"] {
            sandbox.run(&format!("run relabelled.pkg --host {host}")).fails(3, "does not decrypt");
        }
    }

    sandbox
        .run(&format!(
            "manufacturer firmware 2 --cpusvn {NEW_CPUSVN} --isvsvn 1 --dir manufacturer"
        ))
        .ok();
    sandbox.restart("machine-1", || update_in_custody(&sandbox)).ok();
    sandbox.run("run any.pkg --host machine-1").fails(3, "firmware level 1");
    let _buyer = sell(&sandbox, "machine-2");
    sandbox.run("run any.pkg --host machine-2").fails(3, "another provider");
}

#[test]
fn after_a_firmware_update_the_machine_says_so_and_provisions_again() {
    let sandbox = Sandbox::up("").with_app();
    sandbox.count("v1.pkg", "state").ok();
    sandbox.pack_hello("machine-1/card.toml", "old.pkg", "").ok();
    sandbox.run("sandbox update . machine-1").fails(3, "not enrolled");
    let unknown = sandbox
        .restart("machine-1", || update_in_custody(&sandbox))
        .fails(3, "the firmware changed");
    assert!(unknown.contains("no level"), "{unknown}");
    sandbox.run("run old.pkg --host machine-1").fails(4, "the firmware changed");

    sandbox
        .run(&format!(
            "manufacturer firmware 2 --cpusvn {NEW_CPUSVN} --isvsvn 1 --dir manufacturer"
        ))
        .ok();
    wait_for("the daemon has provisioned", || sandbox.status("machine-1")["firmware"] == 2);
    sandbox.pack_hello("machine-1/card.toml", "new.pkg", "--min-firmware 2").ok();
    sandbox.greets("new.pkg", "machine-1");
    sandbox.run("run old.pkg --host machine-1").fails(3, "firmware level 1");
    sandbox.pack(&PROBE, "v1.pkg", "--app app.key");
    assert_eq!(sandbox.count("v1.pkg", "state").ok().text(), "2", "an app's state outlives it");

    sandbox.restart("machine-1", || set_cpusvn(&sandbox, "machine-1", 1)).ok();
    sandbox.run("run new.pkg --host machine-1").fails(3, "firmware level 2");
    sandbox.run("manufacturer firmware 1 --retire --dir manufacturer").ok();
    sandbox.run("host provision --host machine-1").fails(3, "retired");
}

#[test]
fn a_revoked_cpu_gets_no_further_key() {
    let sandbox = Sandbox::with_clock("--machines 2 --major 1h");
    sandbox.run("manufacturer revoke machine-1/card.toml --dir manufacturer").ok();
    sandbox.run("host provision --host machine-1").fails(3, "revoked");
    sandbox.pass(95 * MINUTE);
    wait_for("its keys have run out", || {
        sandbox.status("machine-1")["keys_for_major_epochs"] == serde_json::json!([])
    });
    assert!(sandbox.status("machine-1")["problem"].as_str().unwrap().contains("revoked"));
    sandbox.wait_until_current("machine-2");
    sandbox.pack_hello("machine-1/card.toml", "any.pkg", "--any-machine").ok();
    sandbox.run("run any.pkg --host machine-1").fails(4, "has no key for the major epoch");
    sandbox.greets("any.pkg", "machine-2");
}

#[test]
fn a_sold_machine_opens_none_of_its_old_provider_s_packages() {
    let sandbox = Sandbox::up("");
    sandbox.write("old-card.toml", sandbox.read("machine-1/card.toml"));
    let old_disk = sandbox.files("machine-1");
    let _buyer = sell(&sandbox, "machine-1");
    sandbox.pack_hello("old-card.toml", "old.pkg", "").ok();
    sandbox.run("run old.pkg --host machine-1").fails(3, "another provider");
    sandbox.pack_hello("machine-1/card.toml", "new.pkg", "").ok();
    sandbox.greets("new.pkg", "machine-1");

    // The seller's disk opens nothing any more, and its token fetches nothing.
    sandbox
        .restart("machine-1", || sandbox.restore("machine-1", &old_disk))
        .fails(3, "not in the inventory");
    sandbox.run("run old.pkg --host machine-1").fails(4, "has no keys");
}

#[test]
fn two_families_with_one_cpusvn_have_their_own_levels() {
    let sandbox = Sandbox::up("--machines 2");
    let enrol = "enrol machine-2/enrolment.toml";
    sandbox.manufacture(&format!("{enrol} --family Ice-Lake")).ok();
    sandbox.manufacture(enrol).ok();
    sandbox.run("host provision --host machine-2").fails(3, "no level");
    sandbox.manufacture("firmware 2 --like machine-2/enrolment.toml --family ice-lake").ok();
    for (host, level) in [("machine-1", 1), ("machine-2", 2)] {
        sandbox.run(&format!("host provision --host {host}")).ok();
        assert_eq!(sandbox.card(host).firmware.0, level);
    }
}
