//! Machines whose root keys the manufacturer does not know, as with Intel's silicon.

use std::fs;
use std::process::Command;

use documents::{Document, Enrolment};
use fuses::FusesFile;
use tempfile::TempDir;
use tpm_device::swtpm::Swtpm;

use crate::support::*;

on_both_databases! {
    a_machine_enrolled_offline_provisions_without_root_keys_and_only_with_its_tpm
    enrolment_wants_a_vendor_s_certificate_and_is_all_or_nothing
}

/// A TPM vendor, played by swtpm's own certificate authority.
struct Vendor(TempDir);

impl Vendor {
    fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let at = dir.path().display();
        let authority = format!(
            "statedir = {at}\nsigningkey = {at}/key.pem\nissuercert = {at}/issuer.pem\ncertserial = {at}/serial\n"
        );
        let setup = format!(
            "create_certs_tool = swtpm_localca\ncreate_certs_tool_config = {at}/authority\ncreate_certs_tool_options = /dev/null\n"
        );
        fs::write(dir.path().join("authority"), authority).unwrap();
        fs::write(dir.path().join("setup"), setup).unwrap();
        Self(dir)
    }

    /// A running TPM in `hardware/NAME/tpm`, with its certificate beside it.
    fn make_tpm(&self, sandbox: &Sandbox, name: &str) -> Swtpm {
        let (made, state) =
            (tempfile::tempdir().unwrap(), sandbox.dir.join("hardware").join(name).join("tpm"));
        let mut setup = Command::new("swtpm_setup");
        setup.args(["--tpm2", "--create-ek-cert", "--config"]).arg(self.0.path().join("setup"));
        finish(
            setup.arg("--tpmstate").arg(made.path()).arg("--write-ek-cert-files").arg(made.path()),
            b"",
        )
        .ok();
        fs::create_dir_all(&state).unwrap();
        for file in ["tpm2-00.permall", "ek-secp384r1.crt"] {
            fs::copy(made.path().join(file), state.join(file)).unwrap();
        }
        Swtpm::start(&state).unwrap()
    }

    fn options(&self) -> String {
        let at = self.0.path().display();
        format!("--roots {at}/swtpm-localca-rootca-cert.pem --intermediates {at}/issuer.pem")
    }
}

fn make_cpu(sandbox: &Sandbox, name: &str) {
    sandbox
        .run(&format!(
            "manufacturer make-cpu --dir manufacturer --no-root-key -o hardware/{name}/fuses.toml"
        ))
        .ok();
}

fn init_host(sandbox: &Sandbox, name: &str) {
    let (server, signer) = (sandbox.address("/servers/0/listen"), sandbox.address("/signer"));
    let hardware = format!("hardware/{name}");
    let tpm = format!(
        "--tpm {hardware}/tpm/swtpm.sock --p384 --ek-certificate {hardware}/tpm/ek-secp384r1.crt"
    );
    let rest = format!(
        "--manufacturer manufacturer.toml --enclaves enclaves --server {server} --http 127.0.0.1:0"
    );
    sandbox
        .run(&format!("host init --host {name} {tpm} --emulated-cpu {hardware}/fuses.toml {rest}"))
        .ok();
    sandbox.run(&format!("provider add {name}/enrolment.toml --dir provider --signer {signer} -o {name}/membership.toml")).ok();
    sandbox
        .run(&format!("manufacturer firmware 1 --like {name}/enrolment.toml --dir manufacturer"))
        .ok();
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
    make_cpu(&sandbox, "xeon");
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
        make_cpu(&sandbox, name);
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
