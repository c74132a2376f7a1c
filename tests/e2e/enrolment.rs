//! Machines whose root keys the manufacturer does not know, as with Intel's silicon.

use std::fs;

use documents::{Document, Enrolment};
use fuses::FusesFile;

use crate::support::*;

on_both_databases! {
    a_machine_enrolled_offline_provisions_without_root_keys_and_only_with_its_tpm
    enrolment_wants_a_vendor_s_certificate_and_is_all_or_nothing
}

fn init_host(sandbox: &Sandbox, name: &str) {
    let certificate = format!("hardware/{name}/tpm/ek-secp384r1.crt");
    sandbox.init_host(name, &format!("--p384 --ek-certificate {certificate}")).ok();
    sandbox.admit(name);
}

fn a_machine_enrolled_offline_provisions_without_root_keys_and_only_with_its_tpm(database: &str) {
    let (sandbox, vendor) = (Sandbox::up(&format!("--machines 0 {database}")), Vendor::new());
    let enrol = |rest: &str| {
        sandbox.run(&format!(
            "manufacturer enrol xeon/enrolment.toml --dir manufacturer {} {rest}",
            vendor.options()
        ))
    };
    let provision = || sandbox.run("host provision --host xeon");
    let tpm = vendor.make_tpm(&sandbox, "xeon");
    sandbox.make_cpu("xeon");
    init_host(&sandbox, "xeon");
    provision().fails(3, "not enrolled");
    enrol("").ok();
    provision().ok();
    sandbox.pack_hello("xeon/card.toml", "hello.pkg", "").ok();
    let daemon = Background::start(&mut bellerophon(&sandbox.dir, "host serve --host xeon"));
    wait_for("the daemon serves", || sandbox.dir.join("xeon/daemon.sock").exists());
    sandbox.greets("hello.pkg", "xeon");
    drop(daemon);

    // A verifier is for one firmware.
    sandbox.edit("hardware/xeon/fuses.toml", "hardware/xeon/fuses.toml", |FusesFile(fuses)| {
        fuses.cpusvn[0] += 1
    });
    init_host(&sandbox, "xeon");
    provision().fails(3, "not enrolled");
    enrol("").ok();
    provision().ok();

    // Another TPM, just as genuine.
    drop(tpm);
    let _second = vendor.make_tpm(&sandbox, "xeon");
    provision().fails(4, "TPM");
    sandbox.run("host provision --host xeon --start-over").fails(4, "TPM");
    init_host(&sandbox, "xeon");
    enrol("").fails(3, "enrolled with another TPM");
    enrol("--replace-tpm").ok();
    sandbox.run("host provision --host xeon --start-over").ok();
}

fn enrolment_wants_a_vendor_s_certificate_and_is_all_or_nothing(database: &str) {
    let (sandbox, vendor, forger) =
        (Sandbox::up(&format!("--machines 0 {database}")), Vendor::new(), Vendor::new());
    let _tpms = [("good", &vendor), ("fake", &forger)].map(|(name, maker)| {
        let tpm = maker.make_tpm(&sandbox, name);
        sandbox.make_cpu(name);
        init_host(&sandbox, name);
        tpm
    });
    let good = Enrolment::load(&sandbox.dir.join("good/enrolment.toml")).unwrap();
    let enrol_with = |change: &dyn Fn(&mut Enrolment)| {
        sandbox.edit("fake/enrolment.toml", "second.toml", change);
        sandbox.run(&format!(
            "manufacturer enrol good/enrolment.toml second.toml --dir manufacturer {}",
            vendor.options()
        ))
    };
    enrol_with(&|_| ()).fails(3, "not from one of the roots");
    enrol_with(&|file| file.endorsement_certificate.clear()).fails(3, "no endorsement certificate");
    enrol_with(&|file| file.endorsement_certificate = good.endorsement_certificate.clone())
        .fails(3, "for another key");
    enrol_with(&|file| *file = Enrolment { cpu: file.cpu, ..good.clone() })
        .fails(3, "it was changed");
    enrol_with(&|file| *file = Enrolment { isvsvn: 2, ..good.clone() }).fails(3, "it was changed");
    sandbox.run("host provision --host good").fails(3, "not enrolled");

    fs::create_dir(sandbox.dir.join("batch")).unwrap();
    for name in ["good", "fake"] {
        sandbox
            .write(&format!("batch/{name}.toml"), sandbox.read(&format!("{name}/enrolment.toml")));
    }
    let both = format!(
        "manufacturer enrol batch --dir manufacturer {} {}",
        vendor.options(),
        forger.options()
    );
    assert_eq!(sandbox.run(&both).ok().text(), "enrolled  2\n");
    sandbox.run("host provision --host good").ok();

    sandbox
        .run("manufacturer init --dir real --hardware --tpm hardware/manufacturer/tpm/swtpm.sock")
        .ok();
    sandbox.run("manufacturer enrol batch --dir real").fails(2, "--roots");
    sandbox.run("manufacturer make-cpu --dir real -o fuses.toml").fails(2, "CPUs are real");
}
