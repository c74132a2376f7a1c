//! TPMs as vendors ship them: other keys, chains, templates and passwords.

use std::process::Command;

use documents::{Document, Enrolment};
use tpm::Transport;
use tpm_device::swtpm::Swtpm;

use crate::support::*;

const OWNER: u32 = 0x4000_0001;
const ENDORSEMENT: u32 = 0x4000_000b;
const PLATFORM: u32 = 0x4000_000c;
const RSA_CERTIFICATE: u32 = 0x01c0_0002;
const P384_CERTIFICATE: u32 = 0x01c0_0016;

/// Runs a command under an empty password, and gives the reply. It shares no code with the product.
fn order(tpm: &Swtpm, code: u32, handles: &[u32], parameters: &[u8]) -> Vec<u8> {
    let words = |words: &[u32]| Vec::from_iter(words.iter().flat_map(|it| it.to_be_bytes()));
    let body = [&words(handles)[..], &words(&[9, 0x4000_0009, 0]), &[0], parameters].concat();
    let command = [&[0x80, 2][..], &words(&[10 + body.len() as u32, code]), &body].concat();
    let reply = tpm.device().exchange(&command).unwrap();
    assert_eq!(reply[6..10], [0; 4], "command {code:#x}");
    reply
}

fn sized(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u16).to_be_bytes(), bytes].concat()
}

fn remove(tpm: &Swtpm, index: u32) {
    order(tpm, 0x122, &[PLATFORM, index], &[]);
}

/// As a vendor would: the platform writes it, and the owner or anyone reads it.
fn store(tpm: &Swtpm, index: u32, contents: &[u8]) {
    let length = (contents.len() as u16).to_be_bytes();
    let public = [&index.to_be_bytes()[..], &[0, 0x0b, 0x42, 0x06, 0, 1, 0, 0], &length].concat();
    order(tpm, 0x12a, &[PLATFORM], &[sized(&[]), sized(&public)].concat());
    for (number, piece) in (0u16..).zip(contents.chunks(512)) {
        let offset = (number * 512).to_be_bytes();
        order(tpm, 0x137, &[PLATFORM, index], &[&sized(piece)[..], &offset].concat());
    }
}

/// A machine whose chip has certificates for RSA and P-384, less those in `without`.
fn machine(sandbox: &Sandbox, vendor: &Vendor, name: &str, without: &[u32]) -> Swtpm {
    let tpm = vendor.make_tpm(sandbox, name);
    sandbox.make_cpu(name);
    without.iter().for_each(|index| remove(&tpm, *index));
    tpm
}

fn enrol(sandbox: &Sandbox, name: &str, trust: &str) -> Outcome {
    // Its certificates were made after the clock was stopped.
    sandbox.pass(3600);
    sandbox.admit(name);
    sandbox.run(&format!("manufacturer enrol {name}/enrolment.toml --dir manufacturer {trust}"))
}

fn picks(sandbox: &Sandbox, name: &str, options: &str) -> serde_json::Value {
    sandbox.init_host(name, &format!("--json {options}")).ok().json()["tpm_certificate"].clone()
}

fn provisions_launches_and_erases(sandbox: &Sandbox, name: &str) {
    sandbox.run(&format!("host provision --host {name}")).ok();
    sandbox.pack_hello(&format!("{name}/card.toml"), "brief.pkg", "--expires 1h").ok();
    let serve = format!("host serve --host {name}");
    let _daemon = Background::start(&mut bellerophon(&sandbox.dir, &serve));
    wait_for("the daemon serves", || sandbox.dir.join(name).join("daemon.sock").exists());
    sandbox.greets("brief.pkg", name);

    let before = sandbox.status(name);
    sandbox.pass(4 * 3600);
    sandbox.run(&format!("host rotate --host {name}")).ok();
    let after = sandbox.status(name);
    assert!(after["erased_until"].as_str() > before["erased_until"].as_str());
    assert!(after["tpm_writes"].as_u64() > before["tpm_writes"].as_u64());
    sandbox.run(&format!("run brief.pkg --host {name}")).fails(3, "expired");
}

#[test]
fn a_chip_with_only_rsa_serves_even_once_it_is_cleared() {
    let (sandbox, vendor) = (Sandbox::with_clock("--machines 0"), Vendor::new());
    let tpm = machine(&sandbox, &vendor, "xeon", &[P384_CERTIFICATE]);
    assert_eq!(picks(&sandbox, "xeon", ""), "RSA-2048");
    enrol(&sandbox, "xeon", &vendor.options()).ok();
    provisions_launches_and_erases(&sandbox, "xeon");

    order(&tpm, 0x126, &[PLATFORM], &[]);
    sandbox.run("host provision --host xeon").ok();
}

