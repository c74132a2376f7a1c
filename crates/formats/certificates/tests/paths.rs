//! Paths of certificates that OpenSSL makes, and of vendors' own.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, SystemTime};

use bellerophon_certificates::{Certificate, Untrusted, Vendors};

const AUTHORITY: &str = "basicConstraints=critical,CA:TRUE";
const CHIP: &str = "basicConstraints=critical,CA:FALSE extendedKeyUsage=2.23.133.8.1";
const USUAL: &str = "-pkeyopt ec_paramgen_curve:P-256 -days 10";
const DAY: Duration = Duration::from_secs(86_400);

struct Issuer(tempfile::TempDir);

impl Issuer {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// `file` is its name, which only digits at the end keep apart from others of the same subject.
    fn make(&self, file: &str, by: &str, extensions: &str) -> Certificate {
        self.make_with(file, by, extensions, USUAL)
    }

    fn make_with(&self, file: &str, by: &str, extensions: &str, options: &str) -> Certificate {
        self.write(file, by, extensions, options);
        read(&self.0.path().join(file)).remove(0)
    }

    fn write(&self, file: &str, by: &str, extensions: &str, options: &str) {
        let subject = file.trim_end_matches(|it: char| it.is_ascii_digit());
        let mut words = format!(
            "req -config /dev/null -x509 -newkey ec -noenc -subj /CN={subject} -keyout {file}.key -out {file} {options}"
        );
        if by != file {
            words += &format!(" -CA {by} -CAkey {by}.key");
        }
        words.extend(extensions.split_whitespace().map(|it| format!(" -addext {it}")));
        let mut openssl = Command::new("openssl");
        let made = openssl.current_dir(&self.0).args(words.split(' ')).output().unwrap();
        assert!(made.status.success(), "{}", String::from_utf8_lossy(&made.stderr));
    }
}

fn read(path: &Path) -> Vec<Certificate> {
    Certificate::all_in(&fs::read(path).unwrap()).unwrap()
}

fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap() + Duration::from_secs(60)
}

/// The verdict on a chip under one intermediate and one root, which have these extensions.
fn verdict([root, middle, chip]: [&str; 3]) -> Result<usize, Untrusted> {
    let it = Issuer::new();
    let roots = vec![it.make("root", "root", root)];
    let vendors = Vendors::new(roots, vec![it.make("middle", "root", middle)]);
    vendors.path(&it.make("chip", "middle", chip), &[], now()).map(|path| path.len())
}

#[test]
fn a_cloud_s_tpm_is_known_by_its_maker() {
    let is_virtual = |maker: &str| {
        let id = String::from_iter(maker.bytes().map(|it| format!("{it:02x}")));
        let name = format!("subjectAltName=DER:301ca41a301831163014060567810502010c0b{id}");
        Issuer::new().make("chip", "chip", &name).is_of_virtual_tpm()
    };
    // Google, Microsoft, and Infineon.
    assert_eq!(["id:474F4F47", "id:4d534654", "id:49465800"].map(is_virtual), [true, true, false]);
}

#[test]
fn each_extension_that_forbids_a_path_is_named() {
    let authority = |more: &str| format!("{AUTHORITY} {more}");
    let policy = authority("certificatePolicies=critical,DER:30:08:30:06:06:04:55:1d:20:00");
    assert_eq!(verdict([AUTHORITY, &policy, CHIP]), Ok(3));
    assert_eq!(verdict([AUTHORITY, &authority("extendedKeyUsage=2.23.133.8.12"), CHIP]), Ok(3));

    let maker = "subjectAltName=DER:3014a4123010310e300c060567810502010c0369643a";
    assert_eq!(verdict([AUTHORITY, AUTHORITY, maker]), Ok(3));
    for usage in ["keyEncipherment", "keyAgreement"] {
        assert_eq!(verdict([AUTHORITY, AUTHORITY, &format!("{CHIP} keyUsage={usage}")]), Ok(3));
    }

    let (unknown, constrained) = ("1.2.3=critical,DER:05:00", "nameConstraints=permitted;DNS:a");
    for (extensions, why) in [
        ([AUTHORITY, CHIP, CHIP], "may not sign"),
        ([AUTHORITY, &authority("keyUsage=digitalSignature"), CHIP], "may not sign"),
        ([AUTHORITY, &authority("keyUsage=DER:05:00"), CHIP], "damaged"),
        ([AUTHORITY, &authority("extendedKeyUsage=serverAuth"), CHIP], "middle\" is not for a TPM"),
        ([AUTHORITY, AUTHORITY, "extendedKeyUsage=2.23.133.8.3"], "chip\" is not for a TPM"),
        ([AUTHORITY, AUTHORITY, "extendedKeyUsage=DER:05:00"], "damaged"),
        ([AUTHORITY, &authority(unknown), CHIP], "extension 1.2.3"),
        ([AUTHORITY, AUTHORITY, &format!("{CHIP} {unknown}")], "extension 1.2.3"),
        ([AUTHORITY, AUTHORITY, "subjectAltName=DNS:a"], "chip\" is not for a TPM"),
        ([AUTHORITY, AUTHORITY, &format!("{CHIP} keyUsage=digitalSignature")], "not for a TPM"),
        ([AUTHORITY, &authority(constrained), CHIP], "extension 2.5.29.30"),
        ([&authority(constrained), AUTHORITY, CHIP], "extension 2.5.29.30"),
        ([AUTHORITY, &format!("{AUTHORITY},pathlen:0"), AUTHORITY], "so many authorities"),
    ] {
        let found = verdict(extensions).map_err(|why| why.to_string());
        assert!(found.as_ref().is_err_and(|it| it.contains(why)), "{extensions:?}: {found:?}");
    }
}

