//! A sandbox that is stopped and removed when its test ends.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use documents::{Card, Document, Published};
use encryptor::Package;
use image::SigningKey;
use launch::Host;
use protocol::Manufacturer;
use protocol::second_key::SecondKey;
use receipt::SecondKeyCertificate;
use rustix::process::Pid;
use sgx_isa::Sigstruct;
use tempfile::TempDir;

use super::command::{Outcome, bellerophon, finish};
use super::time::share_clock;

pub struct Sandbox {
    pub dir: PathBuf,
    _scratch: TempDir,
}

impl Sandbox {
    pub const GREETING: &str = "Hello, world! My secret token has 21 bytes.\n";
    pub const TOKEN: &str = "the tests' own secret";

    /// The path has spaces and accents, and is too long for a socket's address.
    pub fn empty() -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let dir = scratch.path().join(format!("a sandbox, 100% née {}", "x".repeat(100)));
        fs::create_dir(&dir).unwrap();
        Self { dir, _scratch: scratch }
    }

    /// A copy of `tests/samples/1`, with nothing running.
    pub fn sample() -> Self {
        Self::copy_of("tests/samples/1")
    }

    pub fn copy_of(sample: &str) -> Self {
        let (sandbox, sample) = (Self::empty(), super::root().join(sample));
        let copied = Command::new("cp").arg("-rT").args([&sample, &sandbox.dir]).status();
        assert!(copied.unwrap().success());
        sandbox
    }

    /// A running sandbox, on the system's clock.
    pub fn up(options: &str) -> Self {
        Self::empty().start(options)
    }

    pub(super) fn start(self, options: &str) -> Self {
        let mut up = bellerophon(Path::new("/"), &format!("sandbox up {options}"));
        share_clock(&mut up, &self.dir);
        // From `cargo xtask hardware`.
        if let (Some(certificates), Ok(more)) =
            (env::var_os("HARDWARE"), env::var("HARDWARE_OPTIONS"))
        {
            up.arg("--hardware").arg(certificates).args(more.split_whitespace());
        }
        finish(up.arg(&self.dir), b"").ok();
        self.write("hello", images::HELLO);
        self.write("token", Self::TOKEN);
        self
    }

    /// Runs `bellerophon` with these words, in the sandbox's folder.
    pub fn run(&self, words: &str) -> Outcome {
        finish(&mut bellerophon(&self.dir, words), b"")
    }

    /// As [`Self::run`], in a shell that first runs `setup`.
    pub fn run_after(&self, setup: &str, words: &str) -> Outcome {
        let mut shell = Command::new("sh");
        shell.args([
            "-c",
            &format!("{setup}; exec \"$@\""),
            "sh",
            env!("CARGO_BIN_EXE_bellerophon"),
        ]);
        shell.current_dir(&self.dir).env("XDG_CONFIG_HOME", super::cache().join("config"));
        share_clock(&mut shell, &self.dir);
        finish(shell.args(words.split_whitespace()), b"")
    }

    /// Packs the ELF `program` for machine 1.
    pub fn pack(&self, program: &Path, package: &str, options: &str) {
        let words = format!(
            "pack --manufacturer manufacturer.toml --for machine-1/card.toml -o {package} {options}"
        );
        finish(bellerophon(&self.dir, &words).arg(program), b"").ok();
    }

    pub fn pack_hello(&self, card: &str, package: &str, options: &str) -> Outcome {
        self.run(&format!("pack hello --manufacturer manufacturer.toml --for {card} --secret token=token -o {package} {options}"))
    }

    pub fn pack_function(&self, module: &str, package: &str, options: &str) -> Outcome {
        self.run(&format!("function pack {module} --manufacturer manufacturer.toml --for machine-1/card.toml -o {package} {options}"))
    }

    /// Packs `examples/functions/NAME.wat` as `NAME.pkg`.
    pub fn pack_example(&self, name: &str, options: &str) {
        self.write(
            "example.wat",
            fs::read(super::root().join(format!("examples/functions/{name}.wat"))).unwrap(),
        );
        self.pack_function("example.wat", &format!("{name}.pkg"), options).ok();
    }

    /// Writes the authenticator of one file, and the payload of another, as `to`.
    pub fn splice(&self, authenticator: &str, payload: &str, to: &str) {
        let (first, second, mut spliced) =
            (self.read(authenticator), self.read(payload), Vec::new());
        Package::write_head(&mut spliced, Package::parse(&first).unwrap().authenticator).unwrap();
        self.write(to, [&spliced[..], Package::parse(&second).unwrap().payload].concat());
    }

    #[track_caller]
    pub fn greets(&self, package: &str, host: &str) {
        assert_eq!(self.run(&format!("run {package} --host {host}")).ok().text(), Self::GREETING);
    }

    /// Waits until `package` no longer launches, and returns how it failed.
    pub fn until_refused(&self, package: &str, host: &str) -> Outcome {
        let launch = || self.run(&format!("run {package} --host {host}"));
        super::wait_for("the package is refused", || launch().status != 0);
        launch()
    }

    pub fn status(&self, host: &str) -> serde_json::Value {
        self.run(&format!("host status --host {host} --json")).ok().json()
    }

    /// Stops a host, changes something, and starts it again.
    pub fn restart(&self, host: &str, change: impl FnOnce()) -> Outcome {
        self.run(&format!("sandbox stop . {host}")).ok();
        change();
        self.run(&format!("sandbox start . {host}"))
    }

    /// Makes the folder `name` hold just what [`Self::files`] once found in it.
    pub fn restore(&self, name: &str, files: &[(PathBuf, Vec<u8>)]) {
        self.files(name).iter().for_each(|(path, _)| fs::remove_file(path).unwrap());
        files.iter().for_each(|(path, bytes)| fs::write(path, bytes).unwrap());
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.dir.join(name)).unwrap()
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.dir.join(name), bytes).unwrap();
    }

    /// Writes the document `from`, changed, as `to`.
    pub fn edit<D: Document>(&self, from: &str, to: &str, change: impl FnOnce(&mut D)) {
        let mut document = D::load(&self.dir.join(from)).unwrap();
        change(&mut document);
        document.save(&self.dir.join(to)).unwrap();
    }

    pub fn manufacturer(&self) -> Manufacturer {
        self.published().manufacturer
    }

    fn published(&self) -> Published {
        Published::load(&self.dir.join("manufacturer.toml")).unwrap()
    }

    /// The name of the function enclave that the manufacturer publishes.
    pub fn function_enclave(&self) -> String {
        let sigstruct = image::sigstruct::parse(&self.published().function_enclave).unwrap();
        image::stored::function_name(&sigstruct.enclavehash)
    }

    /// Names another function enclave in the manufacturer's public file.
    pub fn publish_function_enclave(&self, sigstruct: &Sigstruct) {
        let published =
            Published::new(self.manufacturer(), AsRef::<[u8]>::as_ref(sigstruct).into());
        published.save(&self.dir.join("manufacturer.toml")).unwrap();
    }

    pub fn manufacturer_folder(&self) -> manufacturer::Folder {
        manufacturer::Folder::open(&self.dir.join("manufacturer")).unwrap()
    }

    pub fn manufacturer_key(&self) -> SigningKey {
        self.manufacturer_folder().keys().unwrap().enclave_signer().unwrap()
    }

    /// A value from `sandbox.toml`, such as `/servers/0/listen`.
    pub fn address(&self, pointer: &str) -> String {
        let plan: serde_json::Value = toml::from_slice(&self.read("sandbox.toml")).unwrap();
        plan.pointer(pointer).unwrap().as_str().unwrap().into()
    }

    pub fn pid(&self, part: &str) -> Pid {
        let record = String::from_utf8(self.read(&format!("run/{part}.pid"))).unwrap();
        Pid::from_raw(record.split(' ').next().unwrap().parse().unwrap()).unwrap()
    }

    /// Has `host` ask only the server at `address`.
    pub fn point_at(&self, host: &str, address: &str) {
        let config = format!("{host}/host.toml");
        let change = || {
            self.edit(&config, &config, |config: &mut launch::Config| {
                config.servers = vec![address.into()]
            })
        };
        // It may now be refused its next key.
        let _ = self.restart(host, change);
    }

    pub fn card(&self, host: &str) -> Card {
        Card::load(&self.dir.join(host).join(Host::CARD)).unwrap()
    }

    /// The key in the card of `host`, which must be certified.
    pub fn second_key(&self, host: &str) -> SecondKey {
        let (card, manufacturer) = (self.card(host), self.manufacturer());
        let (root, key) = (manufacturer.certifying_key, card.ml_kem_key.unwrap());
        let identity = card.identity_under(manufacturer.id()).unwrap();
        SecondKeyCertificate::check(&card.ml_kem_certificate, root, &identity, key).unwrap()
    }

    /// Writes the card of `host` as the first release would have, after a `change`.
    pub fn one_key_card(&self, host: &str, to: &str, change: impl FnOnce(&mut Card)) {
        let mut card = self.card(host).with_second_key(None);
        change(&mut card);
        card.save(&self.dir.join(to)).unwrap();
    }

    pub fn host(&self, name: &str) -> Host {
        Host::open(&self.dir.join(name)).unwrap()
    }

    pub fn with_registry(&self, work: impl AsyncFnOnce(manufacturer::Registry)) {
        let folder = self.manufacturer_folder();
        tokio::runtime::Runtime::new()
            .unwrap()
            .block_on(async { work(folder.registry().await.unwrap()).await });
    }

    /// Every regular file under `name`.
    pub fn files(&self, name: &str) -> Vec<(PathBuf, Vec<u8>)> {
        let (mut found, mut pending) = (Vec::new(), vec![self.dir.join(name)]);
        while let Some(path) = pending.pop() {
            if path.is_dir() {
                pending.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
            } else if let Ok(bytes) = fs::read(&path) {
                found.push((path, bytes));
            }
        }
        found
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        let _ = self.run("sandbox down .");
        if std::thread::panicking() {
            for (path, log) in
                self.files("logs").iter().filter(|(path, _)| !path.ends_with("setup.log"))
            {
                eprintln!("--- {:?}\n{}", path.file_name().unwrap(), String::from_utf8_lossy(log));
            }
        }
    }
}