#[test]
fn another_chip_s_rsa_certificate_gets_a_software_tpm_no_key() {
    let (sandbox, vendor) = (Sandbox::with_clock("--machines 0"), Vendor::new());
    let _tpms = ["genuine", "false"].map(|it| machine(&sandbox, &vendor, it, &[P384_CERTIFICATE]));
    for name in ["genuine", "false"] {
        sandbox.init_host(name, "").ok();
    }
    let copied = Enrolment::load(&sandbox.dir.join("genuine/enrolment.toml")).unwrap();
    sandbox.write("copied.der", &copied.endorsement_certificate);
    sandbox.init_host("false", "--ek-certificate copied.der").fails(2, "not of this TPM");

    sandbox.edit("false/enrolment.toml", "false/enrolment.toml", |file: &mut Enrolment| {
        file.endorsement_certificate = copied.endorsement_certificate
    });
    enrol(&sandbox, "false", &vendor.options()).ok();
    sandbox.run("host provision --host false").fails(4, "RSA key does not vouch");
    assert_eq!(sandbox.status("false")["provisioned"], false);
}

#[test]
fn a_chip_with_only_p384_serves() {
    let (sandbox, vendor) = (Sandbox::with_clock("--machines 0"), Vendor::new());
    let _tpm = machine(&sandbox, &vendor, "xeon", &[RSA_CERTIFICATE]);
    assert_eq!(picks(&sandbox, "xeon", ""), "P-384");
    enrol(&sandbox, "xeon", &vendor.options()).ok();
    provisions_launches_and_erases(&sandbox, "xeon");
}

#[test]
fn a_chip_with_passwords_serves_once_they_are_given_and_none_is_shown() {
    let (sandbox, vendor) = (Sandbox::with_clock("--machines 0"), Vendor::new());
    let tpm = machine(&sandbox, &vendor, "xeon", &[P384_CERTIFICATE]);
    order(&tpm, 0x126, &[PLATFORM], &[]);
    order(&tpm, 0x129, &[OWNER], &sized(b"open sesame"));
    order(&tpm, 0x129, &[ENDORSEMENT], &sized(b"\x01\n\xff"));
    sandbox.write("owner", "\u{feff}open sesame\r\n");
    sandbox.write("endorsement", "hex:010AFF\n");
    sandbox.write("long", "open sesame ".repeat(6));
    for (options, status, why) in [
        ("", 4, "--owner-password"),
        ("--owner-password endorsement", 4, "owner password is missing or wrong"),
        ("--owner-password owner", 4, "--endorsement-password"),
        ("--owner-password long", 2, "at most 64 bytes"),
    ] {
        let refused = sandbox.init_host("xeon", options);
        assert!(!refused.stderr.contains("sesame"));
        refused.fails(status, why);
    }
    let both = "--owner-password owner --endorsement-password endorsement";
    assert_eq!([both, ""].map(|options| picks(&sandbox, "xeon", options)), ["RSA-2048"; 2]);
    let mode = sandbox.dir.join("xeon/tpm.toml").metadata().unwrap().permissions();
    assert_eq!(std::os::unix::fs::PermissionsExt::mode(&mode) & 0o777, 0o600);
    enrol(&sandbox, "xeon", &vendor.options()).ok();
    provisions_launches_and_erases(&sandbox, "xeon");
    sandbox.run("host provision --host xeon --start-over").ok();
}

#[test]
fn doctor_warns_of_a_password_until_one_is_given() {
    let (sandbox, vendor) = (Sandbox::with_clock("--machines 0"), Vendor::new());
    // Its `tpm.toml` says only that its key is RSA.
    let tpm = machine(&sandbox, &vendor, "xeon", &[P384_CERTIFICATE]);
    sandbox.init_host("xeon", "").ok();
    order(&tpm, 0x129, &[OWNER], &sized(b"open sesame"));
    let warns = || contains(&sandbox.run("doctor --host xeon").stdout, b"--owner-password");
    assert!(warns());
    sandbox.write("owner", "open sesame");
    sandbox.init_host("xeon", "--owner-password owner").ok();
    assert!(!warns());
}

