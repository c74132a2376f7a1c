//! `--sign-with`, on SoftHSM through PKCS #11.

use std::process::Command;

use crate::support::*;

const TOOL: &str = "pkcs11-tool --module /usr/lib/softhsm/libsofthsm2.so --id 01";

#[test]
fn an_hsm_signs_and_a_wrong_signature_is_caught_at_pack() {
    let sandbox = Sandbox::up("");
    // SoftHSM's own tools make no key with exponent 3, so it is given one.
    sandbox.write("signer.pem", &*DEVELOPER.to_pem());
    sandbox.write("stranger.pem", &*STRANGER.to_pem());
    sandbox.write("softhsm.conf", "directories.tokendir = tokens\n");
    let set_up = format!(
        "mkdir tokens
         softhsm2-util --init-token --free --label apps --pin 471147 --so-pin 123456
         softhsm2-util --import signer.pem --token apps --label signer --id 01 --pin 471147
         rm signer.pem
         {TOOL} --read-object --type pubkey -o signer.der
         openssl pkey -pubin -inform DER -in signer.der | sed 's/$/\\r/' > signer.pub
         openssl genrsa 2048 | openssl pkey -pubout > usual.pub"
    );
    let mut shell = Command::new("sh");
    shell.current_dir(&sandbox.dir).env("SOFTHSM2_CONF", "softhsm.conf");
    finish(shell.args(["-ec", &set_up]), b"").ok();
    sandbox.run("app new -o app.key --public app.toml --public-key signer.der").ok();

    let pack = |command: &str, key: &str| {
        let words = format!(
            "pack hello {TO} --secret token=token --app app.key -o hello.pkg --public-key {key}"
        );
        let mut pack = bellerophon(&sandbox.dir, &words);
        pack.env("SOFTHSM2_CONF", "softhsm.conf")
            .env("XDG_CONFIG_HOME", "absent")
            .env("PIN", "471147");
        finish(pack.args(["--sign-with", command]), b"")
    };
    let sign = format!("{TOOL} --pin env:PIN --sign --mechanism SHA256-RSA-PKCS");
    for (filter, key) in
        [("", "signer.der"), ("| base64", "signer.pub"), ("| od -An -v -tx1", "signer.pub")]
    {
        pack(&format!("{sign} {filter}"), key).ok();
        sandbox.greets("hello.pkg", "machine-1");
    }
    let facts = sandbox.run("inspect hello.pkg --json").ok().json();
    assert_eq!(facts["mrsigner"], hex::encode(DEVELOPER.mrsigner()));

    let good = sandbox.read("hello.pkg");
    for (command, key, status, cause) in [
        (&*sign.replace("SHA256", "SHA1"), "signer.der", 3, "does not verify"),
        (&format!("echo other bytes | {sign}"), "signer.der", 3, "does not verify"),
        ("openssl dgst -sha256 -sign stranger.pem", "signer.der", 3, "does not verify"),
        ("head -c 384 /dev/zero", "signer.der", 3, "does not verify"),
        ("echo done", "signer.der", 2, "no signature"),
        (&sign.replace("env:PIN", "471148"), "signer.der", 4, "command failed"),
        (&sign, "usual.pub", 2, "exponent 3"),
    ] {
        assert!(!pack(command, key).fails(status, cause).contains("47114"));
    }
    assert!(sandbox.read("hello.pkg") == good && !sandbox.dir.join("absent").exists());
}