#[test]
fn a_repeated_extension_is_refused() {
    let chip = Issuer::new().make("chip", "chip", &format!("{CHIP} 2.5.29.99=DER:30:00"));
    let mut der = chip.der().to_vec();
    let at = der.windows(5).position(|it| it == [6, 3, 0x55, 29, 99]).unwrap();
    der[at + 4] = 19;
    let twice = Certificate::all_in(&der).unwrap().remove(0);
    let found = Vendors::new(vec![], vec![]).path(&twice, &[], now()).err();
    assert!(matches!(found, Some(Untrusted::Extension(_, which)) if which == "2.5.29.19"));
}

#[test]
fn only_a_root_s_own_signature_counts_on_any_curve() {
    for options in ["P-256 -sha256", "P-384 -sha384", "P-521 -sha384", "P-521 -sha512"] {
        let (it, options) =
            (Issuer::new(), format!("-days 10 -pkeyopt ec_paramgen_curve:{options}"));
        let [root, namesake] =
            ["root", "root2"].map(|at| it.make_with(at, at, AUTHORITY, &options));
        let chip = it.make_with("chip", "root", CHIP, &options);
        let path = |roots, own| Vendors::new(roots, vec![]).path(&chip, own, now()).err();
        assert_eq!(path(vec![root.clone()], &[]), None, "{options}");
        assert!(matches!(path(vec![namesake], &[]), Some(Untrusted::BadSignature(_))));
        assert_eq!(path(vec![], &[root]), Some(Untrusted::NoIssuer("CN=root".into())));
    }
    for curve in ["P-256", "P-521"] {
        let (it, curve) = (Issuer::new(), format!("-pkeyopt ec_paramgen_curve:{curve}"));
        let vendors = Vendors::new(vec![it.make_with("root", "root", AUTHORITY, &curve)], vec![]);
        let weak = it.make_with("chip", "root", CHIP, &format!("{curve} -sha1"));
        assert!(matches!(vendors.path(&weak, &[], now()), Err(Untrusted::UnknownAlgorithm(_))));
    }
}

#[test]
fn a_point_is_no_key_if_it_is_certified_for_another_curve() {
    const P256: [u8; 8] = [0x2a, 0x86, 0x48, 0xce, 0x3d, 3, 1, 7];
    let chip = Issuer::new().make("chip", "chip", CHIP);
    assert_eq!(chip.key().unwrap().name(), "P-256");
    let mut der = chip.der().to_vec();
    let at = der.windows(P256.len()).position(|it| it == P256).unwrap();
    der[at + 7] = 6;
    assert_eq!(Certificate::all_in(&der).unwrap()[0].key(), None);
}

#[test]
fn a_certificate_of_over_16_kib_is_refused() {
    let it = Issuer::new();
    it.make("chip", "chip", &format!("nsComment={}", "a".repeat(15 << 10)));
    it.write("large", "large", &format!("nsComment={}", "a".repeat(16 << 10)), USUAL);
    assert!(Certificate::all_in(&fs::read(it.0.path().join("large")).unwrap()).is_none());
}

