//! Keys at rest and in transit, under a real swtpm, starting from the stored sample.

use std::fs;
use std::path::{Path, PathBuf};

use bellerophon_manufacturer::{Error, Folder, Result, Scope, Settings};
use failure::{Code, Coded};
use protocol::{Firmware, Major};
use tempfile::TempDir;
use tpm_device::swtpm::{SOCKET, Swtpm};

/// A copy of the sample's manufacturer, with its TPM running.
struct Site {
    tpm: Swtpm,
    dir: TempDir,
}

const TPM: &str = "hardware/manufacturer/tpm";

impl Site {
    fn new() -> Self {
        let sample = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../tests/samples/1");
        let dir = tempfile::tempdir().unwrap();
        for name in [
            "backup",
            "delegation",
            "recovery.toml",
            "manufacturer/keys.sealed",
            "manufacturer/manufacturer.toml",
            "manufacturer/server.toml",
            "hardware/manufacturer/tpm/tpm2-00.permall",
        ] {
            let copy = dir.path().join(name);
            fs::create_dir_all(copy.parent().unwrap()).unwrap();
            fs::write(copy, fs::read(sample.join(name)).unwrap()).unwrap();
        }
        Self { tpm: Swtpm::start(&dir.path().join(TPM)).unwrap(), dir }
    }

    fn at(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    fn master(&self) -> Folder {
        Folder::open(&self.at("manufacturer")).unwrap()
    }

    fn restore(&self, bundle: &str, dir: &str) -> Result<Folder> {
        let mut settings = Settings::default();
        settings.tpm = self.at(TPM).join(SOCKET);
        Folder::restore(&self.at(dir), &self.at(bundle), &self.at("recovery.toml"), settings)
    }

    /// Writes a delegation in the name of `folder`, that ends with `end`.
    fn delegate(&self, folder: &Folder, end: u32, bundle: &str) {
        let key = folder.manufacturer.server_key;
        let providers = vec![protocol::Provider { key, minor: folder.manufacturer.schedule.major }];
        let scope = Scope { providers, firmware: vec![Firmware(1)], epochs: end - 1..end };
        let keys = self.master().keys().unwrap().delegate(&folder.manufacturer, &scope).unwrap();
        folder.export(&keys, &self.at(bundle), &self.at("recovery.toml")).unwrap();
    }

    /// Sets the byte after a file's mark.
    fn set_version(&self, name: &str, version: u8) {
        let mut bytes = fs::read(self.at(name)).unwrap();
        bytes[8] = version;
        fs::write(self.at(name), bytes).unwrap();
    }
}

fn code<T>(result: Result<T>) -> Option<Code> {
    result.err().map(|error| error.code())
}

#[test]
fn only_a_delegation_replaces_a_delegation_of_the_same_manufacturer() {
    let site = Site::new();
    site.restore("delegation", "server").unwrap();
    let mut other = site.master();
    other.manufacturer.mrsigner.0[0] ^= 1;
    site.delegate(&other, 3, "foreign");
    for (bundle, dir) in
        [("foreign", "server"), ("backup", "server"), ("delegation", "manufacturer")]
    {
        assert!(matches!(site.restore(bundle, dir), Err(Error::WouldReplaceKeys(_))), "{bundle}");
    }
    assert!(site.master().keys().unwrap().is_master());

    site.delegate(&site.master(), 5, "renewal");
    assert_eq!(site.restore("renewal", "server").unwrap().keys().unwrap().end(), Some(Major(5)));
}

#[test]
fn an_export_replaces_an_older_one_but_no_key() {
    let site = Site::new();
    let (folder, keys) = (site.master(), site.master().keys().unwrap());
    let export = |to, key| folder.export(&keys, &site.at(to), &site.at(key));
    assert!(matches!(
        export("manufacturer/keys.sealed", "recovery.toml"),
        Err(Error::WouldReplaceVault(_))
    ));
    for key in ["recovery.toml", "new.toml"] {
        assert!(matches!(export(key, key), Err(Error::WouldReplaceRecoveryKey)));
    }
    export("delegation", "recovery.toml").unwrap();
    assert!(site.restore("delegation", "second").unwrap().keys().unwrap().is_master());

    export("backup", "new.toml").unwrap();
    assert!(matches!(site.restore("backup", "third"), Err(Error::WrongRecoveryKey(_))));
}

#[test]
fn a_vault_needs_its_own_public_file_and_its_own_tpm() {
    let site = Site::new();
    let (folder, mut other) = (site.master(), site.master());
    other.manufacturer.mrsigner.0[0] ^= 1;
    assert!(matches!(other.keys(), Err(Error::ForeignVault)));

    let state = site.at(TPM);
    drop(site.tpm);
    fs::remove_dir_all(&state).unwrap();
    let _new = Swtpm::start(&state).unwrap();
    assert!(matches!(folder.keys(), Err(Error::VaultLocked(_))));
}

#[test]
fn a_newer_file_is_told_from_a_damaged_one() {
    let site = Site::new();
    for (version, vault, bundle) in
        [(200, Code::NewerVersion, Code::NewerVersion), (0, Code::Malformed, Code::Forged)]
    {
        site.set_version("manufacturer/keys.sealed", version);
        assert_eq!(code(site.master().keys()), Some(vault));
        site.set_version("backup", version);
        assert_eq!(code(site.restore("backup", "second")), Some(bundle));
    }
    assert_eq!(code(site.restore("recovery.toml", "second")), Some(Code::WrongKind));
}

#[cfg(feature = "enclaves")]
#[test]
fn each_enclave_has_its_signer_and_only_one_has_the_provisioning_key() {
    use image::{SignedImage, sigstruct, stored};

    let site = Site::new();
    let (folder, output) = (site.master(), site.at("enclaves"));
    let delegated = site.restore("delegation", "server").unwrap();
    assert_eq!(code(delegated.sign_enclaves(&output, None)), Some(Code::NeedsMaster));
    assert_eq!(folder.sign_enclaves(&output, Some(7)).unwrap(), 7);

    let public = documents::Published::load(&folder.dir.join(Folder::PUBLIC_FILE)).unwrap();
    let function = sigstruct::parse(&public.function_enclave).unwrap();
    let ours = folder.manufacturer.mrsigner;
    for (name, signer, product) in [
        ("provisioning", ours, protocol::PRODUCT),
        ("decryption", ours, protocol::PRODUCT),
        ("reencryption", ours, protocol::PRODUCT),
        ("load-balancer", ours, protocol::PRODUCT),
        ("receipt", ours, receipt::PRODUCT),
        (
            &stored::function_name(&function.enclavehash),
            folder.manufacturer.function_mrsigner,
            protocol::function::PRODUCT,
        ),
    ] {
        let file = fs::read(stored::path(&output, name)).unwrap();
        let signed = SignedImage::parse(&file).unwrap().sigstruct;
        assert_eq!(sigstruct::verify(&signed, &[]).unwrap().mrsigner, signer.0, "{name}");
        assert_eq!((signed.isvprodid, signed.isvsvn), (product, 7), "{name}");
        let provisions = signed.attributes.flags.contains(sgx_isa::AttributesFlags::PROVISIONKEY);
        assert_eq!(provisions, name == "provisioning", "{name}");
    }
}