#[test]
fn a_chip_s_own_template_nonce_and_chain_are_used() {
    let (sandbox, vendor) = (Sandbox::with_clock("--machines 0"), Vendor::new());
    let tpm = machine(&sandbox, &vendor, "xeon", &[]);
    // P-256 with no policy, which its user may use.
    let start = hex::decode("0023000b000300f20000000600800043001000030010").unwrap();
    let template = |x: &[u8]| [start.clone(), sized(x), sized(&[0; 32])].concat();
    let nonce = [&b"a nonce"[..], &[0; 25]].concat();
    let parameters = [sized(&[0; 4]), sized(&template(&nonce)), vec![0; 6]].concat();
    let made = order(&tpm, 0x131, &[ENDORSEMENT], &parameters);
    let point = &made[20 + start.len()..];
    let prefix = hex::decode("3059301306072a8648ce3d020106082a8648ce3d03010703420004").unwrap();
    sandbox.write("ek.der", [&prefix, &point[2..34], &point[36..68]].concat());
    let flush = [&[0x80, 1, 0, 0, 0, 14, 0, 0, 1, 0x65], &made[10..14]].concat();
    tpm.device().exchange(&flush).unwrap();

    sandbox.write("usage", "extendedKeyUsage=2.23.133.8.1");
    let new = "req -config /dev/null -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-384 -noenc -outform DER \
        -addext basicConstraints=critical,CA:TRUE";
    for words in [
        format!("{new} -subj /CN=root -keyout root.key -out root"),
        format!("{new} -subj /CN=rom -keyout rom.key -out rom -CA root -CAkey root.key"),
        format!("{new} -subj /CN=ptt -keyout ptt.key -out ptt -CA rom -CAkey rom.key"),
        "x509 -new -subj /CN=chip -force_pubkey ek.der -CA ptt -CAkey ptt.key -extfile usage -outform DER -out ek".into(),
    ] {
        let mut openssl = Command::new("openssl");
        finish(openssl.current_dir(&sandbox.dir).args(words.split_whitespace()), b"").ok();
    }
    let chain = [sandbox.read("ptt"), sandbox.read("rom")].concat();
    store(&tpm, 0x01c0_000a, &[sandbox.read("ek"), vec![0xff; 1100]].concat());
    store(&tpm, 0x01c0_0100, &chain[..500]);
    store(&tpm, 0x01c0_0101, &chain[500..]);
    // Without its template, the P-256 certificate is of no key that the chip makes.
    assert_eq!(picks(&sandbox, "xeon", ""), "P-384");
    store(&tpm, 0x01c0_000b, b"a nonce");
    store(&tpm, 0x01c0_000c, &template(&[0; 32]));
    assert_eq!(picks(&sandbox, "xeon", ""), "P-384", "an enrolled machine keeps its key");
    std::fs::remove_dir_all(sandbox.dir.join("xeon")).unwrap();
    assert_eq!(picks(&sandbox, "xeon", ""), "P-256");
    // Installing new enclaves keeps a certificate that came in a file, and its template.
    remove(&tpm, 0x01c0_000a);
    assert_eq!(["--ek-certificate ek", ""].map(|it| picks(&sandbox, "xeon", it)), ["P-256"; 2]);
    enrol(&sandbox, "xeon", "--roots root").ok();
    provisions_launches_and_erases(&sandbox, "xeon");

    let check = |rest| sandbox.run(&format!("manufacturer check-tpm {rest}"));
    let report =
        check("ek --roots root --intermediates rom --intermediates ptt --json").ok().json();
    assert_eq!(report["issuers"], serde_json::json!(["CN=ptt", "CN=rom", "CN=root"]));
    assert_eq!(report["certifies"], "P-256");
    assert_eq!(check("rom --roots root --json").ok().json()["certifies"], "other certificates");
    check("ek --roots root --intermediates ptt").fails(3, "named \"CN=rom\"");
    check("ek.der --roots root").fails(2, "not an X.509 certificate");
}

#[test]
fn a_cloud_s_virtual_tpm_is_refused_whoever_certifies_it() {
    let (sandbox, vendor) = (Sandbox::with_clock("--machines 0"), Vendor::new());
    let _tpm = machine(&sandbox, &vendor, "xeon", &[]);
    let openssl = |words: &str| {
        let mut openssl = Command::new("openssl");
        finish(openssl.current_dir(&sandbox.dir).args(words.split_whitespace()), b"").ok();
    };
    openssl("x509 -in hardware/xeon/tpm/ek-secp384r1.crt -pubkey -noout -out ek.pem");
    openssl(
        "req -config /dev/null -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-384 -noenc \
         -addext basicConstraints=critical,CA:TRUE -subj /CN=root -keyout root.key -out root",
    );
    // The two certificates differ only in the TPM's maker: Google, then Infineon.
    let [virtual_tpm, chip] = ["id:474F4F47", "id:49465800"].map(|maker| {
        let name = format!("301ca41a301831163014060567810502010c0b{}", hex::encode(maker));
        sandbox.write("usage", format!("extendedKeyUsage=2.23.133.8.1\nsubjectAltName=DER:{name}"));
        openssl(
            "x509 -new -subj /CN=chip -force_pubkey ek.pem -CA root -CAkey root.key -extfile usage -out ek",
        );
        sandbox.init_host("xeon", "--p384 --ek-certificate ek").ok();
        [enrol(&sandbox, "xeon", "--roots root"), sandbox.run("manufacturer check-tpm ek --roots root")]
    });
    for (refused, taken) in virtual_tpm.into_iter().zip(chip) {
        refused.fails(3, "it is a virtual TPM");
        taken.ok();
    }
}