#[test]
fn the_chip_and_its_intermediates_must_be_in_date() {
    let it = Issuer::new();
    let vendors = Vendors::new(vec![it.make("root", "root", AUTHORITY)], vec![]);
    let brief =
        [it.make_with("middle", "root", AUTHORITY, "-pkeyopt ec_paramgen_curve:P-256 -days 2")];
    let chip = it.make("chip", "middle", CHIP);
    let stale = |at| match vendors.path(&chip, &brief, at) {
        Err(Untrusted::OutOfDate { name, .. }) => name,
        other => format!("{:?}", other.err()),
    };
    let times = [now() - DAY, now(), now() + 3 * DAY, now() + 11 * DAY];
    assert_eq!(times.map(stale), ["\"CN=chip\"", "None", "\"CN=middle\"", "\"CN=chip\""]);
}

#[test]
fn namesakes_cost_nothing_with_key_identifiers_and_are_bounded_without() {
    let it = Issuer::new();
    let roots = vec![it.make("root", "root", AUTHORITY)];
    let identified = format!("{AUTHORITY} subjectKeyIdentifier=hash");
    let mut namesakes = vec![it.make("middle1", "root", &identified); 70];
    namesakes.push(it.make("middle2", "root", &identified));
    let vendors = Vendors::new(roots, namesakes);
    let path = |key| {
        let chip = it.make("chip", "middle2", &format!("{CHIP} authorityKeyIdentifier={key}"));
        vendors.path(&chip, &[], now()).err()
    };
    assert_eq!([path("keyid"), path("none")], [None, Some(Untrusted::TooManySignatures)]);
}

#[test]
fn a_key_with_the_fingerprint_of_roca_is_refused() {
    // One more than a multiple of every small prime.
    let mut modulus = [0u8; 256];
    modulus[255] = 1;
    for factor in (2..=167).chain(std::iter::repeat(2)) {
        if modulus[0] >= 0x80 {
            break;
        }
        modulus.iter_mut().rev().fold(0, |carry, byte| {
            let product = u32::from(*byte) * factor + carry;
            *byte = product as u8;
            product >> 8
        });
    }
    let it = Issuer::new();
    let vendors = Vendors::new(vec![it.make("root", "root", AUTHORITY)], vec![]);
    let chip = it.make_with("chip", "root", CHIP, "-newkey rsa:2048");
    assert_eq!(vendors.path(&chip, &[], now()).err(), None);
    let mut der = chip.der().to_vec();
    let start = der.windows(5).position(|it| it == [2, 0x82, 1, 1, 0]).unwrap() + 5;
    modulus[255] = 1;
    der[start..start + 256].copy_from_slice(&modulus);
    let weak = Certificate::all_in(&der).unwrap().remove(0);
    assert_eq!(vendors.path(&weak, &[], now()).err(), Some(Untrusted::Factorable));
}

#[test]
fn a_file_is_pem_or_joined_der_with_any_padding() {
    let it = Issuer::new();
    let der = it.make("root", "root", AUTHORITY).der().to_vec();
    let pem = fs::read_to_string(it.0.path().join("root")).unwrap();
    let count = |bytes: &[u8]| Certificate::all_in(bytes).map(|all| all.len());
    assert_eq!(count(&[&der[..], &der, &[0xff; 99]].concat()), Some(2));
    assert_eq!(
        count(format!("\u{feff}{pem}# note\n{pem}").replace('\n', "\r\n").as_bytes()),
        Some(2)
    );
    assert!((0..der.len()).all(|length| count(&der[..length]).is_none()));
}

#[test]
fn real_chips_and_every_vendor_s_intermediate_verify() {
    let dir =
        Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../../shared/data/tpm-certificates");
    if !dir.exists() {
        return eprintln!("skipped: there are no vendors' certificates beside the checkout");
    }
    let intermediates = read(&dir.join("intermediates.pem"));
    let vendors = Vendors::new(read(&dir.join("roots.pem")), intermediates.clone());
    let (in_2027, in_2029) = (DAY * 20_820, DAY * 21_550);
    let refused = intermediates.iter().filter_map(|it| vendors.path(it, &[], in_2027).err());
    let refused = Vec::from_iter(refused);
    assert_eq!((intermediates.len(), refused), (143, vec![]));

    for (file, kind, lasts) in [
        ("nuvoton-rsa.der", "RSA-2048", true),
        ("st-ecc.der", "P-256", false),
        ("st-rsa-padded.der", "RSA-2048", false),
    ] {
        let chip = read(&dir.join(file)).remove(0);
        assert_eq!(chip.key().unwrap().name(), kind);
        assert_eq!(vendors.path(&chip, &[], in_2027).err(), None, "{file}");
        assert_eq!(vendors.path(&chip, &[], in_2029).is_ok(), lasts, "{file}");
    }
}
