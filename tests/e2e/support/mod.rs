//! What the tests share.

mod app;
mod command;
mod disk;
mod forge;
mod junk;
mod meddler;
mod postgres;
mod replica;
mod resource_manager;
mod rig;
mod sandbox;
mod system;
mod time;
mod vendor;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, Instant};

use image::{Claims, Program, SignedImage, SigningKey, Sizes};
use platform::runner::{self, Exit, Stream, World};
use platform::{Driver, Enclave};

pub use app::TO;
pub use command::{Background, Outcome, bellerophon, finish};
pub use disk::SmallDisk;
pub use forge::Forgery;
pub use junk::Junk;
pub use meddler::Meddler;
pub use postgres::Postgres;
pub(crate) use postgres::on_both_databases;
pub use replica::Replica;
pub use resource_manager::ResourceManager;
pub use rig::{Answer, Rig, Tamper, steal_key};
pub use sandbox::Sandbox;
pub use time::{DAY, MINUTE};
pub use vendor::Vendor;

pub static ORDINARY: LazyLock<PathBuf> = LazyLock::new(|| build("tests/programs/ordinary"));
pub static PROBE: LazyLock<PathBuf> = LazyLock::new(|| build("tests/programs/probe"));

/// `tests/programs/wasi/tool.c`, with its lines.
pub static TOOL: LazyLock<PathBuf> = LazyLock::new(|| {
    let (mut clang, module) = (std::process::Command::new("clang"), cache().join("tool.wasm"));
    clang.args(["--target=wasm32-wasi", "-O1", "-g", "-msimd128", "-mbulk-memory"]);
    clang.args(["-ftls-model=local-exec", "-o"]);
    finish(clang.arg(&module).arg(root().join("tests/programs/wasi/tool.c")), b"").ok();
    module
});

/// Keys of nobody in particular.
pub static DEVELOPER: LazyLock<SigningKey> = LazyLock::new(SigningKey::generate);
pub static STRANGER: LazyLock<SigningKey> = LazyLock::new(SigningKey::generate);

pub fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// Kept between runs: builds, and the key that `pack` makes.
pub fn cache() -> &'static Path {
    Path::new(env!("CARGO_TARGET_TMPDIR"))
}

pub fn build(folder: &str) -> PathBuf {
    let mut build = bellerophon(&root(), &format!("build {folder} -- --locked"));
    let built = finish(build.env("CARGO_TARGET_DIR", cache().join("programs")), b"").ok();
    assert_eq!(built.text().lines().count(), 1, "the path must stand alone");
    built.text().trim_end().into()
}

/// The first of the folder's programs.
pub fn native_build(folder: &str) -> PathBuf {
    let mut build = toolchain::cargo();
    build.current_dir(root().join(folder));
    build.args(["build", "--release", "--locked", "--message-format=json", "--target-dir"]);
    toolchain::executables(build.arg(cache().join("programs"))).unwrap().remove(0)
}

/// `image`, with its fillings, after a `change` to its regions.
pub fn with_changed<'a>(
    image: &image::Image<'a>,
    change: impl FnOnce(&mut Vec<image::Region<'a>>),
) -> image::Image<'a> {
    let (mut regions, mut fillings) = image.clone().into_parts();
    change(&mut regions);
    fillings.retain(|offset, _| regions.iter().any(|it| it.offset == *offset));
    image::Image::with_fillings(regions, fillings).unwrap()
}

pub fn sizes() -> Sizes {
    Sizes::new(1 << 20, 256 << 10, 3).unwrap()
}

/// The probe, in clear.
pub fn probe(key: &SigningKey, claims: Claims) -> SignedImage<'static> {
    let elf = std::fs::read(&*PROBE).unwrap();
    key.sign(Program::parse(&elf, sizes()).unwrap().image(Vec::new()).unwrap(), claims)
}

/// Runs a program that is in clear, and returns how it ended and what it printed.
pub fn run_plain(
    cpu: &dyn Driver,
    signed: &SignedImage,
    argument: &str,
    input: &[u8],
) -> (Exit, Vec<u8>) {
    let console = Arc::new(Console::with_input(input));
    let enclave = Enclave::load(cpu, signed).unwrap();
    let threads = enclave.threads().len();
    (
        runner::run(enclave, threads, &[b"probe", argument.as_bytes()], console.clone()),
        console.printed(),
    )
}

/// Standard streams in memory.
#[derive(Default)]
pub struct Console {
    input: Arc<Pipe>,
    output: Arc<Pipe>,
}

#[derive(Default)]
struct Pipe(Mutex<std::collections::VecDeque<u8>>);

impl Console {
    pub fn with_input(input: &[u8]) -> Self {
        Self { input: Pipe(Mutex::new(input.to_vec().into())).into(), ..Self::default() }
    }

    pub fn printed(&self) -> Vec<u8> {
        self.output.0.lock().unwrap().clone().into()
    }
}

impl World for Console {
    fn standard_streams(&self) -> [Option<Arc<dyn Stream>>; 3] {
        [Some(self.input.clone()), Some(self.output.clone()), Some(self.output.clone())]
    }

    fn connect(&self, _: &str) -> io::Result<(Arc<dyn Stream>, [String; 2])> {
        Err(io::ErrorKind::PermissionDenied.into())
    }
}

impl Stream for Pipe {
    fn read(&self, buffer: &mut [u8]) -> io::Result<usize> {
        io::Read::read(&mut *self.0.lock().unwrap(), buffer)
    }

    fn write(&self, bytes: &[u8]) -> io::Result<usize> {
        io::Write::write(&mut *self.0.lock().unwrap(), bytes)
    }
}

/// A loopback address that nothing else uses.
pub fn free_address() -> std::net::SocketAddr {
    let own = format!("127.{}.{}.1:0", fastrand::u8(1..), fastrand::u8(..));
    std::net::TcpListener::bind(own).unwrap().local_addr().unwrap()
}

/// The whole answer to a GET.
pub fn http_get(address: &str, path: &str) -> String {
    let mut stream = std::net::TcpStream::connect(address).unwrap();
    io::Write::write_all(&mut stream, format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).unwrap();
    io::read_to_string(stream).unwrap()
}

pub fn contains(haystack: &[u8], needle: &[u8]) -> bool {
    haystack.windows(needle.len()).any(|window| window == needle)
}

#[track_caller]
pub fn wait_for(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
}
